"""Resampling of images."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import round_half_away, rounding_shift_right
from nnworkloads_cpuref.quantization import dequantize, quantize, working_type
from nnworkloads_cpuref.table import kernel

_FRACTION_BITS = 10  # Of a position, where LiteRT interpolates signed integers.


class _Neighbours(NamedTuple):
    """The two elements that each output index of one axis lies between, and the weight of each."""

    axis: int
    indices: tuple[nw.Array, nw.Array]
    weights: tuple[nw.Array, nw.Array]


@kernel(nw.ResizeQueueDescriptor)
def _resize(op: nw.ResizeQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    axes = (2, 3) if op.data_layout.channels_first else (1, 2)
    sizes = [(x.static_shape[axis], y.static_shape[axis]) for axis in axes]
    samples = [op.samples(index, *pair) for index, pair in enumerate(sizes)]
    rescales = op.rescale and x.quantization != y.quantization and x.dtype in nw.QUANTIZED

    if op.method is nw.ResizeMethod.NEAREST_NEIGHBOR:

        def nearest(values: nw.Array) -> nw.Array:
            values = quantize(dequantize(values, x), y) if rescales else values
            return values.take(samples[1], axes[1]).take(samples[0], axes[0])

        return nearest

    def neighbours(positions: Sequence[nw.Array], one: int, dtype: Any) -> list[_Neighbours]:
        return [_neighbours(axis, at, one, dtype) for axis, at in zip(axes, positions)]

    if x.dtype in nw.FLOATS or rescales:
        blend = _separable(neighbours(samples, 1, working_type(x)))
        return lambda values: quantize(blend(dequantize(values, x)), y)
    if op.coordinate_mode is not None:
        blend = _separable(neighbours(samples, 1, np.float64))
        return lambda values: round_half_away(blend(values)).astype(values.dtype)
    if x.dtype.numpy == np.uint8:
        return _unsigned(*neighbours(samples, 1, np.float32))
    positions = [_fixed_point_positions(op, *pair) for pair in sizes]
    blend = _separable(neighbours(positions, 1 << _FRACTION_BITS, np.int64))
    return lambda values: rounding_shift_right(blend(values), 2 * _FRACTION_BITS).astype(values.dtype)


def _neighbours(axis: int, positions: nw.Array, one: int, dtype: Any) -> _Neighbours:
    lower, fraction = np.divmod(positions, one)
    weight = fraction.astype(dtype).reshape(-1, *(1,) * (3 - axis))
    return _Neighbours(axis, (lower.astype(np.intp), lower.astype(np.intp) + (fraction > 0)), (one - weight, weight))


def _separable(axes: Sequence[_Neighbours]) -> Callable[[nw.Array], nw.Array]:
    def blend(values: nw.Array) -> nw.Array:
        # Rows are long and cheap to blend, so the columns are done while there are the fewest of them.
        grows = len(axes[0].indices[0]) > values.shape[axes[0].axis]
        values = values.astype(axes[0].weights[0].dtype, copy=False)
        for axis, indices, weights in axes[::-1] if grows else axes:
            lower, upper = (values.take(index, axis) for index in indices)
            lower *= weights[0]
            upper *= weights[1]
            values = np.add(lower, upper, out=lower)
        return values

    return blend


def _unsigned(rows: _Neighbours, columns: _Neighbours) -> nw.Kernel:
    """LiteRT sums four float32 products for uint8, and a result near a tie depends on their order."""

    def blend(values: nw.Array) -> nw.Array:
        lines = [values.take(index, rows.axis) * weight for index, weight in zip(rows.indices, rows.weights)]
        corners = zip(columns.indices, columns.weights)
        total = sum(line.take(index, columns.axis) * weight for index, weight in corners for line in lines)
        return np.asarray(total + np.float32(0.5)).astype(np.uint8)

    return blend


def _fixed_point_positions(op: nw.ResizeQueueDescriptor, extent: int, target: int) -> nw.Array:
    one, corners = 1 << _FRACTION_BITS, op.align_corners and target > 1
    step = (one * (extent - corners) + (target - corners) // 2) // (target - corners)
    positions = np.arange(target) * step + (step // 2 - one // 2 if op.half_pixel_centers else 0)
    return positions.clip(0, (extent - 1) * one)
