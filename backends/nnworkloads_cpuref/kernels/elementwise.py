"""Kernels of one element at a time: unary functions, comparisons, selection and logic."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.error_function import erf
from nnworkloads_cpuref.fixed_point import Multiplier
from nnworkloads_cpuref.integer_functions import inverse_sqrt
from nnworkloads_cpuref.quantization import Function, dequantize, quantize, tabulated
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.unary import BYTES, absolute, centred, from_real, from_steps, from_table, like_libm

_UNARY: dict[str, Function] = {
    "exp": np.exp,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "neg": np.negative,
    "log": np.log,
    "sin": np.sin,
    "ceil": np.ceil,
    "floor": np.floor,
    "round": np.rint,
    "sign": np.sign,
    "reciprocal": np.reciprocal,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": erf,
    "logical_not": np.logical_not,
    "bitwise_not": np.invert,
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "real": np.real,
    "imag": np.imag,
    "complex_abs": np.abs,
}
_OF_TWO: dict[str, Function] = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "greater": np.greater,
    "greater_or_equal": np.greater_equal,
    "less": np.less,
    "less_or_equal": np.less_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
}


@kernel(nw.ElementwiseUnaryQueueDescriptor)
def _unary(op: nw.ElementwiseUnaryQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target, name = layer.inputs[0].info, layer.outputs[0].info, op.operation
    if name == "abs":
        return absolute(source, target)
    if source.dtype in nw.QUANTIZED and name in ("exp", "log", "sqrt", "rsqrt"):
        return _quantized_transcendental(name, source, target)
    if source.dtype in nw.INTEGERS and name in ("ceil", "floor", "round"):
        return lambda x: x
    if target.dtype in nw.QUANTIZED or (target.dtype in nw.FLOATS and source.dtype is target.dtype):
        return from_real(_UNARY[name], source, target)
    return _UNARY[name]


def _quantized_transcendental(name: str, source: nw.TensorInfo, target: nw.TensorInfo) -> Function:
    """As in TFLite, at zero and below the logarithm is the least output, and the inverse root the greatest."""
    with np.errstate(over="ignore"):
        low, high = dequantize(np.array(target.dtype.range, target.dtype.numpy), target)
    if name == "exp":
        return from_table(like_libm(np.exp), source, target)
    if name == "sqrt":  # TFLite truncates this one.
        return tabulated(lambda x: quantize(np.sqrt(dequantize(x, source)), target, np.trunc), source)
    if name == "log":
        return from_table(lambda x: np.where(x > 0, like_libm(np.log)(x), low), source, target)
    if source.dtype.numpy.itemsize > 1:
        return from_table(lambda x: np.where(x > 0, _UNARY["rsqrt"](x), high), source, target)
    rescale = Multiplier.of(1 / (np.sqrt(source.scale) * target.scale) / 2**20)

    def steps(x: nw.Array) -> nw.Array:
        root = inverse_sqrt(x)
        return np.where(x > 0, rescale.times(Multiplier(root.mantissa, root.shift + 20).times(1)), 255)

    return from_steps(steps, source, target)


def _comparable(info: nw.TensorInfo, largest_scale: float) -> Function:
    """An operand in the fixed point in which LiteRT compares it."""
    if info.dtype in BYTES and largest_scale >= 1:
        return lambda x: dequantize(x, info)
    unit, places = (1, 8) if info.dtype in BYTES else (2 * largest_scale, 14)
    multiplier = Multiplier.of(info.scale / unit)
    return tabulated(lambda x: multiplier.times(centred(x, info) << places).astype(np.int32), info)


@kernel(nw.ComparisonQueueDescriptor, nw.LogicalBinaryQueueDescriptor)
def _predicate(op: nw.ComparisonQueueDescriptor | nw.LogicalBinaryQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    function, infos = _OF_TWO[op.operation], [tensor.info for tensor in layer.inputs]
    if infos[0].dtype not in nw.QUANTIZED:
        return function
    left, right = (_comparable(info, max(other.scale for other in infos)) for info in infos)
    return lambda a, b: function(left(a), right(b))


@kernel(nw.SelectQueueDescriptor)
def _select(op: nw.SelectQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return np.where
