"""Convolutions, computed channels last in blocks that stay in the cache."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.weighted_sums import Apply, Arithmetic, WeightedSum, convolution_scaling

_Convolution: TypeAlias = (
    nw.Convolution2dQueueDescriptor
    | nw.DepthwiseConvolution2dQueueDescriptor
    | nw.Convolution3dQueueDescriptor
    | nw.TransposeConvolution2dQueueDescriptor
)
_Windows: TypeAlias = Sequence[Any]  # Of `nw.Window`, with every size an int.

_BLOCK = 64_000  # Output elements.
_LEAST_LINE = 4096  # NumPy copies shorter lines into a buffer when it broadcasts.
_MOST_PATCH_ELEMENTS = 1 << 20
_LEAST_PIXELS = 192  # BLAS packs the weights for each product, which fewer rows would not repay.


@kernel(
    nw.Convolution2dQueueDescriptor,
    nw.DepthwiseConvolution2dQueueDescriptor,
    nw.Convolution3dQueueDescriptor,
    nw.TransposeConvolution2dQueueDescriptor,
)
def _convolution(op: _Convolution, layer: nw.Layer) -> nw.Kernel:
    infos = tuple(tensor.info for tensor in layer.inputs)
    x, weights, order = infos[0], infos[1], op.weight_order
    windows, groups = op.windows(infos), int(op.group_count(infos))
    is_transposed = isinstance(op, nw.TransposeConvolution2dQueueDescriptor)
    is_depthwise = weights.shape[order[-1]] == 1 and (groups > 1 or weights.shape[order[0]] == 1)
    method = _transposed if is_transposed else _depthwise if is_depthwise else _dense
    first = op.data_layout.channels_first

    def geometry(arithmetic: Arithmetic) -> Apply:
        arithmetic = arithmetic._replace(weights=arithmetic.weights.transpose(order))
        apply = method(arithmetic, x.static_shape[0], windows, groups)
        return (lambda x: np.moveaxis(apply(np.moveaxis(x, 1, -1)), -1, 1)) if first else apply

    return WeightedSum(
        layer=layer,
        geometry=geometry,
        channel_axis=order[0],
        scaling=convolution_scaling(layer),
        is_uniform=not is_transposed,
        row_axes=tuple(range(1, x.rank)),
        asymmetric=weights.is_per_axis or groups > 1 or not isinstance(op, nw.Convolution2dQueueDescriptor),
        per_channel=lambda values: values.reshape(-1, *(1,) * (len(windows) * first)),
    ).kernel()


def _dense(arithmetic: Arithmetic, batch: int, windows: _Windows, groups: int) -> Apply:
    """Copies each window into a row of a matrix, and multiplies that by the filters."""
    filters, *taps, depth = arithmetic.weights.shape
    dtype, counts = arithmetic.weights.dtype, [window.count for window in windows]
    matrices = arithmetic.weights.reshape(groups, filters // groups, -1).transpose(0, 2, 1)
    size = matrices.shape[1]
    pad, outer = _padder(windows, arithmetic.padding, dtype), _strides(windows, groups * depth, dtype)
    starts, steps = _window_strides(windows, outer[1:])
    view = (batch, *counts, groups, *taps, depth), (outer[0], *starts, depth * dtype.itemsize, *steps, dtype.itemsize)
    is_pointwise = all((w.taps, w.stride, w.before, w.after) == (1, 1, 0, 0) for w in windows)
    pixels = min(max(_BLOCK // filters, _LEAST_PIXELS), _MOST_PATCH_ELEMENTS // (size * groups))

    def patches(x: nw.Array) -> nw.Array:
        return x if is_pointwise else np.ndarray(view[0], dtype, pad(x), 0, view[1])

    def multiply(block: nw.Array) -> nw.Array:
        rows = np.ascontiguousarray(block, dtype)
        if groups == 1:
            return np.asarray(np.dot(rows.reshape(-1, size), matrices[0]))
        return np.transpose(rows.reshape(-1, groups, size).transpose(1, 0, 2) @ matrices, (1, 0, 2))

    return _in_blocks(arithmetic, (batch, *counts, filters), pixels, patches, multiply)


def _depthwise(arithmetic: Arithmetic, batch: int, windows: _Windows, groups: int) -> Apply:
    """Multiplies whole lines of the image, all channels at once, by each tap repeated along the line."""
    filters, *taps, _ = arithmetic.weights.shape
    dtype, counts, (*upper, last) = arithmetic.weights.dtype, [window.count for window in windows], windows
    line = last.count * filters
    weights = np.tile(arithmetic.weights.reshape(filters, -1).T, last.count).reshape(*taps, line)
    # With a stride, the pixels under one tap are gathered into a line of their own.
    columns = np.add.outer(range(0, last.span, last.dilation), range(0, last.count * last.stride, last.stride))
    is_gathered = last.stride > 1 and last.count > 1
    if is_gathered:
        outer, step = _strides(upper, columns.size * filters, dtype), line * dtype.itemsize
    else:
        *outer, step = _strides(windows, filters, dtype)
        step *= last.dilation if last.taps > 1 else 0
    starts, steps = _window_strides(upper, outer[1:])
    view = (batch, *counts[:-1], *taps, line), (outer[0], *starts, *steps, step, dtype.itemsize)
    pad = _padder(windows, arithmetic.padding, None if is_gathered else dtype)
    formula = "...{0}q,{0}q->...q".format("ijk"[: len(taps)])

    def patches(x: nw.Array) -> nw.Array:
        x = pad(x if filters == groups else x.repeat(filters // groups, axis=-1))
        x = x.take(columns, axis=-2).astype(dtype, copy=False) if is_gathered else x
        return np.ndarray(view[0], dtype, x, 0, view[1])

    shape = batch, *counts, filters
    return _in_blocks(arithmetic, shape, _BLOCK // filters, patches, lambda block: np.einsum(formula, block, weights))


def _transposed(arithmetic: Arithmetic, batch: int, windows: _Windows, groups: int) -> Apply:
    """Multiplies the whole input by each tap, and adds the product where that tap lands."""
    filters, height, width, depth = arithmetic.weights.shape
    dtype, (rows, columns) = arithmetic.weights.dtype, windows
    matrices = arithmetic.weights.reshape(groups, -1, height, width, depth).transpose(2, 3, 0, 4, 1).copy()
    multiply: Callable[[nw.Array, nw.Array], nw.Array] = np.multiply if depth == 1 else np.matmul

    def scattered(x: nw.Array) -> nw.Array:
        sums = np.zeros((batch, rows.extent, columns.extent, groups, filters // groups), dtype)
        pixels = np.ascontiguousarray(x, dtype).reshape(-1, groups, depth).transpose(1, 0, 2)
        for i, (source_rows, target_rows) in _landings(rows):
            for j, (source_columns, target_columns) in _landings(columns):
                products = multiply(pixels, matrices[i, j]).transpose(1, 0, 2).reshape(*x.shape[:3], groups, -1)
                sums[:, target_rows, target_columns] += products[:, source_rows, source_columns]
        return sums

    shape = batch, rows.extent, columns.extent, filters
    return _in_blocks(arithmetic, shape, _BLOCK // filters, scattered, lambda block: block)


def _landings(window: Any) -> list[tuple[int, tuple[slice, slice]]]:
    """For each tap that reaches the output: the inputs for which it does, and where they land."""
    result = []
    for tap in range(window.taps):
        origin, stride = tap * window.dilation - window.before, window.stride
        first, end = max(-(origin // stride), 0), min((window.extent - 1 - origin) // stride + 1, window.count)
        if first < end:
            target = slice(origin + first * stride, origin + (end - 1) * stride + 1, stride)
            result.append((tap, (slice(first, end), target)))
    return result


def _in_blocks(arithmetic: Arithmetic, shape: tuple[int, ...], pixels: int, patches: Apply, multiply: Apply) -> Apply:
    """Computes about `pixels` output pixels at a time: several images, or some rows of one."""
    (batch, height, *_, filters), row = shape, math.prod(shape[2:-1])
    # Rows are finished in bands that are long enough for NumPy to work on them in place.
    sizes = [size for size in range(1, min(height, _LEAST_LINE) + 1) if height % size == 0 and size * row <= 2 * pixels]
    band = next((size for size in sizes if size * row * filters > _LEAST_LINE), max(sizes, default=1))
    parts = max(round(height * row / max(pixels, 1)), 1)
    blocks: list[Any]
    if parts == 1:
        step = max(pixels // (height * row), 1)
        blocks = [slice(start, start + step) for start in range(0, batch, step)]
    else:
        step = math.ceil(height / band / parts) * band
        blocks = [(image, slice(start, start + step)) for image in range(batch) for start in range(0, height, step)]
    finish, lines = arithmetic.finisher(band * row), (-1, band * row * filters)

    def apply(x: nw.Array) -> nw.Array:
        source, out = patches(x), np.empty(shape, arithmetic.output_type)
        for block in blocks:
            finish(multiply(source[block]).reshape(lines), out[block].reshape(lines))
        return out

    return apply


def _padder(windows: _Windows, value: int, dtype: np.dtype[Any] | None) -> Callable[[nw.Array], nw.Array]:
    """Makes a contiguous, padded copy, in `dtype` or else in the input's type."""
    if not any(window.before or window.after for window in windows):
        return lambda x: np.ascontiguousarray(x, dtype)
    sizes = [window.before + window.extent + window.after for window in windows]
    inside = (slice(None), *(slice(window.before, window.before + window.extent) for window in windows))

    def pad(x: nw.Array) -> nw.Array:
        padded = np.empty((len(x), *sizes, x.shape[-1]), dtype or x.dtype)
        padded.fill(value)
        padded[inside] = x
        return padded

    return pad


def _strides(windows: _Windows, depth: int, dtype: np.dtype[Any]) -> list[int]:
    """The bytes between images and between indices of each spatial axis, once the input is padded."""
    strides = [depth * dtype.itemsize]
    for window in reversed(windows):
        strides.insert(0, strides[0] * (window.before + window.extent + window.after))
    return strides


def _window_strides(windows: _Windows, strides: Sequence[int]) -> tuple[list[int], list[int]]:
    """The bytes between windows and between taps, on each axis. A step that is never taken may be of any size."""
    starts = [stride * window.stride * (window.count > 1) for window, stride in zip(windows, strides)]
    return starts, [stride * window.dilation * (window.taps > 1) for window, stride in zip(windows, strides)]
