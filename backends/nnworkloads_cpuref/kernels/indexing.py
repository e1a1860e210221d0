"""Kernels that read or write at positions that another tensor gives."""

import math
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.quantization import dequantize, quantize, scales_and_zero_points
from nnworkloads_cpuref.table import kernel

_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
}


def _in_range(layer: nw.Layer, indices: nw.Array, extent: int, negative: bool = False) -> nw.Array:
    """The indices, counted from the front."""
    if not indices.size:
        return indices.astype(np.intp)
    low, high, least = int(indices.min()), int(indices.max()), -extent if negative else 0
    if low < least or high >= extent:
        raise nw.InvalidArgumentError(
            f"{layer.operator} {layer.name!r}: index {low if low < least else high} is outside {least}..{extent - 1}"
        )
    indices = indices.astype(np.intp, copy=False)
    return indices % extent if low < 0 else indices


def _grid(shape: tuple[int, ...]) -> list[nw.Array]:
    return list(np.indices(shape, sparse=True))


def _tuple_positions(layer: nw.Layer, shape: tuple[int, ...], indices: nw.Array, batch: int, negative: bool) -> Any:
    """The NumPy index for positions that are listed along the last axis."""
    columns = [_in_range(layer, indices[..., at], shape[batch + at], negative) for at in range(indices.shape[-1])]
    return (*_grid(indices.shape[:-1])[:batch], *columns)


def _element_positions(layer: nw.Layer, shape: tuple[int, ...], indices: nw.Array, axis: int, negative: bool) -> Any:
    positions = _grid(indices.shape)
    positions[axis] = _in_range(layer, indices, shape[axis], negative)
    return tuple(positions)


@kernel(nw.GatherQueueDescriptor)
def _gather(op: nw.GatherQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    shape, count = layer.inputs[0].info.static_shape, op.batch_dims
    axis = op.axis % len(shape)
    if not count:
        return lambda x, indices: x.take(_in_range(layer, indices, shape[axis], op.negative_indices), axis)
    batch, outer = math.prod(shape[:count]), math.prod(shape[count:axis])
    picks = math.prod(layer.inputs[1].info.static_shape[count:])
    batches, outers, _ = _grid((batch, outer, 1))

    def run(x: nw.Array, indices: nw.Array) -> nw.Array:
        chosen = _in_range(layer, indices, shape[axis], op.negative_indices).reshape(batch, 1, picks)
        result: nw.Array = x.reshape(batch, outer, *shape[axis:])[batches, outers, chosen]
        return result.reshape(layer.outputs[0].info.static_shape)

    return run


@kernel(nw.EmbeddingLookupQueueDescriptor)
def _embedding_lookup(op: nw.EmbeddingLookupQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    info = layer.inputs[0].info
    per_row = (info.static_shape[0],) + (1,) * (info.rank - 1)
    scales, zero_points = (np.broadcast_to(values, per_row) for values in scales_and_zero_points(info))

    def run(table: nw.Array, indices: nw.Array) -> nw.Array:
        rows = _in_range(layer, indices, len(table))
        return np.asarray((table[rows] - zero_points[rows]).astype(np.float32) * scales[rows])

    return run


@kernel(nw.GatherNdQueueDescriptor)
def _gather_nd(op: nw.GatherNdQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return lambda x, indices: x[_tuple_positions(layer, x.shape, indices, op.batch_dims, op.negative_indices)]


@kernel(nw.GatherElementsQueueDescriptor)
def _gather_elements(op: nw.GatherElementsQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return lambda x, indices: x[_element_positions(layer, x.shape, indices, op.axis, op.negative_indices)]


@kernel(nw.ScatterNdQueueDescriptor)
def _scatter_nd(op: nw.ScatterNdQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    (output,) = layer.output_infos
    shape, combine = output.static_shape, _COMBINERS.get(op.function)
    is_real = output.dtype in nw.FLOATS or output.dtype in nw.QUANTIZED

    def run(x: nw.Array, indices: nw.Array, updates: nw.Array) -> nw.Array:
        if not op.input_enabled:
            require_shape(layer, x, shape)
            x = np.full(shape, output.zero_point, output.dtype.numpy)
        if op.axis_enabled:
            positions = _element_positions(layer, shape, indices, op.axis, op.negative_indices)
        else:
            positions = _tuple_positions(layer, shape, indices, 0, op.negative_indices)
        if combine is None:
            return _updated(x, positions, updates)
        result = np.array(dequantize(x, output) if is_real else x)
        combine.at(result, positions, dequantize(updates, output) if is_real else updates)
        return quantize(result, output) if is_real else result

    return run


def _updated(x: nw.Array, positions: tuple[nw.Array, ...], updates: nw.Array) -> nw.Array:
    """NumPy does not promise which of two assignments to one position wins, so only the last is made."""
    lead, rest = x.shape[: len(positions)], x.shape[len(positions) :]
    if not updates.size:
        return x
    slots = np.ravel(np.ravel_multi_index(positions, lead))
    distinct, from_end = np.unique(slots[::-1], return_index=True)
    result = np.array(x, order="C")
    result.reshape(-1, *rest)[distinct] = updates.reshape(-1, *rest)[::-1][from_end]
    return result


def require_shape(layer: nw.Layer, listed: nw.Array, shape: tuple[int, ...]) -> None:
    if tuple(listed.tolist()) != shape:
        raise nw.InvalidArgumentError(
            f"{layer.operator} {layer.name!r}: the shape {listed.tolist()} is not the declared {list(shape)}"
        )


@kernel(nw.DynamicUpdateSliceQueueDescriptor)
def _dynamic_update_slice(op: nw.DynamicUpdateSliceQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    def run(x: nw.Array, update: nw.Array, start: nw.Array) -> nw.Array:
        corner = [min(max(at, 0), extent - size) for at, extent, size in zip(start.tolist(), x.shape, update.shape)]
        result = x.copy()
        result[tuple(slice(at, at + size) for at, size in zip(corner, update.shape))] = update
        return result

    return run


@kernel(nw.OneHotQueueDescriptor)
def _one_hot(op: nw.OneHotQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    shape = layer.outputs[0].info.static_shape
    levels = _grid(shape)[op.axis]

    def run(indices: nw.Array, on: nw.Array, off: nw.Array) -> nw.Array:
        indices = np.expand_dims(indices, op.axis)
        hot = indices == levels
        if op.negative_indices:
            hot |= indices == levels - shape[op.axis]
        return np.where(hot, on.reshape(()), off.reshape(()))

    return run


@kernel(nw.TriluQueueDescriptor)
def _trilu(op: nw.TriluQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    info = layer.inputs[0].info
    height, width = info.static_shape[-2:]
    rows, columns = _grid((height, width))
    k = min(max(int(op.k), -height), width)
    kept, zero = columns - rows >= k if op.upper else columns - rows <= k, np.array(info.zero_point, info.dtype.numpy)
    return lambda x: np.where(kept, x, zero)


@kernel(nw.ReverseSequenceQueueDescriptor)
def _reverse_sequence(op: nw.ReverseSequenceQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    shape = layer.inputs[0].info.static_shape
    grid = _grid(shape)
    steps = grid[op.sequence_axis]

    def run(x: nw.Array, lengths: nw.Array) -> nw.Array:
        lengths = _in_range(layer, lengths, shape[op.sequence_axis] + 1).reshape(grid[op.batch_axis].shape)
        return np.take_along_axis(x, np.where(steps < lengths, lengths - 1 - steps, steps), op.sequence_axis)

    return run
