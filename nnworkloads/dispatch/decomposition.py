"""Static layers as simpler ones with exactly the same results, for an engine that lacks them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.joining import ConcatQueueDescriptor, PadQueueDescriptor
from nnworkloads.descriptors.pooling import Pooling2dQueueDescriptor
from nnworkloads.descriptors.reshaping import ReshapeQueueDescriptor
from nnworkloads.descriptors.resize import ResizeQueueDescriptor
from nnworkloads.descriptors.slicing import SliceQueueDescriptor
from nnworkloads.descriptors.windows import Padding
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import FLOATS

_JOINED_AT_ONCE = 4


class _Parts:
    """The layers that stand for one. Each step's result is a new tensor, unless `into` gives it."""

    def __init__(self, layer: Layer) -> None:
        self.name, self.inputs, self.outputs = layer.name, layer.inputs, layer.outputs
        self.layers: list[Layer] = []

    def add(self, op: QueueDescriptor, inputs: Sequence[Tensor], into: Tensor | None = None) -> Tensor:
        result = into or Tensor(self.name, op.infer([tensor.info for tensor in inputs])[0])
        self.layers.append(Layer(self.name, op, tuple(inputs), (result,)))
        return result

    def reshaped(self, x: Tensor, shape: Sequence[int], into: Tensor | None = None) -> Tensor:
        if x.info.value is not None and into is None:
            return Tensor(x.name, x.info.with_shape(shape).with_value(x.info.value.reshape(shape)))
        return self.add(ReshapeQueueDescriptor(target_shape=tuple(shape)), [x], into)

    def sliced(self, axis: int, start: int, count: int, into: Tensor | None = None) -> Tensor:
        shape = self.inputs[0].info.static_shape
        begin, size = _with((0,) * len(shape), axis, start), _with(shape, axis, count)
        return self.add(SliceQueueDescriptor(begin=begin, size=size), self.inputs, into)

    def finish(self, x: Tensor) -> None:
        self.reshaped(x, self.outputs[0].info.static_shape, self.outputs[0])


def decomposed(layer: Layer) -> list[Layer]:
    """The layers that can stand for this one: none if there is no way. Some of them may be decomposed in turn."""
    parts = _Parts(layer)
    if all(t.info.is_static and t.info.size and not t.info.is_per_axis for t in (*layer.inputs, *layer.outputs)):
        DECOMPOSITIONS[layer.descriptor.name](parts, layer.descriptor)
    return parts.layers


def _with(sizes: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _concat(parts: _Parts, op: ConcatQueueDescriptor) -> None:
    (y,), inputs = parts.outputs, parts.inputs
    if any(x.info.quantization != y.info.quantization for x in inputs):
        return
    if len(inputs) == 1 and op.fused_activation == "none":
        parts.finish(inputs[0])
    elif len(inputs) > _JOINED_AT_ONCE:
        groups = [inputs[start : start + _JOINED_AT_ONCE] for start in range(0, len(inputs), _JOINED_AT_ONCE)]
        plain = ConcatQueueDescriptor(axis=op.axis)
        parts.add(op, [parts.add(plain, group) if len(group) > 1 else group[0] for group in groups], y)


def _stack(parts: _Parts, op: Any) -> None:
    (y,) = parts.outputs
    axis = op.axis % y.info.rank
    slabs = [parts.reshaped(x, _with(y.info.static_shape, axis, 1)) for x in parts.inputs]
    parts.add(ConcatQueueDescriptor(axis=axis), slabs, y)


def _unstack(parts: _Parts, op: Any) -> None:
    for index, y in enumerate(parts.outputs):
        parts.reshaped(parts.sliced(op.axis % parts.inputs[0].info.rank, index, 1), y.info.static_shape, y)


def _split(parts: _Parts, op: Any) -> None:
    axis, start = op.axis % parts.inputs[0].info.rank, 0
    for y in parts.outputs:
        parts.sliced(axis, start, y.info.static_shape[axis], y)
        start += y.info.static_shape[axis]


def _pad(parts: _Parts, op: PadQueueDescriptor) -> None:
    """A constant padding is a concatenation with constants."""
    (x, *value), (y,) = parts.inputs, parts.outputs
    if value or op.padding_mode != "constant" or op.pad_value is None or x.info.quantization != y.info.quantization:
        return
    with np.errstate(over="ignore"):
        filling = np.array(op.pad_value, x.info.dtype.numpy)
    for axis, amounts in enumerate(op.pad_list):
        shapes = [_with(x.info.static_shape, axis, int(amount)) for amount in amounts]
        before, after = (Tensor("padding", x.info.with_shape(s).with_value(np.full(s, filling))) for s in shapes)
        if any(amounts):
            x = parts.add(ConcatQueueDescriptor(axis=axis), [t for t in (before, x, after) if t.info.size])
    parts.finish(x)


def _max_pool(parts: _Parts, op: Pooling2dQueueDescriptor) -> None:
    """Pads with the least value, and pools with no padding."""
    (x,), (y,) = parts.inputs, parts.outputs
    windows = op.windows((x.info,))
    pads = [(int(w.before), int((w.count - 1) * w.stride + w.span - w.before - w.extent)) for w in windows]
    if op.pool_type != "max" or max(map(max, pads)) <= 0 or any(max(p) >= int(w.span) for p, w in zip(pads, windows)):
        return
    pad_list = [(0, 0), *((before, max(after, 0)) for before, after in pads)]
    pad_list.insert(1 if op.data_layout.channels_first else 3, (0, 0))
    least = -math.inf if x.info.dtype in FLOATS else x.info.dtype.range[0]
    padded = parts.add(PadQueueDescriptor(pad_list=tuple(pad_list), pad_value=least), [x])
    sides: dict[str, Any] = dict.fromkeys(("pad_left", "pad_right", "pad_top", "pad_bottom"), 0)
    parts.add(evolve(op, **sides, padding=Padding.EXPLICIT, output_shape_rounding="floor"), [padded], y)  # type: ignore[arg-type]


def _repeat(parts: _Parts, op: ResizeQueueDescriptor) -> None:
    """Enlarging by whole factors to the nearest neighbour puts copies of each pixel, then of each row, side by side."""
    (x,), (y,), first = parts.inputs, parts.outputs, 2 if op.data_layout.channels_first else 1
    source, target = x.info.static_shape, y.info.static_shape
    if op.method != "nearest_neighbor" or x.info.quantization != y.info.quantization:
        return
    for axis in (first, first + 1):
        repeated = np.arange(source[axis]).repeat(target[axis] // source[axis])
        if not np.array_equal(op.samples(axis - first, source[axis], target[axis]), repeated):
            return
    for axis in (first + 1, first):
        if (factor := target[axis] // source[axis]) > 1:
            rows = parts.reshaped(x, (math.prod(source[: axis + 1]), math.prod(target[axis + 1 :])))
            x = parts.add(ConcatQueueDescriptor(axis=1), [rows] * factor)
    parts.finish(x)


DECOMPOSITIONS: dict[str, Callable[[_Parts, Any], None]] = {
    "Concat": _concat,
    "Pad": _pad,
    "Pooling2d": _max_pool,
    "Resize": _repeat,
    "Splitter": _split,
    "Stack": _stack,
    "Unstack": _unstack,
}
