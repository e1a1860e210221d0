"""RESHAPE, TRANSPOSE, and the other builtins that only rearrange elements."""

from typing import Any

import numpy as np

from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.options import DataLayout
from nnworkloads.descriptors.plumbing import MemCopyQueueDescriptor
from nnworkloads.descriptors.reshaping import (
    BatchToSpaceNdQueueDescriptor,
    ChannelShuffleQueueDescriptor,
    DepthToSpaceMode,
    DepthToSpaceQueueDescriptor,
    ReshapeQueueDescriptor,
    ReverseV2QueueDescriptor,
    SpaceToBatchNdQueueDescriptor,
    SpaceToDepthQueueDescriptor,
    TransposeQueueDescriptor,
)
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import fixed, one_int, pairs, reshaped, sizes_tensor, step
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.shape_arithmetic import elements_of
from nnworkloads.shapes.conditions import Condition, equal
from nnworkloads.shapes.dims import Shape, Size, product
from nnworkloads.shapes.dtypes import DataType


@reads("RESHAPE")
def _read_reshape(op: Operator) -> None:
    x, given, listed = op[0], op.optional(1), op.options.get("new_shape")
    if given is not None and (listed is None or (len(given.info.shape) == 1 and given.info.dtype is DataType.INT32)):
        target = op.sizes(1)
    else:
        target = () if listed is None else tuple(listed.tolist())
        target = () if target == (0,) else target  # Old converters wrote a scalar's shape so.
    if 0 in target and -1 in target and 0 in x.info.shape:  # LiteRT works the -1 out from the other sizes.
        rest = product(size for size in x.info.shape if size != 0) // -product(size for size in target if size != 0)
        target = tuple(rest if size == -1 else size for size in target)
    op.emit(ReshapeQueueDescriptor(target_shape=target), x)


def _axis(op: Operator, axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise op.fail(Code.AXIS, f"axis {axis} does not exist at rank {rank}")
    return axis % rank


@reads("SQUEEZE")
def _read_squeeze(op: Operator) -> None:
    shape = op[0].info.shape
    axes = {_axis(op, int(axis), len(shape)) for axis in op.options.get("squeeze_dims", ())}
    if not axes:
        if any(isinstance(equal(size, 1), Condition) for size in shape):
            raise NotModelled("it drops every axis of size 1, so its rank depends on a dynamic dim")
        axes = {axis for axis, size in enumerate(shape) if size == 1}
    op.emit(ReshapeQueueDescriptor(target_shape=tuple(n for axis, n in enumerate(shape) if axis not in axes)), op[0])


@reads("EXPAND_DIMS")
def _read_expand_dims(op: Operator) -> None:
    shape = op[0].info.shape
    axis = _axis(op, one_int(op, 1), len(shape) + 1)
    op.emit(ReshapeQueueDescriptor(target_shape=(*shape[:axis], 1, *shape[axis:])), op[0])


@writes(ReshapeQueueDescriptor, MemCopyQueueDescriptor)
def _write_reshape(out: Lowering, op: Any, layer: Layer) -> None:
    reshaped(out, layer.inputs[0], layer.outputs[0])


@reads("TRANSPOSE")
def _read_transpose(op: Operator) -> None:
    rank = op[0].info.rank
    op.emit(TransposeQueueDescriptor(dim_mappings=tuple(a + rank if -rank <= a < 0 else a for a in op.ints(1))), op[0])


@writes(TransposeQueueDescriptor)
def _write_transpose(out: Lowering, op: TransposeQueueDescriptor, layer: Layer) -> None:
    (x,), (y,) = layer.inputs, layer.outputs
    if op.dim_mappings:
        step(out, "TRANSPOSE", [x, out.ints(op.dim_mappings)], y)
    else:
        reshaped(out, x, y)


@reads("REVERSE_V2")
def _read_reverse(op: Operator) -> None:
    if elements_of(op[1]) is None:
        op.emit(ReverseV2QueueDescriptor(), op[0], op[1])
    else:
        op.emit(ReverseV2QueueDescriptor(axes=op.ints(1)), op[0])


@writes(ReverseV2QueueDescriptor)
def _write_reverse(out: Lowering, op: ReverseV2QueueDescriptor, layer: Layer) -> None:
    (x, *given), (y,) = layer.inputs, layer.outputs
    axes = given[0].info.value if given else op.axes
    if axes is None:
        step(out, "REVERSE_V2", [x, reshaped(out, given[0], [given[0].info.size])], y)
        return
    runs: list[list[int]] = []  # LiteRT reverses only neighbouring axes at once.
    for axis in sorted(int(axis) % x.info.rank for axis in np.ravel(axes)):
        if not runs or runs[-1][-1] != axis - 1:
            runs.append([])
        runs[-1].append(axis)
    for run in runs:
        x = step(out, "REVERSE_V2", [x, out.ints(run)], y if run is runs[-1] else y.info)
    if not runs:
        reshaped(out, x, y)


def _shuffled(out: Lowering, x: Tensor, axis: int, groups: int, target: Tensor | Shape) -> Tensor:
    shape = x.info.shape
    outer, inner = product(shape[:axis]), shape[axis + 1 :]
    split: list[Size] = [outer, groups, fixed(shape[axis]) // groups, *([product(inner)] if inner else [])]
    return reshaped(out, out.transposed(reshaped(out, x, split), (0, 2, 1, 3)[: len(split)]), target)


@writes(ChannelShuffleQueueDescriptor)
def _write_channel_shuffle(out: Lowering, op: ChannelShuffleQueueDescriptor, layer: Layer) -> None:
    (x,) = layer.inputs
    _shuffled(out, x, op.axis % x.info.rank, op.num_groups, layer.outputs[0])


def _to_channels_last(out: Lowering, layout: DataLayout, x: Tensor) -> Tensor:
    return out.transposed(x, (0, *range(2, x.info.rank), 1)) if layout.channels_first else x


def _step_in_layout(
    out: Lowering, layout: DataLayout, builtin: str, inputs: list[Tensor], y: Tensor, *table: str, **options: Any
) -> None:
    """Adds an operator that works with the channels last, and brings its result to the layout."""
    if not layout.channels_first:
        step(out, builtin, inputs, y, *table, **options)
        return
    batch, channels, *spatial = y.info.shape
    result = step(out, builtin, inputs, y.info.with_shape((batch, *spatial, channels)), *table, **options)
    out.transposed(result, (0, y.info.rank - 1, *range(1, y.info.rank - 1)), y)


@reads("SPACE_TO_DEPTH")
def _read_space_to_depth(op: Operator) -> None:
    op.emit(SpaceToDepthQueueDescriptor(block_size=op.options["block_size"]), op[0])


@writes(SpaceToDepthQueueDescriptor)
def _write_space_to_depth(out: Lowering, op: SpaceToDepthQueueDescriptor, layer: Layer) -> None:
    x, (y,) = _to_channels_last(out, op.data_layout, layer.inputs[0]), layer.outputs
    _step_in_layout(out, op.data_layout, "SPACE_TO_DEPTH", [x], y, "SpaceToDepthOptions", block_size=op.block_size)


@reads("DEPTH_TO_SPACE")
def _read_depth_to_space(op: Operator) -> None:
    op.emit(DepthToSpaceQueueDescriptor(block_size=op.options["block_size"]), op[0])


@writes(DepthToSpaceQueueDescriptor)
def _write_depth_to_space(out: Lowering, op: DepthToSpaceQueueDescriptor, layer: Layer) -> None:
    x, (y,) = _to_channels_last(out, op.data_layout, layer.inputs[0]), layer.outputs
    if op.mode is DepthToSpaceMode.CRD and (depth := fixed(x.info.shape[3]) // op.block_size**2) > 1:
        x = _shuffled(out, x, 3, depth, x.info.shape)
    _step_in_layout(out, op.data_layout, "DEPTH_TO_SPACE", [x], y, "DepthToSpaceOptions", block_size=op.block_size)


@reads("SPACE_TO_BATCH_ND")
def _read_space_to_batch(op: Operator) -> None:
    op.emit(SpaceToBatchNdQueueDescriptor(block_shape=op.ints(1), pad_list=pairs(op, 2)), op[0])


@reads("BATCH_TO_SPACE_ND")
def _read_batch_to_space(op: Operator) -> None:
    op.emit(BatchToSpaceNdQueueDescriptor(block_shape=op.ints(1), crops=pairs(op, 2)), op[0])


@writes(SpaceToBatchNdQueueDescriptor, BatchToSpaceNdQueueDescriptor)
def _write_blocks(
    out: Lowering, op: SpaceToBatchNdQueueDescriptor | BatchToSpaceNdQueueDescriptor, layer: Layer
) -> None:
    x = _to_channels_last(out, op.data_layout, layer.inputs[0])
    missing = x.info.rank - 2 - len(op.block_shape)
    if x.info.rank > 4 or missing < 0:
        raise UnsupportedError("TFLite moves blocks of one or two spatial axes, between a batch and channels")
    blocks, margins = op.block_shape + (1,) * missing, op.margins + ((0, 0),) * missing
    builtin = "SPACE_TO_BATCH_ND" if isinstance(op, SpaceToBatchNdQueueDescriptor) else "BATCH_TO_SPACE_ND"
    _step_in_layout(
        out, op.data_layout, builtin, [x, out.ints(blocks), sizes_tensor(out, margins, x)], layer.outputs[0]
    )
