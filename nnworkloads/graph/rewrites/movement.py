"""Drops, merges and simplifies layers that only move data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.moved import replaced
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.rewrites.patterns import CONVOLUTIONS, inverse, only_moves, permuted, with_value
from nnworkloads.graph.rewrites.sweep import Result, Rules, Sweep
from nnworkloads.shapes.dims import Shape, product
from nnworkloads.shapes.dtypes import FLOATS

RULES = Rules()

_COMMON_RANK = 4  # Many engines take no more.
_PADS = ("pad_front", "pad_back"), ("pad_top", "pad_bottom"), ("pad_left", "pad_right")


def reshaped(graph: Sweep, x: Tensor, shape: Shape, *, extra: bool = False) -> Tensor:
    if x.info.shape == shape:
        return x
    if x.info.value is not None:
        return with_value(x, x.info.value.reshape(shape))  # type: ignore[arg-type]
    return graph.add(d.ReshapeQueueDescriptor(target_shape=shape), [x], x.info.with_shape(shape), extra=extra)


@RULES.on(
    d.BroadcastToQueueDescriptor,
    d.CastQueueDescriptor,
    d.ConcatQueueDescriptor,
    d.PadQueueDescriptor,
    d.ReshapeQueueDescriptor,
    d.SliceQueueDescriptor,
    d.TileQueueDescriptor,
)
def _drop_copy(graph: Sweep, op: Any, layer: Layer) -> Result:
    x = layer.inputs[0]
    return x if x.info == layer.outputs[0].info and getattr(op, "fused_activation", "none") == "none" else None


@RULES.on(d.ReshapeQueueDescriptor)
def _merge_reshapes(graph: Sweep, op: Any, layer: Layer) -> Result:
    first, y = graph.maker(layer.inputs[0], d.ReshapeQueueDescriptor, shared=True), layer.outputs[0].info
    return graph.redo(layer, first.inputs, y, target_shape=y.shape, zero_copies=False) if first else None


@RULES.on(d.TransposeQueueDescriptor)
def _merge_transposes(graph: Sweep, op: d.TransposeQueueDescriptor, layer: Layer) -> Result:
    (x,), (y,) = layer.inputs, layer.outputs
    if first := graph.maker(x, d.TransposeQueueDescriptor, shared=True):
        order = permuted(first.descriptor.parameters["dim_mappings"], op.dim_mappings)
        return graph.redo(layer, first.inputs, y.info, dim_mappings=order)
    if x.info.is_per_axis or x.info.quantization != y.info.quantization:
        return None
    runs = _runs(x.info.shape, op.dim_mappings)
    if len(runs) < 2:
        return reshaped(graph, x, y.info.shape)
    if not len(runs) <= _COMMON_RANK < x.info.rank:
        return None
    stored = sorted(runs)
    shape, order = tuple(product(permuted(x.info.shape, run)) for run in stored), tuple(map(stored.index, runs))
    x = graph.redo(layer, [reshaped(graph, x, shape)], y.info.with_shape(permuted(shape, order)), dim_mappings=order)
    return reshaped(graph, x, y.info.shape)


def _runs(shape: Shape, order: Sequence[int]) -> list[list[int]]:
    """The axes that a transposition keeps side by side, in their new order. Those of size 1 are left out."""
    axes, runs = [axis for axis, size in enumerate(shape) if size != 1], list[list[int]]()
    for axis in filter(axes.__contains__, order):
        if not runs or axes.index(axis) != axes.index(runs[-1][-1]) + 1:
            runs.append([])
        runs[-1].append(axis)
    return runs


@RULES.on(d.GatherQueueDescriptor)
def _gather_as_slice(graph: Sweep, op: d.GatherQueueDescriptor, layer: Layer) -> Result:
    """Constant indices that count upwards cut a box, which more backends can do."""
    (x, indices), (y,) = layer.inputs, layer.outputs
    places, axis = indices.info.value, op.axis % x.info.rank
    extent = x.info.shape[axis]
    if places is None or not isinstance(extent, int) or op.batch_dims or x.info.is_per_axis:
        return None
    places = places.ravel().astype(np.int64)
    start = int(places[0]) + (extent if op.negative_indices and places[-1] < 0 else 0)
    if not 0 <= start <= extent - places.size or (np.diff(places) != 1).any():
        return None
    if (x.info.dtype, x.info.quantization) != (y.info.dtype, y.info.quantization):
        return None
    if len(shape := x.info.shape) > _COMMON_RANK:
        x, axis = reshaped(graph, x, (product(shape[:axis]), extent, product(shape[axis + 1 :]))), 1
    size = replaced(x.info.shape, axis, places.size)
    cut = d.SliceQueueDescriptor(begin=replaced((0,) * x.info.rank, axis, start), size=size)
    return reshaped(graph, graph.add(cut, [x], x.info.with_shape(size)), y.info.shape)


@RULES.on(d.ReduceQueueDescriptor)
def _reduce_nothing(graph: Sweep, op: Any, layer: Layer) -> Result:
    (x,), (y,) = layer.inputs, layer.outputs
    return reshaped(graph, x, y.info.shape) if x.info.dtype in FLOATS and x.info.size == y.info.size else None


@RULES.on(*CONVOLUTIONS)
def _fold_padding(graph: Sweep, op: Any, layer: Layer) -> Result:
    pad = graph.maker(layer.inputs[0], d.PadQueueDescriptor)
    if pad is None or op.padding is not d.Padding.EXPLICIT or not only_moves(pad):
        return None
    if pad.inputs[0].info.quantization != pad.outputs[0].info.quantization:
        return None
    batch, *sides = pad.descriptor.parameters["pad_list"]
    depth = sides.pop(0 if op.data_layout.channels_first else -1)
    if pad.descriptor.parameters["padding_mode"] != "constant" or not batch == depth == (0, 0):
        return None
    pads = {
        name: getattr(op, name) + amount
        for names, amounts in zip(_PADS[-len(sides) :], sides)
        for name, amount in zip(names, amounts)
    }
    return graph.redo(layer, [*pad.inputs, *layer.inputs[1:]], layer.outputs[0].info, **pads)


@RULES.on(d.FullyConnectedQueueDescriptor)
def _transpose_weights_instead(graph: Sweep, op: d.FullyConnectedQueueDescriptor, layer: Layer) -> Result:
    """Where each sample is transposed and flattened, the weights can be put in the sample's order."""
    x, weights, *bias = layer.inputs
    flatten = graph.maker(x, d.ReshapeQueueDescriptor)
    transpose = flatten and graph.maker(flatten.inputs[0], d.TransposeQueueDescriptor)
    if flatten is None or transpose is None or weights.info.value is None:
        return None
    order, axis = transpose.descriptor.parameters["dim_mappings"], op.weight_order[1]
    batch, *sample = transpose.outputs[0].info.shape
    if order[0] or x.info.shape != (batch, weights.info.shape[axis]) or not all(type(n) is int for n in sample):
        return None
    if weights.info.quantization and weights.info.quantization.axis == axis:
        return None
    places = np.arange(weights.info.static_shape[axis]).reshape(1, *sample).transpose(inverse(order))
    weights = with_value(weights, weights.info.value.take(places.ravel(), axis))
    x = graph.redo(flatten, transpose.inputs, x.info, target_shape=x.info.shape, zero_copies=False)
    return graph.redo(layer, [x, weights, *bias], layer.outputs[0].info)
