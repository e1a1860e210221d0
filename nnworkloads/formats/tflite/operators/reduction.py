"""SUM and the other builtins that combine or rank elements."""

from nnworkloads.descriptors.reduction import (
    ArgMinMaxFunction,
    ArgMinMaxQueueDescriptor,
    CumSumQueueDescriptor,
    ReduceOperation,
    ReduceQueueDescriptor,
    TopKQueueDescriptor,
)
from nnworkloads.descriptors.reshaping import ReshapeQueueDescriptor
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.formulas import BYTES, SCALED, SIGNED, WIDE, Term, takes, widened
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import one_int, one_size
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.formats.tflite.schema import type_code
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import INTEGERS, QUANTIZED, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

_ORDERED = SCALED | WIDE | types("int8 int16 uint8")

# Each operation's builtin, and the types for which LiteRT's kernel means the same.
_REDUCTIONS = {
    "sum": ("SUM", SCALED | WIDE),
    "mean": ("MEAN", SCALED | WIDE),
    "prod": ("REDUCE_PROD", SIGNED | WIDE),
    "max": ("REDUCE_MAX", _ORDERED),
    "min": ("REDUCE_MIN", _ORDERED),
    "any": ("REDUCE_ANY", types("bool")),
    "all": ("REDUCE_ALL", types("bool")),
}
_OPERATIONS = {builtin: ReduceOperation(name) for name, (builtin, _) in _REDUCTIONS.items()}


def _operand(out: Lowering, layer: Layer, kernels: frozenset[DataType]) -> Term:
    (x,) = layer.inputs
    return Term(out, x) if takes(kernels, x, *layer.outputs) else widened(out, [x], kernels)[0]


@reads(*_OPERATIONS)
def _read_reduce(op: Operator) -> None:
    x, axes, keep_dims = op[0], op.ints(1), bool(op.options["keep_dims"])
    rank = len(x.info.shape)
    axes = tuple(dict.fromkeys(axis + rank if -rank <= axis < 0 else axis for axis in axes))
    if x.info.has_rank and not rank:
        axes = ()
    elif not axes:  # Here that means none, but to the descriptor all: give it a new axis to reduce.
        x, axes, keep_dims = op.add(ReshapeQueueDescriptor(target_shape=(*x.info.shape, 1)), x), (rank,), False
    op.emit(ReduceQueueDescriptor(v_axis=axes, keep_dims=keep_dims, reduce_operation=_OPERATIONS[op.builtin]), x)


@writes(ReduceQueueDescriptor)
def _write_reduce(out: Lowering, op: ReduceQueueDescriptor, layer: Layer) -> None:
    source, output, name = layer.inputs[0].info, layer.outputs[0], op.reduce_operation
    if source.dtype is DataType.BOOL:
        name = ReduceOperation.ANY if name in ("any", "max") else ReduceOperation.ALL
    (builtin, kernels), axes = _REDUCTIONS[name], op.axes(source.rank)
    if any(source.shape[axis] == 0 for axis in axes):
        if name in ("mean", "max", "min") and source.dtype not in INTEGERS & kernels:
            raise UnsupportedError(f"LiteRT has another {name} of no elements")
        kernels -= QUANTIZED
    if name in ("max", "min") and source.quantization != output.info.quantization:
        kernels -= QUANTIZED
    x = _operand(out, layer, kernels)
    shape = () if len(axes) == source.rank and not op.keep_dims else output.info.shape
    result = (output.info if x.info.dtype is output.info.dtype else x.info).with_shape(shape)
    x.reduce(builtin, axes, result).reshape(output.info.shape).into(output)


@reads("ARG_MAX", "ARG_MIN")
def _read_arg_min_max(op: Operator) -> None:
    function = ArgMinMaxFunction(op.builtin.removeprefix("ARG_"))
    op.emit(ArgMinMaxQueueDescriptor(function=function, axis=one_int(op, 1)), op[0])


@writes(ArgMinMaxQueueDescriptor)
def _write_arg_min_max(out: Lowering, op: ArgMinMaxQueueDescriptor, layer: Layer) -> None:
    x, (output,) = _operand(out, layer, BYTES | types("float32 int8 uint8 int32 bool")), layer.outputs
    shape, axis, name = x.info.shape, op.axis % x.info.rank, op.function.title()
    if op.select_last_index:
        x = x.call("REVERSE_V2", x.ints([axis]), result=x.info)
    result, code = output.info.with_shape(shape[:axis] + shape[axis + 1 :]), type_code(output.info.dtype)
    index = x.call(f"ARG_{name.upper()}", x.ints([axis]), table=f"Arg{name}Options", result=result, output_type=code)
    if op.select_last_index:
        index = x.ints(shape[axis] - 1).to(result) - index
    if op.keep_dims and not output.info.is_static:
        index = index.call("EXPAND_DIMS", x.ints(axis), result=output.info)
    index.reshape(output.info.shape).into(output)


@reads("CUMSUM")
def _read_cumsum(op: Operator) -> None:
    exclusive, reverse = bool(op.options["exclusive"]), bool(op.options["reverse"])
    op.emit(CumSumQueueDescriptor(axis=one_int(op, 1), exclusive=exclusive, reverse=reverse), op[0])


@writes(CumSumQueueDescriptor)
def _write_cumsum(out: Lowering, op: CumSumQueueDescriptor, layer: Layer) -> None:
    x, options = _operand(out, layer, WIDE), {"exclusive": op.exclusive, "reverse": op.reverse}
    x.call("CUMSUM", x.ints(op.axis), table="CumsumOptions", result=x.info, **options).into(layer.outputs[0])


@reads("TOPK_V2")
def _read_top_k(op: Operator) -> None:
    op.emit(TopKQueueDescriptor(k=one_size(op, 1)), op[0])


def _reversed_order(x: Term) -> Term:
    """Its own inverse, and safe on the least integer."""
    return -1 - x if x.info.dtype in INTEGERS else -x


@writes(TopKQueueDescriptor)
def _write_top_k(out: Lowering, op: TopKQueueDescriptor, layer: Layer) -> None:
    x = _operand(out, layer, _ORDERED if op.largest else WIDE).swap_with_last(op.axis)
    x = x if op.largest else _reversed_order(x)
    shape = (*x.info.shape[:-1], op.k)
    made: list[Tensor] = [out.temporary(x.info.with_shape(shape)), out.temporary(TensorInfo(shape, DataType.INT32))]
    is_direct = [
        tensor.info == output.info and x.tensor is layer.inputs[0] for tensor, output in zip(made, layer.outputs)
    ]
    made = [output if direct else tensor for tensor, output, direct in zip(made, layer.outputs, is_direct)]
    out.operator("TOPK_V2", [x.tensor, out.ints(op.k)], made)
    values, indices = (Term(out, tensor) for tensor in made)
    for term, output in zip((values if op.largest else _reversed_order(values), indices), layer.outputs):
        if term.tensor is not output:
            term.swap_with_last(op.axis).into(output)
