"""Kernels that rescale elements by statistics."""

import math
from collections.abc import Sequence

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.blocks import by_rows
from nnworkloads_cpuref.fixed_point import Multiplier
from nnworkloads_cpuref.integer_functions import inverse_sqrt
from nnworkloads_cpuref.quantization import Function, in_float, saturate
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.unary import BYTES, centred

Axes = tuple[int, ...]


def _for_any_type(function: Function, layer: nw.Layer) -> nw.Kernel:
    return in_float(function, [tensor.info for tensor in layer.inputs], layer.outputs[0].info)


def _along(axis: int, rank: int, *vectors: nw.Array) -> list[nw.Array]:
    return [vector.reshape((len(vector),) + (1,) * (rank - 1 - axis)) for vector in vectors]


def _mean(x: nw.Array, axes: Axes) -> nw.Array:
    """NumPy sums pairwise only along the last axis, so other sums need more precision."""
    total = np.add.reduce(x, axes, None if x.ndim - 1 in axes else np.float64, keepdims=True)
    return np.asarray(total / total.dtype.type(math.prod([x.shape[axis] for axis in axes])), x.dtype)


def _standardized(x: nw.Array, axes: Axes, eps: float, *, centre: bool = True) -> nw.Array:
    deviation = x - _mean(x, axes) if centre else x.copy()
    deviation /= np.sqrt(_mean(np.square(deviation), axes) + eps)
    return deviation


def _scaled_and_shifted(x: nw.Array, parameters: Sequence[nw.Array]) -> nw.Array:
    """In place, by the scale and the bias that are given."""
    for function, parameter in zip((np.multiply, np.add), parameters):
        function(x, parameter, out=x)
    return x


@kernel(nw.BatchNormalizationQueueDescriptor)
def _batch(op: nw.BatchNormalizationQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    def run(x: nw.Array, *statistics: nw.Array) -> nw.Array:
        mean, variance, beta, gamma = _along(op.channel_axis(x.ndim), x.ndim, *(s.astype(x.dtype) for s in statistics))
        return _scaled_and_shifted(x - mean, (gamma / np.sqrt(variance + op.eps), beta))

    return _for_any_type(run, layer)


@kernel(nw.InstanceNormalizationQueueDescriptor)
def _instance(op: nw.InstanceNormalizationQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    def run(x: nw.Array, *parameters: nw.Array) -> nw.Array:
        result = _standardized(x, op.spatial_axes(x.ndim), op.eps)
        if (op.gamma, op.beta) != (1, 0):
            _scaled_and_shifted(result, [np.array(op.gamma, x.dtype), np.array(op.beta, x.dtype)])
        return _scaled_and_shifted(result, _along(op.channel_axis(x.ndim), x.ndim, *parameters))

    return _for_any_type(run, layer)


@kernel(nw.LayerNormalizationQueueDescriptor)
def _layer(op: nw.LayerNormalizationQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    axes = tuple(range(layer.inputs[0].info.rank))[op.axis :]

    def run(x: nw.Array, *parameters: nw.Array) -> nw.Array:
        return _scaled_and_shifted(_standardized(x, axes, op.eps, centre=not op.rms), parameters)

    return _for_any_type(run, layer)


@kernel(nw.L2NormalizationQueueDescriptor)
def _l2(op: nw.L2NormalizationQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info, layer.outputs[0].info
    axis = op.channel_axis(source.rank)

    def real(x: nw.Array) -> nw.Array:
        return np.asarray(x / np.sqrt(np.maximum(np.add.reduce(np.square(x), axis, keepdims=True), op.eps)))

    def as_tflite(x: nw.Array) -> nw.Array:
        steps = centred(x, source)
        root = inverse_sqrt(np.add.reduce(steps * steps, -1, keepdims=True))
        if target.dtype is nw.DataType.QASYMM_U8:
            return saturate(root.times(steps << 7) + 128, target)
        return saturate(Multiplier(root.mantissa, root.shift + 7).times(steps), target)

    # TFLite's integer kernel has a fixed output, and no eps: that only matters above the square of one step.
    fixed = nw.Quantization(1 / 128, 128 if target.dtype is nw.DataType.QASYMM_U8 else 0)
    if target.dtype in BYTES and target.quantization == fixed and op.eps <= source.scale**2:
        return by_rows(as_tflite, axis)
    return _for_any_type(real, layer)


def _window_sums(x: nw.Array, axes: Axes, reach: tuple[int, int]) -> nw.Array:
    """One shifted addition for each neighbour: differences of running sums would lose small values beside large."""
    for axis in axes:
        addends = np.moveaxis(x, axis, 0)
        x = x.copy()
        sums = np.moveaxis(x, axis, 0)
        for distance in range(1, min(max(reach) + 1, len(sums))):
            if distance <= reach[0]:
                sums[distance:] += addends[:-distance]
            sums[:-distance] += addends[distance:]
    return x


@kernel(nw.NormalizationQueueDescriptor)
def _local_response(op: nw.NormalizationQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    axes = op.window_axes(layer.inputs[0].info.rank)

    def brightness(x: nw.Array) -> nw.Array:
        return np.asarray(x * (op.k + op.alpha * _window_sums(x * x, axes, op.reach)) ** -op.beta)

    def contrast(x: nw.Array) -> nw.Array:
        exact = x.astype(np.float64)
        count, total, squares = (_window_sums(exact**power, axes, op.reach) for power in range(3))
        energy = np.maximum(squares - total * total / count, 0)
        return np.asarray((exact - total / count) * (op.k + op.alpha * energy) ** -op.beta, x.dtype)

    return _for_any_type(contrast if op.norm_method_type == "local_contrast" else brightness, layer)
