"""Arithmetic, comparison, logic and conversion."""

import functools
import math

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.formats.onnx.compose import activate, binary, cast, compare, logical, of_sizes, select, unary, widened
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.formats.onnx.sizes import numbers_of
from nnworkloads.formats.onnx.tensors import data_type
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import FLOATS, DataType

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round Sign Sin Sinh"
_UNARY = {name: name.lower() for name in f"{_SAME_NAME} Sqrt Tan".split()}
_UNARY |= {"Not": "logical_not", "IsNaN": "is_nan", "BitwiseNot": "bitwise_not"}
_BINARY = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}
_BINARY |= {"BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor"}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add", "Mean": "add"}


@reads(*_UNARY)
def _unary(node: Node, x: Tensor) -> Tensor:
    return unary(node, _UNARY[node.op_type], x)


@reads("Expm1")
def _expm1(node: Node, x: Tensor) -> Tensor:
    """As tanh(x/2) * (exp(x) + 1), in which nothing cancels."""
    node.need.dtype(x.info, FLOATS)
    y = widened(node, x)
    half = activate(node, "tanh", binary(node, "mul", y, 0.5))
    return cast(node, binary(node, "mul", half, binary(node, "add", unary(node, "exp", y), 1)), x.info.dtype)


@reads("Log1p")
def _log1p(node: Node, x: Tensor) -> Tensor:
    """Near zero as 2 * atanh(x / (2 + x)), since 1 + x would lose its digits."""
    node.need.dtype(x.info, FLOATS)
    y = widened(node, x)
    near = binary(node, "mul", unary(node, "atanh", binary(node, "div", y, binary(node, "add", y, 2))), 2)
    far = unary(node, "log", binary(node, "add", y, 1))
    return cast(node, select(node, compare(node, "less", unary(node, "abs", y), 0.5), near, far), x.info.dtype)


@reads(*_BINARY)
def _binary(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return binary(node, _BINARY[node.op_type], a, b)


@reads(*_VARIADIC)
def _variadic(node: Node, first: Tensor, *others: Tensor) -> Tensor:
    result = functools.reduce(functools.partial(binary, node, _VARIADIC[node.op_type]), others, first)
    return binary(node, "div", result, 1 + len(others)) if node.op_type == "Mean" else result


@reads("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def _comparison(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return compare(node, node.op_type, a, b)


@reads("And", "Or", "Xor")
def _logical(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return logical(node, node.op_type, a, b)


@reads("Where")
def _where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return select(node, condition, a, b)


@reads("Mod")
def _mod(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return binary(node, "truncate_mod" if node.flag("fmod") else "floor_mod", a, b)


@reads("BitShift")
def _bit_shift(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if (direction := node.word("direction")) not in ("LEFT", "RIGHT"):
        node.refuse(f"direction={direction!r}")
    return binary(node, f"{direction}_shift", a, b)


@reads("Pow")
def _pow(node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    dtype = x.info.dtype
    if dtype not in FLOATS and exponent.info.dtype in FLOATS:
        x = cast(node, x, DataType.FLOAT64)
    elif exponent.info.dtype is not dtype:
        x = widened(node, x)
    return cast(node, binary(node, "power", x, cast(node, exponent, x.info.dtype)), dtype)


@reads("IsInf")
def _is_inf(node: Node, x: Tensor) -> Tensor:
    negative, positive = node.flag("detect_negative", True), node.flag("detect_positive", True)
    if negative and positive:
        return unary(node, "is_inf", x)
    node.need.dtype(x.info, FLOATS)
    return compare(node, "equal", x, -math.inf if negative else math.inf if positive else math.nan)


def _converted(node: Node, x: Tensor, dtype: DataType) -> Tensor:
    node.ignore("saturate", "round_mode")  # They concern 8-bit floats.
    if x.info.dtype in FLOATS and dtype in (DataType.INT32, DataType.INT64):
        elements = numbers_of(node.scope.draft, x, truncated=True)
        if elements is not None:
            return of_sizes(node, elements.ravel().tolist(), elements.shape, dtype)
    value = x.info.value
    if value is not None and value.size <= 64 and dtype in FLOATS:  # So that it can still become a parameter.
        with np.errstate(all="ignore"):
            return node.constant(value.astype(dtype.numpy))
    return cast(node, x, dtype)


@reads("Cast", since=6)
def _cast(node: Node, x: Tensor) -> Tensor:
    return _converted(node, x, data_type(node.integer("to")))


@reads("CastLike")
def _cast_like(node: Node, x: Tensor, like: Tensor) -> Tensor:
    return _converted(node, x, like.info.dtype)


@reads("BitCast")
def _bit_cast(node: Node, x: Tensor) -> Tensor:
    dtype = data_type(node.integer("to"))
    if dtype.numpy.itemsize != x.info.dtype.numpy.itemsize or dtype is DataType.BOOL:
        node.refuse(f"reading {x.info.dtype} as {dtype}")
    x = cast(node, x, DataType.UINT8) if x.info.dtype is DataType.BOOL else x
    return node.add(d.BitcastQueueDescriptor(output_type=dtype), x)
