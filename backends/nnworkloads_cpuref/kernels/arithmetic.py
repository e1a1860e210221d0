"""Kernels of arithmetic on two tensors."""

from collections.abc import Callable

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.blocks import by_elements
from nnworkloads_cpuref.fixed_point import Multiplier, truncating_divide
from nnworkloads_cpuref.integer_functions import bit_length, reciprocal
from nnworkloads_cpuref.quantization import Function, activation_range, in_float, saturate, tabulated
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.unary import centred, ratio

Info = nw.TensorInfo

_WORTH_A_TABLE = 1024  # With fewer elements, the 65,536 entries take long to pay for themselves.


def _floor_divide(a: nw.Array, b: nw.Array) -> nw.Array:
    """In float32, a quotient just under a whole number would round up to it."""
    return np.asarray(np.floor(np.divide(a, b, dtype=np.float64)), a.dtype)


def _power(a: nw.Array, b: nw.Array) -> nw.Array:
    return np.asarray(a * a if b.size == 1 and b.ndim <= a.ndim and b.item() == 2 else np.power(a, b))


def _integer_power(a: nw.Array, b: nw.Array) -> nw.Array:
    if b.min(initial=0) < 0:
        raise nw.InvalidArgumentError(f"an integer cannot be raised to the power {b.min()}")
    return np.asarray(np.power(a, b))


_ON_REALS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "sq_diff": lambda a, b: np.square(a - b),
    "power": _power,
    "floor_div": _floor_divide,
    "floor_mod": np.mod,
    "truncate_mod": np.fmod,
    "atan2": np.arctan2,
}
_ON_INTEGERS: dict[str, Function] = {
    **_ON_REALS,
    "div": truncating_divide,
    "power": _integer_power,
    "floor_div": np.floor_divide,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "left_shift": np.left_shift,
    "right_shift": np.right_shift,
    "clamped_right_shift": lambda a, b: np.right_shift(a, np.clip(b, 0, 8 * a.itemsize - 1).astype(a.dtype)),
}


def _on_a_common_scale(name: str, a: Info, b: Info, result: Info) -> Function:
    """Both operands gain low bits, and are brought to twice the greater scale."""
    degree = 2 if name == "sq_diff" else 1
    bits = 15 if a.dtype.numpy.itemsize == 2 else 20 if degree == 1 else 7
    common = 2 * max(a.scale, b.scale)
    back = Multiplier.of((common / 2**bits) ** degree / result.scale)

    def rescaled(info: Info) -> Function:
        multiplier = Multiplier.of(info.scale / common)
        return tabulated(lambda x: multiplier.times(centred(x, info) << bits), info)

    left, right = rescaled(a), rescaled(b)
    return lambda x, y: back.times(_ON_REALS[name](left(x), right(y)))


def _product(name: str, a: Info, b: Info, result: Info) -> Function:
    multiplier = ratio(a, result, b.scale)
    return lambda x, y: multiplier.times(centred(x, a) * centred(y, b))


def _quotient(name: str, a: Info, b: Info, result: Info) -> Function:
    """TFLite shifts by more than 31 bits, and gets any result, where the quotient is near zero. This does not."""
    back = Multiplier.of(a.scale / (b.scale * result.scale))
    lengths = bit_length(np.arange(256**a.dtype.numpy.itemsize))
    inverse = tabulated(lambda y: reciprocal(np.maximum(np.abs(centred(y, b)), 1))[0], b)

    def steps(x: nw.Array, stored: nw.Array) -> nw.Array:
        x, y = centred(x, a), centred(stored, b)
        if not y.all():  # An infinite quotient saturates.
            return np.where(y == 0, np.sign(x) << 20, steps(x + a.zero_point, np.where(y == 0, stored ^ 1, stored)))
        x = x * np.sign(y)
        room = 31 - lengths.take(x ^ (x >> 63))
        quotient = ((x << room) * inverse(stored) + 2**30) >> 31
        return Multiplier(back.mantissa, back.shift + 1 - lengths.take(np.abs(y)) - room).times(quotient)

    return steps


# TFLite's integer kernels, from stored values to the distance from the result's zero point.
_IN_FIXED_POINT: dict[str, Callable[[str, Info, Info, Info], Function]] = {
    "add": _on_a_common_scale,
    "sub": _on_a_common_scale,
    "sq_diff": _on_a_common_scale,
    "mul": _product,
    "div": _quotient,
}


def _stored(steps: Function, result: Info) -> Function:
    return lambda x, y: saturate(steps(x, y) + result.zero_point, result)


def _tabulated(function: Function, result: Info) -> Function:
    """A quantised function made quick: at 8 bits it is one look-up."""
    if result.is_static and result.nbytes < _WORTH_A_TABLE:
        return function
    function = by_elements(function, result.dtype.numpy)
    if result.dtype.numpy.itemsize > 1:
        return function
    values = np.arange(256, dtype=np.uint8).view(result.dtype.numpy)
    with np.errstate(all="ignore"):
        table = function(values[:, None], values).ravel()

    def look_up(x: nw.Array, y: nw.Array) -> nw.Array:
        rows = np.multiply(x.view(np.uint8), 256, dtype=np.uint16)
        return np.asarray(table.take(np.add(rows, y.view(np.uint8), dtype=np.uint16), mode="wrap"))

    return look_up


def _activated(function: Function, activation: nw.FusedActivation, result: Info) -> Function:
    if activation is nw.FusedActivation.NONE:
        return function
    low, high = np.array(activation_range(activation, result), result.dtype.numpy)
    if activation is nw.FusedActivation.RELU:
        return lambda x, y: np.maximum(function(x, y), low)
    return lambda x, y: np.minimum(np.maximum(function(x, y), low), high)


def _refusing_zero(divide: Function) -> Function:
    def checked(x: nw.Array, y: nw.Array) -> nw.Array:
        if not y.all():
            raise nw.InvalidArgumentError("an integer is divided by zero")
        return divide(x, y)

    return checked


@kernel(nw.ElementwiseBinaryQueueDescriptor)
def _binary(op: nw.ElementwiseBinaryQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    a, b, result = (tensor.info for tensor in (*layer.inputs, *layer.outputs))
    name, quantized = op.operation, result.dtype in nw.QUANTIZED
    if result.dtype in nw.INTEGERS:
        function = _refusing_zero(_ON_INTEGERS[name]) if name.divides else _ON_INTEGERS[name]
    elif result.dtype is nw.DataType.COMPLEX64:
        function = _ON_REALS[name]
    elif quantized and name in _IN_FIXED_POINT and (name != "sq_diff" or result.dtype.numpy.itemsize == 1):
        function = _stored(_IN_FIXED_POINT[name](name, a, b, result), result)
    elif quantized and name in ("maximum", "minimum") and a.quantization == b.quantization == result.quantization:
        function, quantized = _ON_REALS[name], False
    else:
        function = in_float(_ON_REALS[name], [a, b], result)
    function = _activated(function, op.fused_activation, result)
    return _tabulated(function, result) if quantized else function


def _leak(x: nw.Array, alpha: nw.Array) -> nw.Array:
    return np.asarray(np.maximum(x, x.dtype.type(0)) + np.minimum(x, x.dtype.type(0)) * alpha)


@kernel(nw.PreluQueueDescriptor)
def _prelu(op: nw.PreluQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, slope, result = (tensor.info for tensor in (*layer.inputs, *layer.outputs))
    if result.dtype not in nw.QUANTIZED:
        return _leak if result.dtype in nw.INTEGERS else in_float(_leak, [source, slope], result)
    positive, negative = ratio(source, result), ratio(source, result, slope.scale)

    def steps(x: nw.Array, alpha: nw.Array) -> nw.Array:
        x, alpha = centred(x, source), centred(alpha, slope)
        return positive.times(np.maximum(x, 0)) + negative.times(np.minimum(x, 0) * alpha)

    return _tabulated(_stored(steps, result), result)
