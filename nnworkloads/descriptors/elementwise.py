"""Operators that compute each element from the same element of their inputs, which broadcast as in NumPy."""

from collections.abc import Mapping
from enum import auto
from typing import ClassVar

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code, Severity
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_FLOATS, ARMNN_NUMBERS, ARMNN_REALS, REALS, in_armnn
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Shape
from nnworkloads.shapes.dtypes import FLOATS, INTEGERS, NUMBERS, QUANTIZED, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

_BOOL, _COMPLEX = types("bool"), types("complex64")
_COMPARABLE = NUMBERS | _BOOL


class BinaryOperation(Choice):
    ADD = auto()
    DIV = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    MUL = auto()
    SUB = auto()
    SQ_DIFF = auto()
    POWER = auto()
    FLOOR_DIV = auto()
    FLOOR_MOD = auto()
    TRUNCATE_MOD = auto()
    ATAN2 = auto()
    BITWISE_AND = auto()
    BITWISE_OR = auto()
    BITWISE_XOR = auto()
    LEFT_SHIFT = auto()
    RIGHT_SHIFT = auto()
    CLAMPED_RIGHT_SHIFT = auto()

    @property
    def types(self) -> frozenset[DataType]:
        """The types that it takes."""
        return _BINARY_TYPES[self]

    @property
    def divides(self) -> bool:
        return self in ("div", "floor_div", "floor_mod", "truncate_mod")


class UnaryOperation(Choice):
    ABS = auto()
    EXP = auto()
    SQRT = auto()
    RSQRT = auto()
    NEG = auto()
    LOGICAL_NOT = auto()
    LOG = auto()
    SIN = auto()
    CEIL = auto()
    FLOOR = auto()
    ROUND = auto()
    SIGN = auto()
    RECIPROCAL = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    IS_NAN = auto()
    IS_INF = auto()
    BITWISE_NOT = auto()
    REAL = auto()
    IMAG = auto()
    COMPLEX_ABS = auto()

    @property
    def types(self) -> frozenset[DataType]:
        """The types that it takes."""
        return _UNARY_TYPES.get(self, REALS)


class ComparisonOperation(Choice):
    EQUAL = auto()
    GREATER = auto()
    GREATER_OR_EQUAL = auto()
    LESS = auto()
    LESS_OR_EQUAL = auto()
    NOT_EQUAL = auto()


class LogicalBinaryOperation(Choice):
    LOGICAL_AND = auto()
    LOGICAL_OR = auto()
    LOGICAL_XOR = auto()


_BINARY_TYPES: Mapping[str, frozenset[DataType]] = {
    **dict.fromkeys(("add", "sub", "mul", "div"), NUMBERS | _COMPLEX),
    **dict.fromkeys(("maximum", "minimum", "sq_diff", "power", "floor_div", "floor_mod", "truncate_mod"), NUMBERS),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), INTEGERS),
    **dict.fromkeys(("left_shift", "right_shift", "clamped_right_shift"), INTEGERS),
    "atan2": REALS,
}
_UNARY_TYPES: Mapping[str, frozenset[DataType]] = {
    **dict.fromkeys(("abs", "neg", "sign", "ceil", "floor", "round"), NUMBERS),
    **dict.fromkeys(("is_nan", "is_inf"), FLOATS),
    **dict.fromkeys(("real", "imag", "complex_abs"), _COMPLEX),
    "logical_not": _BOOL,
    "bitwise_not": INTEGERS,
}
_ARMNN_BINARY = {"add", "div", "maximum", "minimum", "mul", "sub", "sq_diff", "power", "floor_div"}
_ARMNN_UNARY = {"abs", "exp", "sqrt", "rsqrt", "neg", "logical_not", "log", "sin", "ceil", "floor"}
_ARMNN_FLOOR_TYPES = ARMNN_FLOATS | {DataType.QSYMM_S16}


def _operands(need: Requirements, allowed: frozenset[DataType], a: TensorInfo, b: TensorInfo) -> Shape:
    need.dtype(a, allowed)
    need.same_type(a, b)
    need.per_tensor(a, b)
    return need.broadcast(a.shape, b.shape)


def _explicit_broadcast(need: Requirements, a: TensorInfo, b: TensorInfo) -> None:
    """Where Arm NN checks a broadcast, it only stretches axes that both operands have."""
    if len(a.shape) != len(b.shape) or not a.shape:
        low, rank = min(a, b, key=lambda tensor: len(tensor.shape)), max(len(a.shape), len(b.shape), 1)
        message = "the rank is {actual}, and Arm NN needs both operands to have rank {expected}"
        hint = "reshape it with leading axes of size 1"
        need.limit(False, Code.RANK, message, tensor=low, expected=rank, actual=len(low.shape), hint=hint)
    elif a.shape != b.shape and (0 in a.shape or 0 in b.shape):
        need.limit(False, Code.EMPTY, "Arm NN does not broadcast empty tensors")


@descriptor
class ElementwiseBinaryQueueDescriptor(QueueDescriptor):
    """Arithmetic on two tensors of one type. Quantised operands and the result may each have their own scale.

    Plain integers wrap around. On them, `div` and `truncate_mod` round the quotient towards zero, and `floor_div` and
    `floor_mod` round it down; a zero divisor or a negative exponent is an error. A shift by a negative count, or by the
    type's width or more, shifts every bit out, but `clamped_right_shift` first holds the count to 0..width - 1.
    """

    operation: BinaryOperation = BinaryOperation.ADD
    fused_activation: FusedActivation = FusedActivation.NONE

    limits = Limits(types=ARMNN_NUMBERS)

    def rule(self, need: Requirements, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        in_armnn(need, self.operation in _ARMNN_BINARY, "operation", self.operation)
        if self.fused_activation is not FusedActivation.NONE:
            need.that(a.dtype not in _COMPLEX, Code.PARAMETER, "complex numbers have no order, so no fused activation")
        if b.value is not None and b.dtype in INTEGERS:
            if self.operation.divides:
                need.that(bool(b.value.all()), Code.PARAMETER, "an integer is divided by zero", tensor=b)
            elif self.operation is BinaryOperation.POWER:
                message, least = "an integer cannot be raised to the power {actual}", int(b.value.min(initial=0))
                need.that(least >= 0, Code.PARAMETER, message, tensor=b, actual=least)
        return need.output(_operands(need, self.operation.types, a, b), a)


@descriptor
class _BinaryForm(QueueDescriptor):
    operation: ClassVar[BinaryOperation]
    fused_activation: FusedActivation = FusedActivation.NONE

    limits = Limits(types=ARMNN_NUMBERS)

    def general(self) -> ElementwiseBinaryQueueDescriptor:
        return ElementwiseBinaryQueueDescriptor(operation=self.operation, fused_activation=self.fused_activation)

    def rule(self, need: Requirements, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        _explicit_broadcast(need, a, b)
        return self.general().rule(need, a, b)


class AdditionQueueDescriptor(_BinaryForm):
    """ElementwiseBinary with the operation `add`."""

    operation = BinaryOperation.ADD


class SubtractionQueueDescriptor(_BinaryForm):
    """ElementwiseBinary with the operation `sub`."""

    operation = BinaryOperation.SUB


class MultiplicationQueueDescriptor(_BinaryForm):
    """ElementwiseBinary with the operation `mul`."""

    operation = BinaryOperation.MUL


class DivisionQueueDescriptor(_BinaryForm):
    """ElementwiseBinary with the operation `div`."""

    operation = BinaryOperation.DIV


class MaximumQueueDescriptor(_BinaryForm):
    """ElementwiseBinary with the operation `maximum`."""

    operation = BinaryOperation.MAXIMUM


class MinimumQueueDescriptor(_BinaryForm):
    """ElementwiseBinary with the operation `minimum`."""

    operation = BinaryOperation.MINIMUM


class FloorDivQueueDescriptor(_BinaryForm):
    """ElementwiseBinary with the operation `floor_div`."""

    operation = BinaryOperation.FLOOR_DIV


@descriptor
class ElementwiseUnaryQueueDescriptor(QueueDescriptor):
    """A function of each element. `round` sends ties to the even neighbour.

    `is_nan` and `is_inf` give bool, and `real`, `imag` and `complex_abs` give float32. The others keep the type.
    """

    operation: UnaryOperation = UnaryOperation.ABS

    limits = Limits(types=ARMNN_NUMBERS | _BOOL)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, self.operation.types)
        need.per_tensor(x)
        in_armnn(need, self.operation in _ARMNN_UNARY, "operation", self.operation)
        if self.operation in ("is_nan", "is_inf"):
            return TensorInfo(x.shape, DataType.BOOL)
        if self.operation.types is _COMPLEX:
            return TensorInfo(x.shape, DataType.FLOAT32)
        result = need.output(x.shape, x)
        if self.operation is UnaryOperation.FLOOR and x.dtype in ARMNN_NUMBERS:
            need.dtype(x, _ARMNN_FLOOR_TYPES, severity=Severity.LIMIT)
            message = "Arm NN needs the output to have the input's {expected}, not {actual}"
            expected, actual = x.quantization, result.quantization
            need.limit(expected == actual, Code.QUANTIZATION_MISMATCH, message, expected=expected, actual=actual)
        return result


class _UnaryForm(QueueDescriptor):
    operation: ClassVar[UnaryOperation]

    limits = Limits(types=ARMNN_NUMBERS)

    def general(self) -> ElementwiseUnaryQueueDescriptor:
        return ElementwiseUnaryQueueDescriptor(operation=self.operation)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        return self.general().rule(need, x)


class AbsQueueDescriptor(_UnaryForm):
    """ElementwiseUnary with the operation `abs`."""

    operation = UnaryOperation.ABS


class RsqrtQueueDescriptor(_UnaryForm):
    """ElementwiseUnary with the operation `rsqrt`."""

    operation = UnaryOperation.RSQRT


class FloorQueueDescriptor(_UnaryForm):
    """ElementwiseUnary with the operation `floor`."""

    operation = UnaryOperation.FLOOR


@descriptor
class ComparisonQueueDescriptor(QueueDescriptor):
    """Compares two tensors of one type, and gives bool.

    Quantised operands are compared by their real values, in the fixed point of LiteRT 2.5: 8-bit ones with scales under
    1 to the nearest 1/256, and 16-bit ones to 1/8192 of the coarser step.
    """

    operation: ComparisonOperation = ComparisonOperation.EQUAL

    limits = Limits()

    def rule(self, need: Requirements, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        _explicit_broadcast(need, a, b)
        return TensorInfo(_operands(need, _COMPARABLE, a, b), DataType.BOOL)


class _ComparisonForm(QueueDescriptor):
    operation: ClassVar[ComparisonOperation]

    limits = Limits()

    def general(self) -> ComparisonQueueDescriptor:
        return ComparisonQueueDescriptor(operation=self.operation)

    def rule(self, need: Requirements, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        return self.general().rule(need, a, b)


class EqualQueueDescriptor(_ComparisonForm):
    """Comparison with the operation `equal`."""

    operation = ComparisonOperation.EQUAL


class GreaterQueueDescriptor(_ComparisonForm):
    """Comparison with the operation `greater`."""

    operation = ComparisonOperation.GREATER


@descriptor
class LogicalBinaryQueueDescriptor(QueueDescriptor):
    """Combines two tensors of bool."""

    operation: LogicalBinaryOperation = LogicalBinaryOperation.LOGICAL_AND

    limits = Limits()

    def rule(self, need: Requirements, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        in_armnn(need, self.operation is not LogicalBinaryOperation.LOGICAL_XOR, "operation", self.operation)
        _explicit_broadcast(need, a, b)
        return TensorInfo(_operands(need, _BOOL, a, b), DataType.BOOL)


@descriptor
class SelectQueueDescriptor(QueueDescriptor):
    """Takes `a` where the condition holds, and `b` elsewhere. All three broadcast. Stored values are not rescaled."""

    def rule(self, need: Requirements, condition: TensorInfo, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        need.dtype(condition, _BOOL)
        need.same_type(a, b)
        need.per_tensor(a, b)
        if a.dtype in QUANTIZED and a.dtype is b.dtype:
            message = "it has {actual}, but its values will be read with {expected}"
            details = {"tensor": b, "expected": a.quantization, "actual": b.quantization}
            need.warn(a.quantization == b.quantization, Code.QUANTIZATION_MISMATCH, message, **details)
        return a.with_shape(need.broadcast(condition.shape, a.shape, b.shape))


@descriptor
class PreluQueueDescriptor(QueueDescriptor):
    """`x` where it is not negative, and `alpha * x` elsewhere. A quantised 16-bit `x` may have an 8-bit `alpha`."""

    limits = Limits(types=ARMNN_REALS)

    def rule(self, need: Requirements, x: TensorInfo, alpha: TensorInfo) -> TensorInfo:
        _explicit_broadcast(need, x, alpha)
        if x.dtype is DataType.QSYMM_S16 and alpha.dtype in ("qasymm_s8", "qsymm_s8"):
            message = "the type is {actual}, and Arm NN needs {expected} like x"
            need.limit(False, Code.TYPE_MISMATCH, message, tensor=alpha, expected=x.dtype, actual=alpha.dtype)
            need.per_tensor(x, alpha)
            return need.output(need.broadcast(x.shape, alpha.shape), x)
        return need.output(_operands(need, NUMBERS, x, alpha), x)
