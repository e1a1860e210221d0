"""ADD and the other builtins of two operands."""

import math
from functools import reduce

import numpy as np

from nnworkloads.descriptors.elementwise import (
    BinaryOperation,
    ComparisonOperation,
    ComparisonQueueDescriptor,
    ElementwiseBinaryQueueDescriptor,
    LogicalBinaryOperation,
    LogicalBinaryQueueDescriptor,
    PreluQueueDescriptor,
    SelectQueueDescriptor,
)
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.descriptors.reshaping import ReshapeQueueDescriptor
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.formulas import (
    BYTES,
    FLOAT32,
    SCALED,
    SIGNED,
    WIDE,
    Term,
    write_builtin,
    write_formula,
)
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.activation import write_clamp
from nnworkloads.formats.tflite.operators.conversion import emit_on_stored_values
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import INTEGERS, QUANTIZED, DataType, types
from nnworkloads.shapes.tensor import Quantization, TensorInfo

_ORDERED = types("float32 float16 int16 int32 int64")
_BITS = INTEGERS - types("int64 uint64")

# Each operation's builtin, and the types for which LiteRT's kernel means the same.
_BINARY = {
    "add": ("ADD", SCALED | types("float32 float16 int32 int64")),
    "sub": ("SUB", SCALED | WIDE),
    "mul": ("MUL", SCALED | types("float32 float16 int32 int64 uint32 complex64")),
    "div": ("DIV", SCALED | types("float32 int32")),
    "maximum": ("MAXIMUM", SCALED | _ORDERED | types("int8 uint8")),
    "minimum": ("MINIMUM", SCALED | _ORDERED | types("int8 uint8")),
    "sq_diff": ("SQUARED_DIFFERENCE", (BYTES & SIGNED) | types("float32 int32")),
    "power": ("POW", types("float32 int32")),
    "floor_div": ("FLOOR_DIV", types("float32 int8 int16 int32")),
    "floor_mod": ("FLOOR_MOD", types("float32 int8 int16 int32 int64")),
    "atan2": ("ATAN2", types("float32 float64")),
    "bitwise_xor": ("BITWISE_XOR", _BITS),
    "clamped_right_shift": ("RIGHT_SHIFT", _BITS),
}
_OPERATIONS = {builtin: BinaryOperation(name) for name, (builtin, _) in _BINARY.items()}
_FUSING = ("ADD", "SUB", "MUL", "DIV")
_COMPARISON_BUILTINS = {name: name.upper().replace("_OR_", "_") for name in ComparisonOperation}
_COMPARISONS = {builtin: name for name, builtin in _COMPARISON_BUILTINS.items()}
_LOGICAL = {"logical_and": "LOGICAL_AND", "logical_or": "LOGICAL_OR", "logical_xor": "NOT_EQUAL"}


def _share_a_scale(*infos: TensorInfo) -> bool:
    return len({info.quantization for info in infos}) == 1


def _is_power_of_two(info: TensorInfo) -> bool:
    """Whether it is 16-bit with such a scale, by TFLite's tolerance."""
    if info.dtype is not DataType.QSYMM_S16 or info.is_per_axis or not 0 < info.scale < math.inf:
        return False
    return abs(math.remainder(math.log2(info.scale), 1)) < 1e-3


def _rounded(op: Operator, tensor: Tensor, like: TensorInfo) -> Tensor:
    """A 16-bit operand in coarser steps, as some kernels take it. A product with one rounds just as they do."""
    if tensor.info.quantization == like.quantization:
        return tensor
    one = Tensor("one", TensorInfo.constant(np.array(256, np.int16), Quantization(1 / 256)))
    multiply = ElementwiseBinaryQueueDescriptor(operation=BinaryOperation.MUL)
    return op.add(multiply, tensor, one, output=like.with_shape(None))


@reads(*_FUSING)
def _read_arithmetic(op: Operator) -> None:
    operands, infos = [op[0], op[1]], [op[0].info, op[1].info, *op.outputs]
    if op.builtin == "MUL" and infos[0].dtype is DataType.QSYMM_S16 and infos[-1].dtype in BYTES:
        raise NotModelled("it multiplies 16-bit operands into 8 bits")
    if op.options.get("pot_scale_int16") and all(map(_is_power_of_two, infos)):
        operands = [_rounded(op, tensor, infos[-1]) for tensor in operands]
    operation = _OPERATIONS[op.builtin]
    op.emit(ElementwiseBinaryQueueDescriptor(operation=operation, fused_activation=op.activation), *operands)


@reads(*(_OPERATIONS.keys() - set(_FUSING)))
def _read_binary(op: Operator) -> None:
    descriptor = ElementwiseBinaryQueueDescriptor(operation=_OPERATIONS[op.builtin])
    selects = op.builtin in ("MAXIMUM", "MINIMUM") and _share_a_scale(op[0].info, op[1].info, *op.outputs)
    if selects or op.builtin in ("SQUARED_DIFFERENCE", "POW", "ATAN2"):
        op.emit(descriptor, op[0], op[1])
    else:
        emit_on_stored_values(op, descriptor, op[0], op[1])


@reads("ADD_N")
def _read_add_n(op: Operator) -> None:
    if len(op.inputs) < 2:
        raise FormatError("it needs at least two inputs")
    add, (*addends, last) = ElementwiseBinaryQueueDescriptor(), op.inputs
    op.emit(add, reduce(lambda total, addend: op.add(add, total, addend), addends), last)


def _scales_suit(name: str, a: TensorInfo, b: TensorInfo, output: TensorInfo) -> bool:
    """LiteRT selects stored values without rescaling, and aborts on a sum that it would have to scale up."""
    if name in ("maximum", "minimum"):
        return _share_a_scale(a, b, output)
    unit = 2 * max(a.scale, b.scale) / 2 ** (7 if name == "sq_diff" else 15 if a.dtype not in BYTES else 20)
    return name in ("mul", "div") or (unit * unit if name == "sq_diff" else unit) < output.scale


def _truncated_remainder(a: Term, b: Term) -> Term:
    return a - a / b * b if a.info.dtype in INTEGERS else abs(a).call("FLOOR_MOD", abs(b)) * a.call("SIGN")


@writes(ElementwiseBinaryQueueDescriptor)
def _write_binary(out: Lowering, op: ElementwiseBinaryQueueDescriptor, layer: Layer) -> None:
    (a, b), (output,) = layer.inputs, layer.outputs
    name, activation, dtype, counts = str(op.operation), op.fused_activation, output.info.dtype, b.info.value
    if name == "right_shift" and counts is not None and ((counts >= 0) & (counts < 8 * counts.itemsize)).all():
        name = "clamped_right_shift"
    builtin, kernels = _BINARY.get(name, ("", FLOAT32))
    if dtype in QUANTIZED and not _scales_suit(name, a.info, b.info, output.info):
        kernels -= QUANTIZED
    fuses = builtin in _FUSING and (dtype in ("int32", "int64") or dtype not in INTEGERS)
    result = output if fuses or activation is FusedActivation.NONE else out.temporary(output.info)
    if name == "truncate_mod":
        write_formula(out, [a, b], result, _truncated_remainder, types("float32 int32"))
    elif name == "atan2" and a.info.shape != b.info.shape:  # The builtin does not broadcast.
        write_formula(out, [a, b], result, lambda y, x: (y * x.ones()).call("ATAN2", x * y.ones()))
    elif not builtin:
        raise UnsupportedError(f"TFLite has no form of {name}")
    else:
        options: dict[str, object] = {"fused_activation_function": activation} if fuses else {}
        if dtype is DataType.QSYMM_S16 and name in ("add", "sub"):
            options["pot_scale_int16"] = False
        write_builtin(out, builtin, [a, b], result, kernels, None, **options)
    if result is not output:
        write_clamp(out, result, output, *activation.range)


@reads(*_COMPARISONS)
def _read_comparison(op: Operator) -> None:
    op.emit(ComparisonQueueDescriptor(operation=_COMPARISONS[op.builtin]), op[0], op[1])


@writes(ComparisonQueueDescriptor)
def _write_comparison(out: Lowering, op: ComparisonQueueDescriptor, layer: Layer) -> None:
    builtin, (a, b) = _COMPARISON_BUILTINS[op.operation], layer.inputs
    kernels = types("float32 float16 int32 int64")  # Before 2.5, LiteRT miscompares 16-bit integers.
    kernels |= types("bool") if op.operation in ("equal", "not_equal") else set()
    if a.info.dtype in kernels or (a.info.dtype in BYTES and max(a.info.scale, b.info.scale) < 1):
        out.operator(builtin, layer.inputs, layer.outputs)
    else:
        write_formula(out, layer.inputs, layer.outputs[0], lambda x, y: x.test(builtin, y), kernels)


@reads("LOGICAL_AND", "LOGICAL_OR")
def _read_logical(op: Operator) -> None:
    op.emit(LogicalBinaryQueueDescriptor(operation=LogicalBinaryOperation(op.builtin)), op[0], op[1])


@writes(LogicalBinaryQueueDescriptor)
def _write_logical(out: Lowering, op: LogicalBinaryQueueDescriptor, layer: Layer) -> None:
    out.operator(_LOGICAL[op.operation], layer.inputs, layer.outputs)


@reads("SELECT", "SELECT_V2")
def _read_select(op: Operator) -> None:
    condition, rank = op[0], len(op[1].info.shape)
    if op.builtin == "SELECT" and len(condition.info.shape) == 1 < rank:  # It chooses whole rows.
        rows = ReshapeQueueDescriptor(target_shape=condition.info.shape + (1,) * (rank - 1))
        condition = op.add(rows, condition)
    op.emit(SelectQueueDescriptor(), condition, op[1], op[2])


@writes(SelectQueueDescriptor)
def _write_select(out: Lowering, op: SelectQueueDescriptor, layer: Layer) -> None:
    if layer.outputs[0].info.dtype is DataType.QSYMM_S4:
        raise UnsupportedError("LiteRT cannot select 4-bit values")
    out.operator("SELECT_V2", layer.inputs, layer.outputs)


@reads("PRELU")
def _read_prelu(op: Operator) -> None:
    op.emit(PreluQueueDescriptor(), op[0], op[1])


@writes(PreluQueueDescriptor)
def _write_prelu(out: Lowering, op: PreluQueueDescriptor, layer: Layer) -> None:
    (x, alpha), (output,) = layer.inputs, layer.outputs
    if x.info.shape == output.info.shape and x.info.dtype not in INTEGERS:
        kernels = SCALED | FLOAT32 if alpha.info.dtype in BYTES else FLOAT32  # LiteRT reads 16-bit slopes as bytes.
        write_builtin(out, "PRELU", layer.inputs, output, kernels)
    else:
        write_formula(out, [x, alpha], output, lambda x, a: x.call("MAXIMUM", 0) + x.call("MINIMUM", 0) * a, WIDE)
