"""Static layers as simpler ones with the same results but for rounding, for an engine that lacks them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nnworkloads.descriptors.activation import ActivationFunction, ActivationQueueDescriptor
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.conversion import QuantizeQueueDescriptor, Rounding
from nnworkloads.descriptors.joining import ConcatQueueDescriptor, PadQueueDescriptor
from nnworkloads.descriptors.matmul import FullyConnectedQueueDescriptor
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.descriptors.pooling import Pooling2dQueueDescriptor
from nnworkloads.descriptors.recurrent import BIASES, GATES, ActivatedLstm
from nnworkloads.descriptors.reshaping import ReshapeQueueDescriptor, TransposeQueueDescriptor
from nnworkloads.descriptors.resize import ResizeQueueDescriptor
from nnworkloads.descriptors.slicing import SliceQueueDescriptor, SplitterQueueDescriptor, StridedSliceQueueDescriptor
from nnworkloads.descriptors.windows import Padding
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.rewrites.patterns import ADD, MUL, SUB, floats, is_float32
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dtypes import FLOATS

_JOINED_AT_ONCE = 4
_MOST_COPIES = 256
_MOST_UNROLLED_STEPS = 128  # Each step is a dozen layers to compile.


class _Parts:
    """The layers that stand for one. Each step's result is a new tensor, unless `into` gives it."""

    def __init__(self, layer: Layer) -> None:
        self.name, self.inputs, self.outputs = layer.name, layer.inputs, layer.outputs
        self.layers: list[Layer] = []

    def add(self, op: QueueDescriptor, inputs: Sequence[Tensor], into: Tensor | None = None) -> Tensor:
        result = into or Tensor(self.name, op.infer([tensor.info for tensor in inputs])[0])
        self.layers.append(Layer(self.name, op, tuple(inputs), (result,)))
        return result

    def split(self, x: Tensor, axis: int, count: int) -> Sequence[Tensor]:
        if count == 1:
            return [x]
        op = SplitterQueueDescriptor(axis=axis, count=count)
        results = tuple(Tensor(self.name, info) for info in op.infer([x.info]))
        self.layers.append(Layer(self.name, op, (x,), results))
        return results

    def activated(self, x: Tensor, function: str) -> Tensor:
        if function in ("tanh", "sigmoid"):
            return self.add(ActivationQueueDescriptor(function=ActivationFunction(function)), [x])
        return x if function == "none" else self.clamped(x, *FusedActivation(function).range)

    def clamped(self, x: Tensor, low: float, high: float) -> Tensor:
        """Bounds of 0 and 0 are none, as an LSTM writes it."""
        op = ActivationQueueDescriptor(function=ActivationFunction.BOUNDED_RELU, a=high, b=low)
        return self.add(op, [x]) if high else x

    def reshaped(self, x: Tensor, shape: Sequence[int], into: Tensor | None = None) -> Tensor:
        if x.info.value is not None and into is None:
            return Tensor(x.name, x.info.with_shape(shape).with_value(x.info.value.reshape(shape)))
        return self.add(ReshapeQueueDescriptor(target_shape=tuple(shape)), [x], into)

    def sliced(self, x: Tensor, axis: int, start: int, count: int, into: Tensor | None = None) -> Tensor:
        shape = x.info.static_shape
        begin, size = _with((0,) * len(shape), axis, start), _with(shape, axis, count)
        return (
            x if size == shape and into is None else self.add(SliceQueueDescriptor(begin=begin, size=size), [x], into)
        )

    def joined(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        return self.add(ConcatQueueDescriptor(axis=axis), pieces) if len(pieces) > 1 else pieces[0]

    def strided(self, x: Tensor, axis: int, start: int, count: int, step: int) -> Tensor:
        """Every `step`th element is one column of rows of that length."""
        if step == 1 or count == 1:
            return self.sliced(x, axis, start, count)
        if step < 0:
            return self.mirrored(self.strided(x, axis, start + (count - 1) * step, count, -step), axis)
        shape = x.info.static_shape
        column = max(start + count * step - shape[axis], 0)
        if column > start:  # The last row is incomplete.
            last = self.sliced(x, axis, start + (count - 1) * step, 1)
            return self.joined([self.strided(x, axis, start, count - 1, step), last], axis)
        rows = self.reshaped(
            self.sliced(x, axis, start - column, count * step), (-1, step, math.prod(shape[axis + 1 :]))
        )
        return self.reshaped(self.sliced(rows, 1, column, 1), _with(shape, axis, count))

    def mirrored(self, x: Tensor, axis: int) -> Tensor:
        """Reverses a few blocks, and then all of them within, so that a long axis takes few layers."""
        shape = x.info.static_shape
        if (size := shape[axis]) == 1:
            return x
        blocks = next((count for count in range(_JOINED_AT_ONCE, 1, -1) if size % count == 0), None)
        if blocks is None:
            rest = self.mirrored(self.sliced(x, axis, 1, size - 1), axis)
            return self.joined([rest, self.sliced(x, axis, 0, 1)], axis)
        swapped = self.joined(self.split(x, axis, blocks)[::-1], axis)
        within = self.reshaped(swapped, (-1, size // blocks, math.prod(shape[axis + 1 :])))
        return self.reshaped(self.mirrored(within, 1), shape)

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
        parts.add(op, [parts.joined(group, op.axis) for group in groups], y)


def _quantize(parts: _Parts, op: QuantizeQueueDescriptor) -> None:
    """In the engine's own rounding, which differs from ONNX's only at ties, and by a step."""
    if op.rounding is Rounding.HALF_TO_EVEN:
        parts.add(op.replace(rounding=Rounding.HALF_AWAY_FROM_ZERO), parts.inputs, parts.outputs[0])


def _stack(parts: _Parts, op: Any) -> None:
    (y,) = parts.outputs
    axis = op.axis % y.info.rank
    slabs = [parts.reshaped(x, _with(y.info.static_shape, axis, 1)) for x in parts.inputs]
    parts.add(ConcatQueueDescriptor(axis=axis), slabs, y)


def _unstack(parts: _Parts, op: Any) -> None:
    for index, y in enumerate(parts.outputs):
        parts.reshaped(
            parts.sliced(parts.inputs[0], op.axis % parts.inputs[0].info.rank, index, 1), y.info.static_shape, y
        )


def _split(parts: _Parts, op: Any) -> None:
    axis, start = op.axis % parts.inputs[0].info.rank, 0
    for y in parts.outputs:
        parts.sliced(parts.inputs[0], axis, start, y.info.static_shape[axis], y)
        start += y.info.static_shape[axis]


def _strided_slice(parts: _Parts, op: StridedSliceQueueDescriptor) -> None:
    (x,), (y,) = parts.inputs, parts.outputs
    if x.info.quantization == y.info.quantization:
        for axis, cut in enumerate(op.cuts(x.info.shape)):
            x = parts.strided(x, axis, *map(int, cut))
        parts.finish(x)


def _pad(parts: _Parts, op: PadQueueDescriptor) -> None:
    """A concatenation with constants, or with parts of the input."""
    (x, *value), (y,), mode = parts.inputs, parts.outputs, op.padding_mode
    if value or mode == "wrap" or (mode == "constant" and op.pad_value is None):
        return
    if mode == "constant" and y.info.nbytes - x.info.nbytes > CAPS.expanded_bytes:
        return
    if x.info.quantization != y.info.quantization or (
        mode == "edge" and any(int(sum(pair)) > _MOST_COPIES for pair in op.pad_list)
    ):
        return

    def margin(x: Tensor, axis: int, amount: int, *, is_end: bool) -> list[Tensor]:
        shape, skipped = x.info.static_shape, mode == "reflect"
        if not amount:
            return []
        if mode == "constant":
            with np.errstate(over="ignore"):
                filling = np.full(_with(shape, axis, amount), np.array(op.pad_value, x.info.dtype.numpy))
            return [Tensor("padding", x.info.with_shape(filling.shape).with_value(filling))]
        if mode == "edge":
            return [parts.sliced(x, axis, (shape[axis] - 1) * is_end, 1)] * amount
        start = shape[axis] - skipped - amount if is_end else int(skipped)
        return [parts.mirrored(parts.sliced(x, axis, start, amount), axis)]

    for axis, (before, after) in enumerate(op.pad_list):
        x = parts.joined(
            [*margin(x, axis, int(before), is_end=False), x, *margin(x, axis, int(after), is_end=True)], axis
        )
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
    parts.add(op.replace(**sides, padding=Padding.EXPLICIT, output_shape_rounding="floor"), [padded], y)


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


def _unroll(parts: _Parts, op: ActivatedLstm) -> None:
    """A float LSTM as matrix products and activations. One product serves the inputs of all steps and gates."""
    (x, hidden, cell, *constants), ports = parts.inputs, dict(zip(op.ports, parts.inputs))
    time_axis, (*leading, depth) = int(not op.parameters["time_major"]), x.info.static_shape
    steps, gates = leading[time_axis], GATES[op.cifg_enabled :]
    if steps > _MOST_UNROLLED_STEPS or op.layer_norm_enabled or not all(map(is_float32, parts.inputs)):
        return
    if any(tensor.info.value is None for tensor in constants):
        return

    def stacked(names: Iterable[str]) -> Tensor:
        return floats(np.concatenate([ports[name].info.value for name in names]))

    def gate(name: str, sums: Tensor, cell: Tensor) -> Tensor:
        if op.peephole_enabled:
            sums = parts.add(ADD, [sums, parts.add(MUL, [cell, ports[f"cell_to_{name}_weights"]])])
        return parts.activated(sums, "sigmoid")

    dense, (cell_clip, projection_clip) = FullyConnectedQueueDescriptor(transpose_weight_matrix=True), op.clips
    weights, recurrent = (stacked(f"{side}_to_{name}_weights" for name in gates) for side in ("input", "recurrent"))
    projection = [ports[name] for name in ("projection_weights", "projection_bias") if name in ports]
    swap = TransposeQueueDescriptor(dim_mappings=(1, 0, 2))
    x = parts.add(swap, [x]) if time_axis and min(leading) > 1 else x
    rows = parts.add(
        dense, [parts.reshaped(x, (math.prod(leading), depth)), weights, stacked(BIASES[op.cifg_enabled :])]
    )
    outputs = []
    for row in parts.split(rows, 0, steps):
        sums = dict(
            zip(gates, parts.split(parts.add(ADD, [row, parts.add(dense, [hidden, recurrent])]), 1, len(gates)))
        )
        forget = gate("forget", sums["forget"], cell)
        admit = parts.add(SUB, [floats(1), forget]) if op.cifg_enabled else gate("input", sums["input"], cell)
        news = parts.add(MUL, [admit, parts.activated(sums["cell"], op.activation_func)])
        cell = parts.clamped(parts.add(ADD, [parts.add(MUL, [forget, cell]), news]), -cell_clip, cell_clip)
        hidden = parts.add(MUL, [gate("output", sums["output"], cell), parts.activated(cell, op.activation_func)])
        if projection:
            hidden = parts.clamped(parts.add(dense, [hidden, *projection]), -projection_clip, projection_clip)
        outputs.append(hidden)
    sequence = parts.add(ConcatQueueDescriptor(axis=time_axis), outputs)
    for result, y in zip((hidden, cell, sequence), parts.outputs):
        parts.reshaped(result, y.info.static_shape, y)


DECOMPOSITIONS: dict[str, Callable[[_Parts, Any], None]] = {
    "Concat": _concat,
    "Pad": _pad,
    "Pooling2d": _max_pool,
    "Quantize": _quantize,
    "Resize": _repeat,
    "Splitter": _split,
    "Stack": _stack,
    "StridedSlice": _strided_slice,
    "UnidirectionalSequenceLstm": _unroll,
    "Unstack": _unstack,
}
