"""Kernels of Softmax and LogSoftmax."""

import math
from functools import cache

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.blocks import by_rows
from nnworkloads_cpuref.fixed_point import INT32_MAX, Multiplier, rounding_shift_right, wide
from nnworkloads_cpuref.integer_functions import (
    bit_length,
    exp_of_negative,
    interpolated,
    log_of_at_least_one,
    reciprocal,
)
from nnworkloads_cpuref.quantization import Function, in_float, saturate, working_type
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.unary import BYTES, is_symmetric_int16

Op = nw.SoftmaxQueueDescriptor | nw.LogSoftmaxQueueDescriptor


def _real(op: Op, source: nw.TensorInfo) -> Function:
    axis, beta, is_log = op.axis, working_type(source).type(op.beta), isinstance(op, nw.LogSoftmaxQueueDescriptor)
    peak = np.maximum if beta >= 0 else np.minimum

    def run(x: nw.Array) -> nw.Array:
        shifted = x - peak.reduce(x, axis, keepdims=True)
        if beta != 1:
            shifted *= beta
        if is_log:
            # The peak's own 1 stays out of the sum, where it would swallow the others when they are tiny.
            powers, is_peak = np.exp(shifted), shifted == 0
            powers -= is_peak
            ties = np.add.reduce(is_peak, axis, powers.dtype, keepdims=True) - 1
            shifted -= np.log1p(np.add.reduce(powers, axis, keepdims=True) + ties)
        else:
            np.exp(shifted, out=shifted)
            shifted /= np.add.reduce(shifted, axis, keepdims=True)
        return np.asarray(shifted)

    return run


def _below_peak(x: nw.Array) -> nw.Array:
    return np.asarray(np.subtract(np.maximum.reduce(x, -1, keepdims=True), x, dtype=np.intp))


def _tables(gain: float) -> tuple[nw.Array, nw.Array]:
    """For each distance below the peak, the exponent in Q5 and its exponential in Q0, which is 0 if out of range."""
    multiplier, distances = Multiplier.of(min(gain * 2**26, INT32_MAX)), np.arange(256)
    in_range = distances <= (31 << 26) >> int(multiplier.shift)
    exponents = np.where(in_range, multiplier.times(-distances), -(2**31))
    return exponents, np.where(in_range, exp_of_negative(exponents), 0)


def _softmax_8bit(gain: float, target: nw.TensorInfo) -> Function:
    powers = _tables(gain)[1]
    addends = rounding_shift_right(powers, 12)
    low, high = target.dtype.range
    fraction_bits = 31 - 8 * target.dtype.numpy.itemsize

    def run(x: nw.Array) -> nw.Array:
        distances = _below_peak(x)
        sums = np.add.reduce(addends.take(distances), -1, keepdims=True)
        inverse, exponent = reciprocal(sums.item() if sums.size == 1 else sums)
        bits = exponent - 19 + fraction_bits
        # Both roundings at once, as nothing is negative. The sum has 19 fraction bits.
        steps = (((powers.take(distances) * inverse + 2**30) >> 31) + (1 << (bits - 1))) >> bits
        return np.asarray(np.minimum(steps + low, high), target.dtype.numpy)

    return run


def _log_softmax_8bit(gain: float, target: nw.TensorInfo) -> Function:
    exponents, powers = _tables(gain)
    addends = rounding_shift_right(powers, 12)

    def run(x: nw.Array) -> nw.Array:
        distances = _below_peak(x)
        logarithm = log_of_at_least_one(np.add.reduce(addends.take(distances), -1, keepdims=True))
        return saturate(rounding_shift_right(exponents.take(distances) - logarithm, 22) + target.zero_point, target)

    return run


@cache
def _tables_16bit() -> tuple[nw.Array, nw.Array]:
    """exp on -10..0, from its top downwards, and 1 / (1 + x) on 0..1, each for all 65,536 inputs."""
    inputs, step = np.arange(-32768, 32768), np.float64(np.float32(2 / 65535))
    exp = interpolated(np.exp, np.float64(np.float32(10 / 65535)), 32767, step)
    inverse = interpolated(lambda x: 1 / (1 + x), np.float64(np.float32(1 / 65535)), -32768, step)
    return exp(inputs[::-1]), inverse(inputs)


def _softmax_16bit(gain: float) -> Function:
    multiplier, (powers, inverses) = Multiplier.of(gain / (10 / 65535)), _tables_16bit()

    def run(x: nw.Array) -> nw.Array:
        addends = powers.take(-multiplier.times(-_below_peak(x)), mode="clip")
        sums = wide(np.add.reduce(addends, -1, keepdims=True))
        bits = bit_length(sums)
        inverse = inverses.take(((((sums << 18) >> bits) + 1) >> 1) - 2**16, mode="clip")
        return np.asarray(np.minimum((addends * inverse + (1 << (bits - 2))) >> (bits - 1), 32767), np.int16)

    return run


def _has(target: nw.TensorInfo, scale: float, zero_point: int) -> bool:
    return target.zero_point == zero_point and math.isclose(target.scale, scale, rel_tol=1e-3)


def _as_tflite(op: Op, source: nw.TensorInfo, target: nw.TensorInfo) -> Function | None:
    """The integer kernel, if the quantisation is the one that it is written for."""
    gain, (low, high) = float(np.float32(op.beta)) * source.scale, target.dtype.range
    is_8bit = source.dtype in BYTES
    if gain * 2**26 <= 1:
        return None
    if isinstance(op, nw.LogSoftmaxQueueDescriptor):
        return _log_softmax_8bit(gain, target) if is_8bit and _has(target, 1 / 16, high) else None
    if is_8bit and _has(target, 1 / (high - low + 1), low):
        return _softmax_8bit(gain, target)
    if is_symmetric_int16(source, target) and _has(target, 2**-15, 0):
        return _softmax_16bit(float(np.float32(gain)))
    return None


@kernel(nw.SoftmaxQueueDescriptor, nw.LogSoftmaxQueueDescriptor)
def _softmax(op: Op, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info, layer.outputs[0].info
    in_integers = _as_tflite(op, source, target) if source.dtype in nw.QUANTIZED else None
    run = by_rows(in_integers, op.axis) if in_integers else in_float(_real(op, source), [source], target)
    return lambda x: run(x) if x.size else x.astype(target.dtype.numpy)
