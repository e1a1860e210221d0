"""Pooling, one spatial axis after the other."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import rounding_divide
from nnworkloads_cpuref.quantization import activation_range, dequantize, quantize, working_type
from nnworkloads_cpuref.table import kernel

_MOST_SLICES = 6  # For more taps, one reduction is faster than an operation for each.


@kernel(nw.Pooling2dQueueDescriptor, nw.Pooling3dQueueDescriptor)
def _pooling(op: nw.Pooling2dQueueDescriptor | nw.Pooling3dQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    x, y = layer.inputs[0].info, layer.outputs[0].info
    if not y.size:
        return lambda _: np.empty(y.static_shape, y.dtype.numpy)
    windows: dict[int, Any] = dict(enumerate(op.windows((x,)), 2 if op.data_layout.channels_first else 1))
    inside, divisor = op.tap_counts(x), op.divisors(x)
    has_empty_windows, exact = not inside.all(), np.int32 if divisor.max() < 2**15 else np.int64
    pads = (divisor - inside) * x.zero_point  # It is the mean of the stored values that is rounded.

    def pooled(values: nw.Array, combine: np.ufunc, neutral: Any) -> nw.Array:
        for axis, window in windows.items():
            values = _along(values, axis, window, combine, neutral)
        return values

    def maximum(values: nw.Array, least: Any, zero: int) -> nw.Array:
        result = pooled(values, np.maximum, least)
        return np.where(inside, result, result.dtype.type(zero)) if has_empty_windows else result

    def mean(values: nw.Array) -> nw.Array:
        return np.asarray(pooled(values, np.add, 0) / divisor.astype(values.dtype))

    def stored_mean(values: nw.Array) -> nw.Array:
        return rounding_divide(pooled(values.astype(exact), np.add, 0) + pads, divisor)

    in_reals: Callable[[nw.Array], nw.Array] = {
        nw.PoolingAlgorithm.MAX: lambda values: maximum(values, -np.inf, 0),
        nw.PoolingAlgorithm.AVERAGE: mean,
        nw.PoolingAlgorithm.L2: lambda values: np.sqrt(mean(values * values)),
    }[op.pool_type]
    keeps_scale = x.dtype not in nw.FLOATS and (x.quantization == y.quantization or not op.rescale)
    low, high = activation_range(op.fused_activation, y)

    def run(values: nw.Array) -> nw.Array:
        if not keeps_scale or op.pool_type is nw.PoolingAlgorithm.L2:
            result = in_reals(dequantize(values, x))
            result = result.astype(working_type(x), copy=False) if x.dtype in nw.FLOATS else quantize(result, y)
        elif op.pool_type is nw.PoolingAlgorithm.MAX:
            result = maximum(values, x.dtype.range[0], x.zero_point)
        else:
            result = stored_mean(values)
        if op.fused_activation is not nw.FusedActivation.NONE:
            result = result.clip(result.dtype.type(low), result.dtype.type(high))
        return result.astype(y.dtype.numpy, copy=False)

    return run


def _along(values: nw.Array, axis: int, window: Any, combine: np.ufunc, neutral: Any) -> nw.Array:
    before, reach = (slice(None),) * axis, (window.count - 1) * window.stride + 1
    if window.dilation == 1:  # Taps that no window has on the input would only cost memory.
        early, late = max(window.before - reach + 1, 0), max(window.taps - window.before - window.extent, 0)
        if early + late < window.taps:
            window = window._replace(taps=window.taps - early - late, before=window.before - early)
    if window.before or reach + window.span - 1 > window.extent:
        shape = list(values.shape)
        shape[axis] = max(window.before + window.extent, reach + window.span - 1)
        padded = np.full(shape, neutral, values.dtype)
        padded[(*before, slice(window.before, window.before + window.extent))] = values
        values = padded
    if window.count == 1:
        return np.asarray(
            combine.reduce(values[(*before, slice(0, window.span, window.dilation))], axis, keepdims=True)
        )
    if window.taps <= _MOST_SLICES:
        offsets = range(0, window.span, window.dilation)
        return reduce(combine, (values[(*before, slice(at, at + reach, window.stride))] for at in offsets))
    spans = np.lib.stride_tricks.sliding_window_view(values, window.span, axis)
    taps = spans[(*before, slice(0, reach, window.stride))][..., :: window.dilation]
    return np.asarray(combine.reduce(taps, -1))
