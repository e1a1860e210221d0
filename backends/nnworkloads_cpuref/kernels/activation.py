"""Kernels of activation functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.error_function import erfc, gelu
from nnworkloads_cpuref.fixed_point import Multiplier, rounding_shift_right, truncating_divide, wide
from nnworkloads_cpuref.integer_functions import sigmoid_int16, tanh_int16
from nnworkloads_cpuref.quantization import Function, quantize, working_type
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.unary import absolute, from_real, from_steps, from_table, is_symmetric_int16, like_libm, ratio


def _clamp(x: nw.Array, low: Any, high: Any) -> nw.Array:
    result = np.asarray(np.maximum(x, low))
    return np.asarray(np.minimum(result, high, out=result))


def _over_one_plus_exp(numerator: Any, exponent: nw.Array, one: Any) -> nw.Array:
    """Takes over the exponent's memory."""
    exponent = np.asarray(exponent)
    np.exp(exponent, out=exponent)
    exponent += one
    return np.asarray(np.divide(numerator, exponent, out=exponent))


def _soft_relu(x: nw.Array) -> nw.Array:
    return np.asarray(np.maximum(x, x.dtype.type(0)) + np.log1p(np.exp(-np.abs(x))))


def _real_function(op: nw.ActivationQueueDescriptor, real: Callable[[float], Any]) -> Function:
    """The function with every constant in the type that it computes in."""
    with np.errstate(over="ignore"):
        a, b, zero, one, three, six = map(real, (op.a, op.b, 0, 1, 3, 6))
    linear, cubic = real(-math.sqrt(8 / math.pi)), real(-0.044715 * math.sqrt(8 / math.pi))
    functions: dict[str, Function] = {
        "sigmoid": lambda x: _over_one_plus_exp(one, -x, one),
        "tanh": np.tanh if a == b == 1 else lambda x: a * np.tanh(b * x),
        "linear": lambda x: a * x + b,
        "relu": lambda x: np.maximum(x, zero),
        "bounded_relu": lambda x: _clamp(x, b, a),
        "soft_relu": _soft_relu,
        "leaky_relu": (lambda x: np.maximum(x, a * x)) if 0 < a <= 1 else lambda x: np.where(x > 0, x, a * x),
        "sqrt": np.sqrt,
        "square": np.square,
        "elu": lambda x: np.maximum(x, zero) + a * np.expm1(np.minimum(x, zero)),
        "selu": lambda x: b * (np.maximum(x, zero) + a * np.expm1(np.minimum(x, zero))),
        "celu": lambda x: np.maximum(x, zero) + a * np.expm1(np.minimum(x, zero) / a),
        "hard_swish": lambda x: _clamp(x + three, zero, six) / six * x,
        "hard_sigmoid": lambda x: _clamp(a * x + b, zero, one),
        "gelu": gelu,
        "gelu_tanh": lambda x: _over_one_plus_exp(x, x * (linear + cubic * x * x), one),
        "soft_sign": lambda x: x / (one + np.abs(x)),
        "swish": lambda x: _over_one_plus_exp(x, -a * x, one),
        "mish": lambda x: x * np.tanh(_soft_relu(x)),
        "thresholded_relu": lambda x: np.where(x > a, x, zero),
    }
    return functions[op.function]


def _bounds(op: nw.ActivationQueueDescriptor) -> tuple[float, float]:
    return (0, math.inf) if op.function == "relu" else (op.b, op.a)


def _on_integers(op: nw.ActivationQueueDescriptor, dtype: nw.DataType) -> Function:
    if op.function == "square":
        return np.square
    least, greatest = dtype.range
    low, high = (dtype.numpy.type(int(min(max(bound, least), greatest))) for bound in _bounds(op))
    return lambda x: _clamp(x, low, high)


def _hard_swish(source: nw.TensorInfo, target: nw.TensorInfo) -> Function | None:
    """TFLite's kernel in 16-bit fixed point, for the scales that it takes."""
    fine = np.float32(source.scale) / np.float32(128)
    output, gate = Multiplier.of(fine / np.float32(target.scale)), Multiplier.of(fine / np.float32(3 / 32768))

    def times(x: nw.Array, multiplier: Multiplier) -> nw.Array:
        return np.asarray((x * np.minimum((multiplier.mantissa + 2**15) >> 16, 0x7FFF) + 2**14) >> 15)

    def up(x: nw.Array, bits: Any) -> nw.Array:
        return np.asarray(np.clip(x << np.clip(bits, 0, 31), -32768, 32767))

    def steps(x: nw.Array) -> nw.Array:
        opening = up(times(up(x << 7, gate.shift - 1), gate), np.minimum(gate.shift, 1))
        opening = (rounding_shift_right(opening, np.maximum(-gate.shift, 0)) + 2**15) >> 1
        return rounding_shift_right(truncating_divide(opening * times(x << 7, output), wide(2**15)), -output.shift)

    return from_steps(steps, source, target) if output.shift <= 0 else None


def _gelu_table(approximate: bool, x: nw.Array) -> nw.Array:
    """GELU in the order of TFLite's float32 operations, whose rounding reaches the entries of a 16-bit table."""
    if not approximate:
        return np.asarray(0.5 * x * erfc(x * np.float32(-math.sqrt(0.5))))
    inner = np.float32(math.sqrt(2 / math.pi)) * (x + np.float32(0.044715) * x * x * x)
    return np.asarray(0.5 * x * (1 + like_libm(np.tanh)(inner)))


def _as_tflite(op: nw.ActivationQueueDescriptor, source: nw.TensorInfo, target: nw.TensorInfo) -> Function | None:
    """The quantised kernel, where TFLite's is not just a table of the real function."""
    name = op.function
    if name in ("relu", "bounded_relu"):
        multiplier, (low, high) = ratio(source, target), wide(quantize(np.array(_bounds(op), np.float32), target))
        low, high = low - target.zero_point, high - target.zero_point
        return from_steps(lambda x: _clamp(multiplier.times(x), low, high), source, target)
    if name == "leaky_relu":
        positive, negative = ratio(source, target), ratio(source, target, float(np.float32(op.a)))
        return from_steps(lambda x: np.where(x >= 0, positive.times(x), negative.times(x)), source, target)
    if name == "hard_swish" and source.dtype.numpy.itemsize == 1:
        return _hard_swish(source, target)
    if name in ("gelu", "gelu_tanh"):
        return from_table(partial(_gelu_table, name == "gelu_tanh"), source, target)
    is_sigmoidal = name == "sigmoid" or (name == "tanh" and op.a == op.b == 1)
    if is_sigmoidal and is_symmetric_int16(source, target) and abs(math.log2(target.scale) + 15) < 1e-3:
        return from_steps(partial(tanh_int16 if name == "tanh" else sigmoid_int16, scale=source.scale), source, target)
    if name == "sigmoid":
        return from_real(lambda x: np.reciprocal(np.float32(1) + like_libm(np.exp)(-x)), source, target)
    return None


@kernel(nw.ActivationQueueDescriptor)
def _activation(op: nw.ActivationQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info, layer.outputs[0].info
    if op.function == "abs":
        return absolute(source, target)
    if source.dtype in nw.INTEGERS:
        return _on_integers(op, source.dtype)
    if source.dtype not in nw.QUANTIZED:
        return from_real(_real_function(op, working_type(source).type), source, target)
    with np.errstate(all="ignore"):
        return _as_tflite(op, source, target) or from_real(like_libm(_real_function(op, np.float64)), source, target)
