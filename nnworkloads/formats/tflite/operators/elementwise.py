"""ABS and the other builtins of one operand."""

import math
from collections.abc import Callable

from nnworkloads.descriptors.elementwise import ElementwiseUnaryQueueDescriptor, UnaryOperation
from nnworkloads.formats.tflite.formulas import FLOAT32, SIGNED, SINGLE_AND_HALF, Term, write_builtin, write_formula
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.conversion import emit_on_stored_values
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer
from nnworkloads.shapes.dtypes import INTEGERS, DataType, types

# The builtins, which have their operations' names, and the types for which LiteRT's kernel means the same.
KERNELS = {
    "ABS": SIGNED | types("float32 int16 int32"),
    "NEG": SINGLE_AND_HALF | types("int8 int16 int32 int64"),
    "EXP": SIGNED | FLOAT32,
    "LOG": SIGNED | FLOAT32,
    "SQRT": SIGNED | FLOAT32,
    "RSQRT": SIGNED | FLOAT32,
    "SIN": SINGLE_AND_HALF,
    "COS": SINGLE_AND_HALF,
    "CEIL": FLOAT32,
    "FLOOR": SINGLE_AND_HALF,
    "ROUND": SINGLE_AND_HALF,
    "SIGN": types("float32 float64 int32"),
    "LOGICAL_NOT": types("bool"),
    **dict.fromkeys(("REAL", "IMAG", "COMPLEX_ABS"), types("complex64")),
}


def _cosh(x: Term) -> Term:
    return (x - math.log(2)).call("EXP") + (-math.log(2) - x).call("EXP")


def _other_side(x: Term) -> Term:
    return ((1 - x) * (x + 1)).call("SQRT")


def _area(x: Term, radicand: Callable[[Term], Term]) -> Term:
    """`log(x + sqrt(radicand(x)))`, which beyond 1e9 grows as the logarithm, with no square to overflow."""
    near = x.call("MINIMUM", 1e9)
    beyond = (x.call("LOG") - math.log(1e9)).call("MAXIMUM", 0)
    return (near + radicand(near).call("SQRT")).call("LOG") + beyond


def _erf(x: Term) -> Term:
    """GELU is the only builtin with the normal distribution in it: `gelu(t) / t` is its tail."""
    t = (abs(x) * -math.sqrt(2)).call("MAXIMUM", -10).call("MINIMUM", -1e-20)
    sign = (x * 2.0**100).call("RELU_N1_TO_1") + 0 / (abs(x) + 1)  # Few engines have SIGN. The quotient keeps a NaN.
    return (t.call("GELU", table="GeluOptions") / t).affine(-2, 1) * sign


_FORMULAS: dict[str, Callable[[Term], Term]] = {
    "reciprocal": lambda x: 1 / x,
    "tan": lambda x: x.call("SIN") / x.call("COS"),
    "asin": lambda x: x.call("ATAN2", _other_side(x)),
    "acos": lambda x: _other_side(x).call("ATAN2", x),
    "atan": lambda x: x.call("ATAN2", x.ones()),
    "sinh": lambda x: x.call("TANH") * _cosh(x),
    "cosh": _cosh,
    "asinh": lambda x: _area(abs(x), lambda t: t * t + 1) * x.call("SIGN"),
    "acosh": lambda x: _area(x, lambda t: (t - 1) * (t + 1)),
    "atanh": lambda x: ((x + 1) / (1 - x)).call("LOG") * 0.5,
    "erf": _erf,
    "is_nan": lambda x: x.test("NOT_EQUAL", x),
    "is_inf": lambda x: abs(x).test("EQUAL", math.inf),
}


@reads(*KERNELS)
def _read_unary(op: Operator) -> None:
    descriptor = ElementwiseUnaryQueueDescriptor(operation=UnaryOperation(op.builtin))
    if op.builtin == "NEG":
        emit_on_stored_values(op, descriptor, op[0])
    else:
        op.emit(descriptor, op[0])


@writes(ElementwiseUnaryQueueDescriptor)
def _write_unary(out: Lowering, op: ElementwiseUnaryQueueDescriptor, layer: Layer) -> None:
    (x,), (output,), name = layer.inputs, layer.outputs, op.operation
    if name in _FORMULAS:
        write_formula(out, [x], output, _FORMULAS[name])
    elif name == "bitwise_not":
        write_formula(out, [x], output, lambda x: -1 - x, types("int32 int64"))
    elif name == "abs" and x.info.dtype is DataType.INT64:
        write_formula(out, [x], output, lambda x: x.call("MAXIMUM", -x), types("int64"))
    elif name in ("ceil", "floor", "round") and x.info.dtype in INTEGERS:
        Term(out, x).into(output)
    else:
        write_builtin(out, name.upper(), [x], output, KERNELS[name.upper()])
