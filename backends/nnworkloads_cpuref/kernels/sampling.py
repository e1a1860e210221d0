"""Kernels that sample between elements."""

import math
from functools import reduce
from itertools import product

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.table import kernel


def _taps(
    positions: nw.Array, filter: nw.SamplingFilter, a: float = -0.75, zoom: float = 1
) -> tuple[nw.Array, nw.Array]:
    """On a new first axis, the indices around each position and their weights. A `zoom` under 1 widens the filter."""
    reach = math.ceil((2 if filter == "cubic" else 1) / zoom)
    indices = np.add.outer(np.arange(1 - reach, reach + 1), np.floor(positions))
    gap = abs(indices - positions) * zoom
    if filter != "cubic":
        return indices, np.maximum(1 - gap, 0)
    near, far = ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
    return indices, np.where(gap <= 1, near, far * (gap < 2))


def _wide(dtype: np.dtype[np.generic]) -> type[np.floating]:
    return np.float64 if dtype == np.float64 else np.float32


@kernel(nw.ResampleQueueDescriptor)
def _resample(op: nw.ResampleQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    shape, dtype = layer.outputs[0].info.static_shape, layer.outputs[0].info.dtype.numpy
    axis = op.axis % len(shape)
    extent, size, trailing = layer.inputs[0].info.static_shape[axis], shape[axis], (1,) * (len(shape) - axis - 1)
    if not size:
        return lambda x: np.empty(shape, dtype)
    if op.region:
        positions = (np.linspace(*op.region, size) if size > 1 else np.mean(op.region, keepdims=True)) * (extent - 1)
    else:
        positions = op.coordinate_mode.positions(extent, size, op.scale)
    is_outside = ((positions < 0) | (positions > extent - 1)).reshape(-1, *trailing)

    def ended(y: nw.Array) -> nw.Array:
        return (np.where(is_outside, op.outside, y) if op.region else y).astype(dtype, copy=False)

    if op.filter == "nearest":
        nearest = np.clip(op.nearest_rounding.round(positions), 0, extent - 1).astype(np.intp)
        return lambda x: ended(x.take(nearest, axis))
    zoom = min(max(op.scale or size / extent, 1 / extent), 1) if op.antialias else 1
    indices, weights = _taps(positions, op.filter, op.cubic_a, zoom)
    if op.exclude_outside:
        weights = weights * ((indices >= 0) & (indices < extent))
    totals = weights.sum(0)
    weights = (weights / np.where(totals, totals, 1)).astype(_wide(dtype)).reshape(-1, size, *trailing)
    indices = np.clip(indices, 0, extent - 1).astype(np.intp)
    return lambda x: ended(np.asarray(sum(x.take(index, axis) * weight for index, weight in zip(indices, weights))))


@kernel(nw.GridSampleQueueDescriptor)
def _grid_sample(op: nw.GridSampleQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    info = layer.inputs[0].info
    (batch, _, *extents), wide = info.static_shape, _wide(info.dtype.numpy)
    samples = np.arange(batch).reshape(-1, *(1,) * len(extents))
    margin = 0 if op.align_corners else 0.5

    def inside(positions: nw.Array, extent: int) -> nw.Array:
        if op.padding == "reflection" and (span := extent - 1 + 2 * margin):
            positions = span - abs((positions + margin) % (2 * span) - span) - margin
        return np.asarray(np.clip(np.nan_to_num(positions), 0, extent - 1))

    def taps(coordinates: nw.Array, extent: int) -> list[tuple[nw.Array, nw.Array]]:
        positions = (coordinates + 1) * wide(extent - 1 + 2 * margin) / 2 - wide(margin)
        if op.padding != "zeros" and op.filter != "cubic":
            positions = inside(positions, extent)
        indices, weights = (
            (np.rint(positions)[None], np.ones(1)) if op.filter == "nearest" else _taps(positions, op.filter)
        )
        exists = (indices >= 0) & (indices < extent) | (op.padding != "zeros")
        return list(zip(inside(indices, extent).astype(np.intp), np.where(exists, weights, 0).astype(wide)))

    def run(x: nw.Array, grid: nw.Array) -> nw.Array:
        pixels = np.moveaxis(x, 1, -1).astype(wide, order="C")
        corners = product(*map(taps, np.moveaxis(grid.astype(wide), -1, 0)[::-1], extents))
        terms = (
            pixels[(samples, *indices)] * reduce(np.multiply, weights)[..., None]
            for indices, weights in (zip(*c) for c in corners)
        )
        return np.moveaxis(np.asarray(sum(terms)), -1, 1).astype(x.dtype)

    return run
