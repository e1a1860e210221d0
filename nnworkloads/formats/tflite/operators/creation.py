"""FILL, RANGE, SHAPE and the other builtins whose results follow from shapes."""

import math

import numpy as np

from nnworkloads.descriptors.creation import (
    ConstantQueueDescriptor,
    FillQueueDescriptor,
    RangeQueueDescriptor,
    RankQueueDescriptor,
    ShapeQueueDescriptor,
)
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.joining import BroadcastToQueueDescriptor
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import element, one_int, one_size, reshaped, sizes_tensor, step
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.formats.tflite.schema import type_code
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dims import Dim, Shape
from nnworkloads.shapes.dtypes import INTEGERS, DataType
from nnworkloads.shapes.tensor import TensorInfo


@reads("FILL")
def _read_fill(op: Operator) -> None:
    value = op[1].info.value
    if value is None or value.size != 1 or np.iscomplexobj(value):
        op.emit(BroadcastToQueueDescriptor(broadcast_to_shape=op.sizes(0)), op[1])
    else:
        op.emit(FillQueueDescriptor(value=value.item(), shape=op.sizes(0), dtype=op[1].info.dtype))


@reads("ZEROS_LIKE")
def _read_zeros_like(op: Operator) -> None:
    op.emit(FillQueueDescriptor(shape=op[0].info.shape, dtype=op[0].info.dtype))


@writes(FillQueueDescriptor)
def _write_fill(out: Lowering, op: FillQueueDescriptor, layer: Layer) -> None:
    (y,) = layer.outputs
    dims = layer.inputs[0] if layer.inputs else sizes_tensor(out, y.info.shape)
    step(out, "FILL", [dims, element(op.value, y.info)], y)


@reads("RANGE")
def _read_range(op: Operator) -> None:
    dtype = op[0].info.dtype
    if dtype in INTEGERS:
        start, limit = one_size(op, 0), one_size(op, 1)
        op.emit(RangeQueueDescriptor(start=start, limit=limit, delta=one_int(op, 2), dtype=dtype))
        return
    first, last, delta = (op.constant(position).reshape(()) for position in range(3))
    with np.errstate(all="ignore"):
        steps = float((last - first) / delta)
    if not 0 <= steps < math.inf:
        raise op.fail(Code.PARAMETER, f"steps of {delta} do not lead from {first} to {last}")
    CAPS.enforce("expanded_bytes", math.ceil(steps) * delta.itemsize, "a range")
    values = np.full(math.ceil(steps), delta)
    values[:1] = first
    constant = TensorInfo.constant(np.cumsum(values, dtype=values.dtype))  # LiteRT adds step by step too.
    op.emit(ConstantQueueDescriptor(), Tensor(op.name, constant))


def _write_sizes(out: Lowering, values: Shape, y: Tensor) -> None:
    if not any(isinstance(value, Dim) for value in values):
        reshaped(out, element(values, y.info), y)
        return
    sizes = sizes_tensor(out, values)
    if y.info.dtype is not DataType.INT32:
        sizes = step(out, "CAST", [sizes], y.info.with_shape(sizes.info.shape))
    reshaped(out, sizes, y)


@writes(RangeQueueDescriptor)
def _write_range(out: Lowering, op: RangeQueueDescriptor, layer: Layer) -> None:
    (y,) = layer.outputs
    bounds = [0, 0, 1] if y.info.shape == (0,) else [op.start, op.limit, op.delta]  # No limit may lie behind the start.
    if op.dtype is DataType.INT64 and not any(isinstance(size, Dim) for size in bounds):
        step(out, "RANGE", [element(size, y.info) for size in bounds], y)
        return
    result = y if op.dtype is DataType.INT32 else TensorInfo(y.info.shape, DataType.INT32)
    if (counted := step(out, "RANGE", [sizes_tensor(out, size) for size in bounds], result)) is not y:
        step(out, "CAST", [counted], y)


@writes(ConstantQueueDescriptor)
def _write_constant(out: Lowering, op: ConstantQueueDescriptor, layer: Layer) -> None:
    if op.values is None:
        reshaped(out, layer.inputs[0], layer.outputs[0])
    else:
        _write_sizes(out, op.values, layer.outputs[0])


@reads("BROADCAST_ARGS")
def _read_broadcast_args(op: Operator) -> None:
    first, second, shape = op.sizes(0), op.sizes(1), None
    with op.scope.builder.requiring(op.name, op.builtin, op.index) as need:
        shape = need.broadcast(first, second)
    if shape is None:
        raise NotModelled("it is invalid")
    op.emit(ConstantQueueDescriptor(values=shape, dtype=op[0].info.dtype))


@reads("SHAPE")
def _read_shape(op: Operator) -> None:
    op.emit(ShapeQueueDescriptor(dtype=op.outputs[0].dtype), op[0])


@writes(ShapeQueueDescriptor)
def _write_shape(out: Lowering, op: ShapeQueueDescriptor, layer: Layer) -> None:
    out.operator("SHAPE", layer.inputs, layer.outputs, "ShapeOptions", out_type=type_code(op.dtype))


@reads("RANK")
def _read_rank(op: Operator) -> None:
    op.emit(RankQueueDescriptor(), op[0])


@writes(RankQueueDescriptor)
def _write_rank(out: Lowering, op: RankQueueDescriptor, layer: Layer) -> None:
    (y,) = layer.outputs
    if (rank := step(out, "RANK", layer.inputs, y.info.with_shape(()) if y.info.shape else y)) is not y:
        reshaped(out, rank, y)
