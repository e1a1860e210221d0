"""Quantised operators. Constant scales make a tensor's type quantised; the other forms are computed as written."""

import math

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.compose import (
    along,
    binary,
    cast,
    count_up,
    gather,
    matmul,
    plain,
    reshape,
    retyped,
    shared,
    storage,
    unary,
)
from nnworkloads.formats.onnx.operators.convolution import convolve
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.formats.onnx.tensors import data_type
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import ceil_div
from nnworkloads.shapes.dtypes import FLOATS, DataType, types
from nnworkloads.shapes.tensor import Quantization, TensorInfo

_BYTES = types("int8 uint8")
_STORED = _BYTES | types("int16 uint16 int32")
_SINGLE, _INT32, _EVEN = DataType.FLOAT32, DataType.INT32, d.Rounding.HALF_TO_EVEN


def _fixed(dtype: DataType, scale: Tensor, zero: Tensor | None, axis: int | None = None) -> Quantization | None:
    """The quantisation that these stand for, if they are constants that a tensor of this type can carry."""
    scales, zeros = scale.info.value, np.zeros(1, int) if zero is None else zero.info.value
    if (
        scales is None
        or zeros is None
        or scales.dtype != np.float32
        or not scales.size
        or zeros.size not in (1, scales.size)
    ):
        return None
    if zero is not None and storage(zero) is not dtype:
        return None
    if dtype not in _BYTES and (dtype not in (DataType.INT16, _INT32) or zeros.any()):
        return None
    if not 0 < scales.min() <= scales.max() < math.inf or (scales.size > 1 and (axis is None or scales.ndim > 1)):
        return None
    return Quantization(scales, zeros, axis if scales.size > 1 else None)


def spread(node: Node, x: Tensor, parameter: Tensor, axis: int, block: int) -> Tensor:
    """A scale or zero point as float32, shaped to broadcast to `x`."""
    shape = x.info.shape
    parameter = cast(node, plain(node, parameter), _SINGLE)
    if parameter.info.size == 1:
        return reshape(node, parameter, ())
    axis = node.need.axis(axis, len(shape))
    expected = (*shape[:axis], ceil_div(shape[axis], block), *shape[axis + 1 :]) if block > 0 else (shape[axis],)
    node.need.shape(parameter.info, expected)
    node.need.stop_if_failed()
    if block > 0:
        return gather(node, parameter, binary(node, "div", count_up(node, 0, shape[axis]), block), axis)
    return along(node, parameter, axis, len(shape))


def _axis_of(x: Tensor, axis: int, block: int) -> int | None:
    rank = len(x.info.shape)
    return axis % rank if -rank <= axis < rank and not block else None


def quantize(
    node: Node, x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DataType, axis: int = 1, block: int = 0
) -> Tensor:
    node.need.dtype(TensorInfo((), dtype), _STORED)
    if x.info.dtype is _SINGLE and (fixed := _fixed(dtype, scale, zero, _axis_of(x, axis, block))):
        return node.add(d.QuantizeQueueDescriptor(output_type=dtype, quantization=fixed, rounding=_EVEN), x)
    steps = binary(node, "div", cast(node, x, _SINGLE), spread(node, x, scale, axis, block))
    steps = unary(node, "round", cast(node, cast(node, steps, scale.info.dtype), _SINGLE))
    return cast(node, steps if zero is None else binary(node, "add", steps, spread(node, x, zero, axis, block)), dtype)


def dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block: int = 0) -> Tensor:
    dtype = storage(x)
    node.need.dtype(TensorInfo((), dtype), _STORED)
    node.need.dtype(scale.info, FLOATS)
    if zero is not None and storage(zero) is not dtype:
        message = "the zero point is {actual}, and must be {expected} like the input"
        node.need.abandon(Code.TYPE_MISMATCH, message, tensor=zero.info, expected=dtype, actual=zero.info.dtype)
    if fixed := _fixed(dtype, scale, zero, _axis_of(x, axis, block)):
        return node.add(shared(d.DequantizeQueueDescriptor), retyped(node, x, fixed))
    steps = cast(node, x, _SINGLE)
    steps = steps if zero is None else binary(node, "sub", steps, spread(node, x, zero, axis, block))
    return binary(node, "mul", steps, spread(node, x, scale, axis, block))


@reads("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    node.ignore("saturate")  # It concerns 8-bit floats.
    if (code := node.integer("precision", 0)) and data_type(code) is not scale.info.dtype:
        node.refuse("a precision other than the scale's")
    code = node.integer("output_dtype", 0)
    dtype = data_type(code) if code else DataType.UINT8 if zero is None else zero.info.dtype
    return quantize(node, x, scale, zero, dtype, node.integer("axis", 1), node.integer("block_size", 0))


@reads("DequantizeLinear", "com.microsoft.DequantizeLinear", keeps_scale=True)
def _dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    y = dequantize(node, x, scale, zero, node.integer("axis", 1), node.integer("block_size", 0))
    return cast(node, y, data_type(code) if (code := node.integer("output_dtype", 0)) else scale.info.dtype)


@reads("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    return node.add_layer(shared(d.DynamicQuantizeQueueDescriptor), [x])


def _centred(node: Node, x: Tensor, zero: Tensor | None, trailing: int = 0) -> Tensor:
    """Bytes as int32, less their zero point. A vector of those runs along the axis that has `trailing` after it."""
    node.need.dtype(plain(node, x).info, _BYTES)
    x = cast(node, x, _INT32)
    if zero is None or (zero.info.value is not None and not zero.info.value.any()):
        return x
    return binary(node, "sub", x, _per_index(node, cast(node, zero, _INT32), trailing))


def _per_index(node: Node, parameter: Tensor, trailing: int) -> Tensor:
    if parameter.info.size == 1:
        return reshape(node, parameter, ())
    return along(node, parameter, 0, trailing + 1) if len(parameter.info.shape) == 1 else parameter


@reads("MatMulInteger", keeps_scale=True)
def integer_product(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(node, _centred(node, a, a_zero, 1), _centred(node, b, b_zero))


@reads("ConvInteger", keeps_scale=True)
def _conv_integer(
    node: Node, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    if x_zero is not None:
        node.need.equal(x_zero.info.size, 1, Code.ELEMENT_COUNT, "it must be one number", tensor=x_zero.info)
    return convolve(node, _centred(node, x, x_zero), _centred(node, w, w_zero, len(w.info.shape) - 1), None)


def _requantized(node: Node, sums: Tensor, scales: tuple[Tensor, Tensor, Tensor], zero: Tensor) -> Tensor:
    first, second, result = (cast(node, scale, _SINGLE) for scale in scales)
    factor = binary(node, "div", binary(node, "mul", first, second), reshape(node, result, ()))
    steps = unary(node, "round", binary(node, "mul", cast(node, sums, _SINGLE), factor))
    return cast(node, binary(node, "add", steps, reshape(node, cast(node, zero, _SINGLE), ())), storage(zero))


@reads("QLinearMatMul", keeps_scale=True)
def _q_matmul(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    is_weights = b.info.value is not None and len(b.info.shape) == 2 <= len(a.info.shape)
    fixed = _fixed(storage(a), a_scale, a_zero), _fixed(storage(b), b_scale, b_zero, 1 if is_weights else None)
    if None in fixed or (result := _fixed(storage(zero), scale, zero)) is None:
        sums = integer_product(node, a, b, a_zero, b_zero)
        return _requantized(node, sums, (_per_index(node, a_scale, 1), _per_index(node, b_scale, 0), scale), zero)
    op = (
        d.FullyConnectedQueueDescriptor(keep_dims=True, rounding=_EVEN)
        if is_weights
        else d.BatchMatMulQueueDescriptor(rounding=_EVEN)
    )
    return node.add(
        op, retyped(node, a, fixed[0]), retyped(node, b, fixed[1]), output=TensorInfo(None, storage(zero), result)
    )


@reads("QLinearConv", keeps_scale=True)
def _q_conv(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    x_fixed = _fixed(storage(x), x_scale, x_zero)
    w_fixed = _fixed(storage(w), w_scale, w_zero, 0 if w.info.value is not None else None)
    if x_fixed is None or w_fixed is None or (result := _fixed(storage(zero), scale, zero)) is None:
        rank = len(w.info.shape)
        sums = convolve(node, _centred(node, x, x_zero), _centred(node, w, w_zero, rank - 1), bias)
        return _requantized(node, sums, (reshape(node, x_scale, ()), _per_index(node, w_scale, rank - 2), scale), zero)
    if bias is not None and bias.info.dtype is _INT32 and len(bias.info.shape) == 1:
        products = np.maximum(np.array(w_fixed.scales) * x_fixed.scale, np.finfo(np.float32).tiny)
        bias = retyped(node, bias, Quantization(products, 0, w_fixed.axis))
    return convolve(
        node, retyped(node, x, x_fixed), retyped(node, w, w_fixed), bias, TensorInfo(None, storage(zero), result)
    )
