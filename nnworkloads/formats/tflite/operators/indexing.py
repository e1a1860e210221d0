"""GATHER, SCATTER_ND, and the other builtins that work at positions that a tensor gives."""

import math

import numpy as np

from nnworkloads.descriptors.elementwise import SelectQueueDescriptor
from nnworkloads.descriptors.indexing import (
    DynamicUpdateSliceQueueDescriptor,
    EmbeddingLookupQueueDescriptor,
    GatherElementsQueueDescriptor,
    GatherNdQueueDescriptor,
    GatherQueueDescriptor,
    OneHotQueueDescriptor,
    ReverseSequenceQueueDescriptor,
    ScatterNdFunction,
    ScatterNdQueueDescriptor,
    TriluQueueDescriptor,
)
from nnworkloads.descriptors.joining import BroadcastToQueueDescriptor
from nnworkloads.descriptors.reshaping import ReshapeQueueDescriptor
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.formulas import write_builtin
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import element, fixed, one_size, reshaped, sizes_tensor, step
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dims import Dim, Shape, Size
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

_INDEX = TensorInfo((), DataType.INT32)


def _plain_indices(out: Lowering, indices: Tensor, extents: Size | Shape, negative: bool, x: Tensor) -> Tensor:
    """Indices that count from the front, in a type that engines take. No engine is left to read a negative one."""
    info, value = indices.info, indices.info.value
    if value is not None and value.size and value.min() >= 0:
        negative = False
    if value is not None and not (negative and Dim in map(type, np.array(extents, object).flat)):
        value = np.where(value < 0, value.astype(np.int64) + np.array(extents), value) if negative else value
        return element(np.clip(value.astype(np.int64), -1, 2**31 - 1), _INDEX)
    if info.dtype not in types("int32 int64"):
        info = TensorInfo(info.shape, DataType.INT32 if info.dtype.numpy.itemsize < 4 else DataType.INT64)
        indices = step(out, "CAST", [indices], info)
    if not negative:
        return indices
    sizes = sizes_tensor(out, extents, x)
    if info.dtype is DataType.INT64 and sizes.info.value is not None:
        sizes = element(sizes.info.value, info)
    elif info.dtype is DataType.INT64:
        sizes = step(out, "CAST", [sizes], info.with_shape(sizes.info.shape))
    is_negative = step(out, "LESS", [indices, element(0, info)], TensorInfo(info.shape, DataType.BOOL))
    return step(out, "SELECT_V2", [is_negative, step(out, "ADD", [indices, sizes], info, "AddOptions"), indices], info)


def _with_positions(out: Lowering, columns: Tensor, before: range, after: range) -> Tensor:
    """Extends the positions listed on the last axis by each entry's own position on some axes."""
    shape = tuple(map(fixed, columns.info.shape[:-1]))
    grid = np.moveaxis(np.indices(shape), 0, -1)
    parts = [element(grid[..., before], columns.info), columns, element(grid[..., after], columns.info)]
    info = columns.info.with_shape((*shape, sum(part.info.shape[-1] for part in parts)))
    parts = [part for part in parts if part.info.shape[-1] != 0]
    return step(out, "CONCATENATION", parts, info, "ConcatenationOptions", axis=len(shape))


def _element_positions(out: Lowering, x: Tensor, indices: Tensor, axis: int, negative: bool) -> Tensor:
    axis, rank = axis % x.info.rank, x.info.rank
    column = reshaped(out, _plain_indices(out, indices, x.info.shape[axis], negative, x), (*indices.info.shape, 1))
    return _with_positions(out, column, range(axis), range(axis + 1, rank))


@reads("GATHER")
def _read_gather(op: Operator) -> None:
    batch_dims = op.options["batch_dims"]
    batch_dims += op[1].info.rank if batch_dims < 0 else 0
    op.emit(GatherQueueDescriptor(axis=op.options["axis"], batch_dims=batch_dims), op[0], op[1])


@writes(GatherQueueDescriptor)
def _write_gather(out: Lowering, op: GatherQueueDescriptor, layer: Layer) -> None:
    x, indices = layer.inputs
    inputs = [x, _plain_indices(out, indices, x.info.shape[op.axis], op.negative_indices, x)]
    out.operator("GATHER", inputs, layer.outputs, "GatherOptions", axis=op.axis % x.info.rank, batch_dims=op.batch_dims)


@reads("EMBEDDING_LOOKUP")
def _read_embedding_lookup(op: Operator) -> None:
    table = op[1].info
    if table.dtype in FLOATS or op.outputs[0].dtype not in FLOATS:
        if table.dtype is not op.outputs[0].dtype or table.is_per_axis:
            raise NotModelled("it changes the table's type or scales without dequantising")
        op.emit(GatherQueueDescriptor(), op[1], op[0])
    elif not _is_symmetric(table) or op.outputs[0].dtype is not DataType.FLOAT32:
        raise NotModelled("its table is not symmetric int8 or int4, or its output is not float32")
    else:
        op.emit(EmbeddingLookupQueueDescriptor(), op[1], op[0])


def _is_symmetric(table: TensorInfo) -> bool:
    """Whether EMBEDDING_LOOKUP, which ignores zero points, dequantises it correctly."""
    return table.dtype.numpy == np.int8 and table.quantization is not None and not any(table.quantization.zero_points)


@writes(EmbeddingLookupQueueDescriptor)
def _write_embedding_lookup(out: Lowering, op: EmbeddingLookupQueueDescriptor, layer: Layer) -> None:
    (table, indices), (y,) = layer.inputs, layer.outputs
    indices = _plain_indices(out, indices, 0, False, table)
    if _is_symmetric(table.info) and indices.info.dtype is DataType.INT32:
        rows = reshaped(out, indices, [indices.info.size])
        result = y if rows is indices else y.info.with_shape(rows.info.shape + table.info.shape[1:])
        if (found := step(out, "EMBEDDING_LOOKUP", [rows, table], result)) is not y:
            reshaped(out, found, y)
    elif table.info.is_per_axis:
        real = step(out, "DEQUANTIZE", [table], y.info.with_shape(table.info.shape))
        step(out, "GATHER", [real, indices], y, "GatherOptions")
    else:
        rows = step(out, "GATHER", [table, indices], table.info.with_shape(y.info.shape), "GatherOptions")
        step(out, "DEQUANTIZE", [rows], y)


@reads("GATHER_ND")
def _read_gather_nd(op: Operator) -> None:
    op.emit(GatherNdQueueDescriptor(), op[0], op[1])


@writes(GatherNdQueueDescriptor)
def _write_gather_nd(out: Lowering, op: GatherNdQueueDescriptor, layer: Layer) -> None:
    x, indices = layer.inputs
    extents = x.info.shape[op.batch_dims :][: fixed(indices.info.shape[-1])]
    indices = _plain_indices(out, indices, extents, op.negative_indices, x)
    if op.batch_dims:
        indices = _with_positions(out, indices, range(op.batch_dims), range(0))
    out.operator("GATHER_ND", [x, indices], layer.outputs)


@writes(GatherElementsQueueDescriptor)
def _write_gather_elements(out: Lowering, op: GatherElementsQueueDescriptor, layer: Layer) -> None:
    x, indices = layer.inputs
    out.operator("GATHER_ND", [x, _element_positions(out, x, indices, op.axis, op.negative_indices)], layer.outputs)


@reads("SCATTER_ND")
def _read_scatter_nd(op: Operator) -> None:
    if op[1].info.dtype in QUANTIZED:
        raise NotModelled("LiteRT adds its stored values, and not the real numbers that they stand for")
    shape, add = op.sizes(2), ScatterNdFunction.ADD
    if Dim in map(type, shape):
        zeros = op.add(BroadcastToQueueDescriptor(broadcast_to_shape=shape), element(0, op[1].info))
        op.emit(ScatterNdQueueDescriptor(function=add), zeros, op[0], op[1])
    else:
        listed = Tensor(op[2].name, op[2].info.with_value(np.array(op.constant(2), op[2].info.dtype.numpy)))
        op.emit(ScatterNdQueueDescriptor(function=add, input_enabled=False), listed, op[0], op[1])


@reads("SPARSE_TO_DENSE")
def _read_sparse_to_dense(op: Operator) -> None:
    indices, shape = op[0], op.sizes(1)
    if indices.info.rank < 2:
        indices = op.add(ReshapeQueueDescriptor(target_shape=(indices.info.size, 1)), indices)
    values = op.add(BroadcastToQueueDescriptor(broadcast_to_shape=indices.info.shape[:1]), op[2])
    default = op.add(ReshapeQueueDescriptor(target_shape=()), op[3])
    op.emit(
        ScatterNdQueueDescriptor(),
        op.add(BroadcastToQueueDescriptor(broadcast_to_shape=shape), default),
        indices,
        values,
    )


@writes(ScatterNdQueueDescriptor)
def _write_scatter_nd(out: Lowering, op: ScatterNdQueueDescriptor, layer: Layer) -> None:
    (x, indices, updates), (y,) = layer.inputs, layer.outputs
    adds = op.function in (ScatterNdFunction.ADD, ScatterNdFunction.SUB) and y.info.dtype not in QUANTIZED
    if not adds and op.function is not ScatterNdFunction.UPDATE:
        raise UnsupportedError(f"TFLite cannot scatter {y.info.dtype} with the function {op.function}")
    only_adds = op.function is ScatterNdFunction.ADD and not op.input_enabled and not op.axis_enabled
    if not op.input_enabled and not only_adds:
        x = step(out, "FILL", [x, element(y.info.zero_point, y.info)], y.info)
    if op.axis_enabled:
        indices = _element_positions(out, x, indices, op.axis, op.negative_indices)
    else:
        indices = _plain_indices(out, indices, y.info.shape[: fixed(indices.info.shape[-1])], op.negative_indices, x)
    if indices.info.dtype is not DataType.INT32:
        indices = step(out, "CAST", [indices], _INDEX.with_shape(indices.info.shape))
    if not adds:
        _write_update(out, x, indices, updates, y)
        return
    sums = step(out, "SCATTER_ND", [indices, updates, sizes_tensor(out, y.info.shape, x)], y if only_adds else y.info)
    if only_adds:
        return
    if y.info.dtype is DataType.BOOL:
        step(out, "LOGICAL_OR", [x, sums], y)
    else:  # LiteRT takes narrow integers for quantised ones, and ends the process for want of a scale.
        write_builtin(out, op.function.name, [x, sums], y, types("float32 float64 int32 int64 uint64 complex64"))


def _write_update(out: Lowering, x: Tensor, indices: Tensor, updates: Tensor, y: Tensor) -> None:
    """SCATTER_ND only adds. So each slot finds the last update to it, or else itself, and gathers that."""
    *entries, length = map(fixed, indices.info.shape)
    shape = tuple(map(fixed, y.info.shape))
    count, slots, width = math.prod(entries), math.prod(shape[:length]), math.prod(shape[length:])
    if length > 4:
        raise UnsupportedError("TFLite updates positions of at most 4 axes")
    numbers, table = element(slots + np.arange(count), _INDEX), _INDEX.with_shape(shape[:length])
    inputs = [reshaped(out, indices, (count, length)), out.ints(shape[:length]), numbers, out.ints(0)]
    last = step(out, "SPARSE_TO_DENSE", inputs, table, "SparseToDenseOptions")
    sources = step(out, "MAXIMUM", [last, element(np.arange(slots).reshape(shape[:length]), _INDEX)], table)
    parts = [reshaped(out, x, (slots, width)), reshaped(out, updates, (count, width))]
    rows = step(out, "CONCATENATION", parts, y.info.with_shape((slots + count, width)), "ConcatenationOptions")
    reshaped(out, step(out, "GATHER", [rows, sources], y.info.with_shape((*table.shape, width)), "GatherOptions"), y)


@reads("DYNAMIC_UPDATE_SLICE")
def _read_dynamic_update_slice(op: Operator) -> None:
    op.emit(DynamicUpdateSliceQueueDescriptor(), op[0], op[1], op[2])


@writes(DynamicUpdateSliceQueueDescriptor)
def _write_dynamic_update_slice(out: Lowering, op: DynamicUpdateSliceQueueDescriptor, layer: Layer) -> None:
    out.operator("DYNAMIC_UPDATE_SLICE", layer.inputs, layer.outputs)


@reads("ONE_HOT")
def _read_one_hot(op: Operator) -> None:
    op.emit(OneHotQueueDescriptor(depth=one_size(op, 1), axis=op.options["axis"]), op[0], op[2], op[3])


@writes(OneHotQueueDescriptor)
def _write_one_hot(out: Lowering, op: OneHotQueueDescriptor, layer: Layer) -> None:
    (indices, *values), (y,) = layer.inputs, layer.outputs
    inputs = [
        _plain_indices(out, indices, op.depth, op.negative_indices, indices),
        sizes_tensor(out, op.depth),
        *values,
    ]
    step(out, "ONE_HOT", inputs, y, "OneHotOptions", axis=op.axis % y.info.rank)


@writes(TriluQueueDescriptor)
def _write_trilu(out: Lowering, op: TriluQueueDescriptor, layer: Layer) -> None:
    (x,) = layer.inputs
    height, width = map(fixed, x.info.shape[-2:])
    below = np.tri(height, width, min(max(fixed(op.k), -height), width) - op.upper, bool)
    inputs = [out.constant(below ^ op.upper), x, element(x.info.zero_point, x.info)]
    out.operator("SELECT_V2", inputs, layer.outputs)


@reads("REVERSE_SEQUENCE")
def _read_reverse_sequence(op: Operator) -> None:
    axes = {"sequence_axis": op.options["seq_dim"], "batch_axis": op.options["batch_dim"]}
    op.emit(ReverseSequenceQueueDescriptor(**axes), op[0], op[1])


@writes(ReverseSequenceQueueDescriptor)
def _write_reverse_sequence(out: Lowering, op: ReverseSequenceQueueDescriptor, layer: Layer) -> None:
    rank = layer.inputs[0].info.rank
    axes = {"seq_dim": op.sequence_axis % rank, "batch_dim": op.batch_axis % rank}
    step(out, "REVERSE_SEQUENCE", layer.inputs, layer.outputs[0], "ReverseSequenceOptions", **axes)


@reads("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _read_matrix_diag(op: Operator) -> None:
    if op.builtin == "MATRIX_DIAG":
        diagonal, rest = op[0], element(0, op[0].info)
        height = width = diagonal.info.shape[-1]
    else:
        rest, diagonal = op[0], op[1]
        height, width = rest.info.shape[-2:]
    if isinstance(height, Dim) or isinstance(width, Dim):
        raise NotModelled("the size of its matrices is dynamic")
    CAPS.enforce("expanded_bytes", height * width, "a diagonal matrix")
    line = (height, 1) if height <= width else (1, width)
    spread = op.add(ReshapeQueueDescriptor(target_shape=diagonal.info.shape[:-1] + line), diagonal)
    op.emit(
        SelectQueueDescriptor(), Tensor("diagonal", TensorInfo.constant(np.eye(height, width, 0, bool))), spread, rest
    )
