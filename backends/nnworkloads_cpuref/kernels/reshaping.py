"""Kernels that give the same elements another shape or order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.quantization import Function
from nnworkloads_cpuref.table import kernel


@kernel(nw.ReshapeQueueDescriptor, nw.MemCopyQueueDescriptor)
def _reshape(op: nw.QueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    shape = layer.outputs[0].info.static_shape
    return lambda x: x.reshape(shape)


@kernel(nw.TransposeQueueDescriptor)
def _transpose(op: nw.TransposeQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return lambda x: x.transpose(op.dim_mappings)


@kernel(nw.ReverseV2QueueDescriptor)
def _reverse(op: nw.ReverseV2QueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    def run(x: nw.Array, axis: nw.Array | None = None) -> nw.Array:
        axes = op.axes if axis is None else tuple(axis.ravel().tolist())
        try:
            return np.flip(x, axes)
        except (ValueError, OverflowError) as error:
            raise nw.InvalidArgumentError(f"{layer.operator} {layer.name!r}: the axes {axes}: {error}") from None

    return run


def _regrouped(split: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> Function:
    """Splits axes into parts, reorders the parts, and merges them again."""
    return lambda x: x.reshape(split).transpose(order).reshape(shape)


@kernel(nw.ChannelShuffleQueueDescriptor)
def _channel_shuffle(op: nw.ChannelShuffleQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    shape = layer.inputs[0].info.static_shape
    axis = op.axis % len(shape)
    split = math.prod(shape[:axis]), op.num_groups, shape[axis] // op.num_groups, math.prod(shape[axis + 1 :])
    return _regrouped(split, (0, 2, 1, 3), shape)


def _channels_last(layout: nw.DataLayout, layer: nw.Layer) -> list[tuple[int, ...]]:
    """The shapes of the input and the output."""
    shapes = [layer.inputs[0].info.static_shape, layer.outputs[0].info.static_shape]
    return [(shape[0], *shape[2:], shape[1]) for shape in shapes] if layout.channels_first else shapes


def _in_layout(layout: nw.DataLayout, function: Function) -> nw.Kernel:
    return (lambda x: np.moveaxis(function(np.moveaxis(x, 1, -1)), -1, 1)) if layout.channels_first else function


@kernel(nw.SpaceToDepthQueueDescriptor)
def _space_to_depth(op: nw.SpaceToDepthQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = _channels_last(op.data_layout, layer)
    split = target[0], target[1], op.block_size, target[2], op.block_size, source[3]
    return _in_layout(op.data_layout, _regrouped(split, (0, 1, 3, 2, 4, 5), target))


@kernel(nw.DepthToSpaceQueueDescriptor)
def _depth_to_space(op: nw.DepthToSpaceQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = _channels_last(op.data_layout, layer)
    block = op.block_size, op.block_size
    if op.mode is nw.DepthToSpaceMode.CRD:
        return _in_layout(op.data_layout, _regrouped((*source[:3], target[3], *block), (0, 1, 4, 2, 5, 3), target))
    return _in_layout(op.data_layout, _regrouped((*source[:3], *block, target[3]), (0, 1, 3, 2, 4, 5), target))


def _blocks(
    blocks: tuple[int, ...], margins: Any, space: tuple[int, ...], batched: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[slice, ...], tuple[int, ...], tuple[int, ...]]:
    """The shape with margins, the part inside them, its split into blocks, and the order that puts blocks first."""
    count = len(blocks)
    pairs = list(zip(batched[1:], blocks))
    padded = (space[0], *(size * block for size, block in pairs), *space[count + 1 :])
    inside = (slice(None), *(slice(before, before + size) for (before, _), size in zip(margins, space[1:])))
    split = (space[0], *(size for pair in pairs for size in pair), math.prod(space[count + 1 :]))
    return padded, inside, split, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))


@kernel(nw.SpaceToBatchNdQueueDescriptor)
def _space_to_batch(op: nw.SpaceToBatchNdQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = _channels_last(op.data_layout, layer)
    padded, inside, split, order = _blocks(op.block_shape, op.margins, source, target)
    regroup, zero = _regrouped(split, order, target), layer.inputs[0].info.zero_point

    def run(x: nw.Array) -> nw.Array:
        whole = np.full(padded, zero, x.dtype)
        whole[inside] = x
        return regroup(whole)

    return _in_layout(op.data_layout, run)


@kernel(nw.BatchToSpaceNdQueueDescriptor)
def _batch_to_space(op: nw.BatchToSpaceNdQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = _channels_last(op.data_layout, layer)
    padded, inside, split, order = _blocks(op.block_shape, op.margins, target, source)
    regroup = _regrouped([split[axis] for axis in order], np.argsort(order).tolist(), padded)
    return _in_layout(op.data_layout, lambda x: regroup(x)[inside])
