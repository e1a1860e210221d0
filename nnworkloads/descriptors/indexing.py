"""Operators that read or write at positions that another tensor gives.

An index is in range if it is below the size of its axis and not negative. With `negative_indices`, as in ONNX, negative
ones count from the end. Constant indices are checked here, and the others when they arrive.
"""

from enum import auto

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.moved import armnn_reals_and, replaced, same_quantization, shape_in
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Dim, Shape, Size
from nnworkloads.shapes.dtypes import FLOATS, INTEGERS, QUANTIZED, Array, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

_INT32_INDICES = {"indices": types("int32")}
_GATHER_LIMITS = Limits(types=armnn_reals_and("int32"), port_types=_INT32_INDICES)


def _check_indices(need: Requirements, indices: TensorInfo, extents: dict[int, Size], negative: bool) -> None:
    """Checks indices into the given axes. With more than one axis, the last axis of `indices` runs over them."""
    if not need.dtype(indices, INTEGERS) or indices.value is None:
        return
    columns: Array = indices.value.reshape(-1, len(extents)) if indices.value.size else indices.value.ravel()
    for column, (axis, extent) in zip(columns.T, extents.items()):
        low, high = int(column.min()), int(column.max())
        message = "index {} is outside axis {}, whose size is {expected}"
        need.at_most(high + 1, extent, Code.OUT_OF_BOUNDS, message, high, axis, tensor=indices)
        if low < 0 and negative:
            need.at_most(-low, extent, Code.OUT_OF_BOUNDS, message, low, axis, tensor=indices)
        elif low < 0:
            hint = "set negative_indices to count from the end"
            need.that(False, Code.OUT_OF_BOUNDS, "index {actual} is negative", tensor=indices, actual=low, hint=hint)


def _shared_batch(need: Requirements, x: TensorInfo, indices: TensorInfo, count: int, most: int) -> Shape:
    if not 0 <= count <= most:
        need.abandon(Code.PARAMETER, "batch_dims must be 0 to {expected}, not {actual}", expected=most, actual=count)
    need.limit(not count, Code.PARAMETER, "Arm NN has no batch_dims")
    message = "batch axis {} is {actual}, and must be {expected} like the input's"
    return tuple(
        need.equal(indices.shape[axis], x.shape[axis], Code.SHAPE_MISMATCH, message, axis, tensor=indices)
        for axis in range(count)
    )


def _tuple_length(need: Requirements, indices: TensorInfo, most: int, picked: TensorInfo | None) -> int:
    """How many axes each entry of `indices` addresses. If that is dynamic, the rank of what is picked tells."""
    length = indices.shape[-1]
    if isinstance(length, Dim):
        if most > 1 and (picked is None or not picked.has_rank):
            need.abandon(Code.UNKNOWN_RANK, "its last axis is dynamic, and sets the output's rank", tensor=indices)
        implied = most + indices.rank - 1 - picked.rank if picked and picked.has_rank else 1
        message = "its last axis is {actual}, and the ranks imply {expected}"
        need.equal(length, implied, Code.SHAPE_MISMATCH, message, tensor=indices)
        length = implied
    if not 1 <= length <= most:
        message = "its last axis lists a position, so it must have a size of 1 to {expected}, not {actual}"
        need.abandon(Code.SHAPE_MISMATCH, message, tensor=indices, expected=most, actual=length)
    return length


def _check_element_indices(need: Requirements, shape: Shape, indices: TensorInfo, axis: int, negative: bool) -> None:
    axis = need.axis(axis, len(shape))
    need.rank(indices, len(shape))
    _check_indices(need, indices, {axis: shape[axis]}, negative)
    for other, (size, extent) in enumerate(zip(indices.shape, shape)):
        if other != axis:
            message = "axis {} is {actual}, which exceeds the input's {expected}"
            need.at_most(size, extent, Code.OUT_OF_BOUNDS, message, other, tensor=indices)


@descriptor
class GatherQueueDescriptor(QueueDescriptor):
    """Picks slices along `axis`, which the axes of `indices` replace. A scalar index drops the axis.

    The first `batch_dims` axes are shared: each batch has its own indices. Negative indices count from the end only
    with `negative_indices`.
    """

    axis: int = 0
    batch_dims: int = 0
    negative_indices: bool = False

    limits = _GATHER_LIMITS

    def rule(self, need: Requirements, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        axis, count = need.axis(self.axis, x.rank), self.batch_dims
        _check_indices(need, indices, {axis: x.shape[axis]}, self.negative_indices)
        message, hint = "Arm NN reads a scalar index as [1], and keeps the axis", "gather with [1], then reshape"
        need.limit(indices.rank > 0 or x.rank == 1, Code.RANK, message, tensor=indices, hint=hint)
        batch = _shared_batch(need, x, indices, count, min(axis, indices.rank))
        return x.with_shape(batch + replaced(x.shape, axis, *indices.shape[count:])[count:])


@descriptor
class EmbeddingLookupQueueDescriptor(QueueDescriptor):
    """Picks rows of a quantised table, and dequantises only those, to float32. Each row may have its own scale."""

    def rule(self, need: Requirements, table: TensorInfo, indices: TensorInfo) -> TensorInfo:
        need.dtype(table, QUANTIZED)
        need.rank(table, at_least=2)
        if table.is_per_axis and table.quantization:
            message = "the scales must run along axis 0, not {actual}"
            need.that(table.quantization.axis == 0, Code.PER_AXIS, message, actual=table.quantization.axis)
        _check_indices(need, indices, {0: table.shape[0]}, negative=False)
        return TensorInfo(indices.shape + table.shape[1:], DataType.FLOAT32)


@descriptor
class GatherNdQueueDescriptor(QueueDescriptor):
    """Picks slices at the positions that the last axis of `indices` lists. The parameters are as in Gather."""

    batch_dims: int = 0
    negative_indices: bool = False

    limits = _GATHER_LIMITS

    def rule(self, need: Requirements, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        need.rank(x, at_least=1)
        need.rank(indices, at_least=1)
        count = self.batch_dims
        batch = _shared_batch(need, x, indices, count, min(x.rank, indices.rank) - 1)
        end = count + _tuple_length(need, indices, x.rank - count, next(iter(need.declared), None))
        _check_indices(need, indices, {axis: x.shape[axis] for axis in range(count, end)}, self.negative_indices)
        return x.with_shape(batch + indices.shape[count:-1] + x.shape[end:])


@descriptor
class GatherElementsQueueDescriptor(QueueDescriptor):
    """Picks one element for each index: the one at the index's own position, but with the index on `axis`."""

    axis: int = 0
    negative_indices: bool = False

    def rule(self, need: Requirements, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        _check_element_indices(need, x.shape, indices, self.axis, self.negative_indices)
        return x.with_shape(indices.shape)


class ScatterNdFunction(Choice):
    UPDATE = auto()
    ADD = auto()
    SUB = auto()
    MAX = auto()
    MIN = auto()
    MUL = auto()


@descriptor
class ScatterNdQueueDescriptor(QueueDescriptor):
    """Combines `updates` into a copy of the input, at the positions that the last axis of `indices` lists.

    Updates to one position apply in order. Without `input_enabled`, the first input is the shape of a tensor of zeros
    to start from. With `axis_enabled`, positions are as in GatherElements, which makes it ONNX's ScatterElements.
    Quantised values are combined as real numbers, and rounded once.
    """

    function: ScatterNdFunction = ScatterNdFunction.UPDATE
    input_enabled: bool = True
    axis: int = 0
    axis_enabled: bool = False
    negative_indices: bool = False

    limits = Limits(types=armnn_reals_and("qsymm_s8 int32") - types("bfloat16"), port_types=_INT32_INDICES)

    def rule(self, need: Requirements, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> TensorInfo:
        need.per_tensor(x, updates)
        if self.input_enabled:
            same_quantization(need, x, updates)
        else:
            x = updates.with_shape(shape_in(need, x))
        if self.function is ScatterNdFunction.SUB:
            need.dtype(updates, FLOATS | INTEGERS | QUANTIZED)
        if self.axis_enabled:
            _check_element_indices(need, x.shape, indices, self.axis, self.negative_indices)
            need.shape(updates, indices.shape)
            need.limit(False, Code.PARAMETER, "Arm NN does not implement axis_enabled")
        else:
            need.rank(indices, at_least=1)
            length = _tuple_length(need, indices, x.rank, updates)
            _check_indices(need, indices, dict(enumerate(x.shape[:length])), self.negative_indices)
            need.shape(updates, indices.shape[:-1] + x.shape[length:])
        return x.with_shape(x.shape)


@descriptor
class DynamicUpdateSliceQueueDescriptor(QueueDescriptor):
    """Writes `update` into a copy of the input at the corner `start`, which is moved as needed to make it fit."""

    def rule(self, need: Requirements, x: TensorInfo, update: TensorInfo, start: TensorInfo) -> TensorInfo:
        need.per_tensor(x, update)
        same_quantization(need, x, update)
        need.dtype(start, INTEGERS)
        need.shape(start, (x.rank,))
        need.rank(update, x.rank)
        for axis, (size, extent) in enumerate(zip(update.shape, x.shape)):
            message = "axis {} is {actual}, which exceeds the input's {expected}"
            need.at_most(size, extent, Code.OUT_OF_BOUNDS, message, axis, tensor=update)
        return x.with_shape(x.shape)


@descriptor
class OneHotQueueDescriptor(QueueDescriptor):
    """Inserts an `axis` of size `depth` that has `on_value` at each index, and `off_value` elsewhere.

    An index that is out of range gives only `off_value`.
    """

    depth: Size
    axis: int = -1
    negative_indices: bool = False

    def rule(self, need: Requirements, indices: TensorInfo, on_value: TensorInfo, off_value: TensorInfo) -> TensorInfo:
        need.dtype(indices, INTEGERS)
        need.at_least(0, depth=self.depth)
        same_quantization(need, on_value, off_value)
        for value in (on_value, off_value):
            need.equal(value.size, 1, Code.ELEMENT_COUNT, "it must have one element, not {actual}", tensor=value)
        need.per_tensor(on_value, off_value)
        axis = need.axis(self.axis, indices.rank + 1)
        return on_value.with_shape((*indices.shape[:axis], self.depth, *indices.shape[axis:]))


@descriptor
class TriluQueueDescriptor(QueueDescriptor):
    """Keeps the `upper` or the lower triangle of the last two axes, from diagonal `k` on, and zeroes the rest."""

    upper: bool = True
    k: Size = 0

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        need.rank(x, at_least=2)
        return x.with_shape(x.shape)


@descriptor
class ReverseSequenceQueueDescriptor(QueueDescriptor):
    """Reverses the first `lengths[b]` elements along `sequence_axis`, for each index b of `batch_axis`."""

    sequence_axis: int = 1
    batch_axis: int = 0

    def rule(self, need: Requirements, x: TensorInfo, lengths: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        sequence = need.axis(self.sequence_axis, x.rank, "sequence_axis")
        batch = need.axis(self.batch_axis, x.rank, "batch_axis")
        need.that(sequence != batch, Code.AXIS, "sequence_axis and batch_axis are both {actual}", actual=batch)
        need.shape(lengths, (x.shape[batch],))
        if need.dtype(lengths, INTEGERS) and lengths.value is not None and lengths.value.size:
            need.at_least(0, lengths=int(lengths.value.min()))
            message = "a length of {actual} exceeds the sequence's {expected}"
            need.at_most(int(lengths.value.max()), x.shape[sequence], Code.OUT_OF_BOUNDS, message, tensor=lengths)
        return x.with_shape(x.shape)
