"""Operators that cut parts out of a tensor."""

from typing import NamedTuple

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.moved import armnn_reals_and, divided, replaced
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.options import DataLayout
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.conditions import at_most
from nnworkloads.shapes.dims import Dim, Shape, Size, ceil_div, maximum, minimum
from nnworkloads.shapes.dtypes import INTEGERS, QUANTIZED
from nnworkloads.shapes.tensor import TensorInfo

_FAR = 2**31 - 1  # Exporters write this, or more, for "as far as it goes".
_MOST_OUTPUTS = 2**16


@descriptor
class SliceQueueDescriptor(QueueDescriptor):
    """Cuts a box out of a tensor: `size` elements from `begin`, on each axis. Neither may be negative."""

    begin: Shape
    size: Shape

    limits = Limits(min_rank=1, max_rank=4)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        begin, size = self.begin, self.size
        if not len(begin) == len(size) == len(x.shape):
            need.at_least(0, begin=begin, size=size)
            need.one_per_axis(x, begin=begin, size=size)
        if x.quantization is not None:
            need.per_tensor(x)
        for axis, (start, count, extent) in enumerate(zip(begin, size, x.shape)):
            if type(start) is type(count) is type(extent) is int and 0 <= start <= start + count <= extent:
                continue
            message = "axis {}: {} must be at least 0, not {actual}"
            need.that(at_most(0, start), Code.PARAMETER, message, axis, "begin", expected=0, actual=start)
            need.that(at_most(0, count), Code.PARAMETER, message, axis, "size", expected=0, actual=count)
            message = "axis {}: begin {} + size {} = {actual} exceeds {expected}"
            need.at_most(start + count, extent, Code.OUT_OF_BOUNDS, message, axis, start, count)
        for output in need.declared:  # Making an info would take longer than all of the above.
            if output.shape == size and output.dtype is x.dtype and output.quantization is x.quantization and size:
                return output
        return x.with_shape(size)

    def box(self) -> tuple[slice, ...]:
        """The same cut as a NumPy index, once sizes are bound."""
        return tuple(slice(start, start + count) for start, count in zip(self.begin, self.size))


@descriptor
class DynamicSliceQueueDescriptor(QueueDescriptor):
    """Cuts a box of a known `size` out of a tensor, at a corner that is given at run time."""

    size: Shape

    def rule(self, need: Requirements, x: TensorInfo, begin: TensorInfo) -> TensorInfo:
        known = need.dtype(begin, INTEGERS) & need.shape(begin, (x.rank,))
        corner = begin.value.tolist() if known and begin.value is not None else (0,) * x.rank
        return SliceQueueDescriptor(begin=tuple(corner), size=self.size).rule(need, x)


class Cut(NamedTuple):
    """The elements that a strided slice takes from one axis. `start` means nothing if `length` is 0."""

    start: Size
    length: Size
    step: int

    def as_slice(self) -> slice:
        stop = self.start + self.length * self.step
        return slice(self.start, stop if stop >= 0 else None, self.step) if self.length else slice(0, 0)


@descriptor
class StridedSliceQueueDescriptor(QueueDescriptor):
    """Takes `begin:end:stride` from each axis as Python does: negative indices count from the end, and are clamped.

    Bit i of a mask changes entry i. `begin_mask` and `end_mask` leave that end open, `shrink_axis_mask` takes the one
    element at `begin` and drops the axis, `new_axis_mask` inserts an axis of size 1, and `ellipsis_mask` stands for
    all axes that have no entry. Axes after the last entry are kept whole. The default stride is 1.
    """

    begin: Shape
    end: Shape
    stride: tuple[int, ...] | None = None
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    data_layout: DataLayout = DataLayout.NHWC  # As in Arm NN, it changes nothing.

    limits = Limits(types=ARMNN_REALS, min_rank=1, max_rank=4)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        shape = self.resolve(need, x.shape)[1]
        message = "begin, end and stride have {actual} entries, and Arm NN needs one for each of the {expected} axes"
        need.limit(len(self.begin) == x.rank, Code.PARAMETER_LENGTH, message, expected=x.rank, actual=len(self.begin))
        for output in need.declared if x.dtype in QUANTIZED else ():
            message = "Arm NN needs the quantisation of the input"
            need.limit(output.quantization == x.quantization, Code.QUANTIZATION_MISMATCH, message, tensor=output)
        return x.with_shape(shape)

    def cuts(self, shape: Shape) -> list[Cut]:
        """What a valid slice takes from each axis of its input, with every mask applied."""
        return self.resolve(Requirements(), shape)[0]

    def resolve(self, need: Requirements, shape: Shape) -> tuple[list[Cut], Shape]:
        """The cut on each axis of the input, and the shape of the output."""
        strides = (1,) * len(self.begin) if self.stride is None else self.stride
        if not len(self.begin) == len(self.end) == len(strides):
            message = "begin, end and stride have {}, {} and {} entries, and need the same number"
            need.abandon(Code.PARAMETER_LENGTH, message, len(self.begin), len(self.end), len(strides))
        entries = range(len(strides))
        ellipses = [entry for entry in entries if self.ellipsis_mask >> entry & 1]
        indexed = [entry for entry in entries if not (self.ellipsis_mask | self.new_axis_mask) >> entry & 1]
        if len(ellipses) > 1:
            need.abandon(Code.PARAMETER, "ellipsis_mask marks the entries {}, and may mark only one", ellipses)
        if len(indexed) > len(shape):
            message = "{actual} entries each take an axis, but there are only {expected} axes"
            need.abandon(Code.PARAMETER_LENGTH, message, expected=len(shape), actual=len(indexed))
        if 0 in strides:
            need.abandon(Code.PARAMETER, "a stride cannot be 0, but they are {actual}", actual=list(strides))
        cuts: list[Cut] = []
        sizes: list[Size] = []
        for entry in range(len(strides) + (not ellipses)):
            if entry == len(strides) or entry in ellipses:
                whole = shape[len(cuts) :][: len(shape) - len(indexed)]
                cuts += [Cut(0, extent, 1) for extent in whole]
                sizes += whole
            elif entry not in indexed:
                sizes.append(1)
            else:
                axis, step = len(cuts), strides[entry]
                begin = None if self.begin_mask >> entry & 1 else self.begin[entry]
                if self.shrink_axis_mask >> entry & 1:
                    cuts.append(_single(need, axis, 0 if begin is None else begin, step, shape[axis]))
                else:
                    cuts.append(_cut(begin, None if self.end_mask >> entry & 1 else self.end[entry], step, shape[axis]))
                    sizes.append(cuts[-1].length)
        return cuts, tuple(sizes)


def _single(need: Requirements, axis: int, index: Size, step: int, extent: Size) -> Cut:
    need.that(step > 0, Code.PARAMETER, "axis {} is shrunk, so its stride must be positive, not {}", axis, step)
    message = "axis {}: index {} is outside its size of {expected}"
    need.at_most(index + 1, extent, Code.OUT_OF_BOUNDS, message, axis, index)
    need.at_most(-index, extent, Code.OUT_OF_BOUNDS, message, axis, index)
    return Cut(_from_front(index, extent), 1, 1)


def _from_front(index: Size, extent: Size) -> Size:
    is_negative = minimum(maximum(-index, 0), 1)
    return index + is_negative * extent


def _cut(begin: Size | None, end: Size | None, step: int, extent: Size) -> Cut:
    """Each end is clamped only on the side where it could add elements, which keeps symbolic lengths plain."""
    if not isinstance(extent, Dim) and not isinstance(begin, Dim) and not isinstance(end, Dim):
        start, stop, _ = slice(begin, end, step).indices(extent)
        return Cut(start, max(-((start - stop) // step), 0), step)
    first, last = (begin, end) if step > 0 else (end, begin)
    shift = 0 if step > 0 else 1  # Going down, the elements are those above `end`, up to and including `begin`.
    low, high = _edge(first, extent, shift, 0), _edge(last, extent, shift, extent)
    if first is not None and at_most(0, first) is not True:
        low = maximum(low, 0)
    if last is not None and at_most(last, -1) is not True:
        high = minimum(high, extent)
    return Cut(low if step > 0 else high - 1, ceil_div(maximum(high - low, 0), abs(step)), step)


def _edge(index: Size | None, extent: Size, shift: int, default: Size) -> Size:
    if index is None:
        return default
    if isinstance(index, int) and abs(index) >= _FAR:
        return extent if index > 0 else 0
    return _from_front(index, extent) + shift


@descriptor
class SplitterQueueDescriptor(QueueDescriptor):
    """Splits a tensor along `axis`, into parts of the given `sizes` or into `count` equal parts.

    One of the sizes may be -1, and takes the rest. With neither parameter, the declared outputs give the sizes.
    """

    axis: int = 0
    sizes: Shape | None = None
    count: int | None = None

    limits = Limits(types=armnn_reals_and("bool int32"))

    def rule(self, need: Requirements, x: TensorInfo) -> Infos:
        need.per_tensor(x)
        axis = need.axis(self.axis, x.rank)
        return tuple(x.with_shape(replaced(x.shape, axis, size)) for size in self._sizes(need, x, axis))

    def _sizes(self, need: Requirements, x: TensorInfo, axis: int) -> Shape:
        extent, sizes = x.shape[axis], self.sizes
        if self.count is not None and sizes is None:
            _check_count(need, self.count)
            return (divided(need, extent, self.count, "the size of axis {}", axis),) * self.count
        if sizes is None and all(output.has_rank and output.rank == x.rank for output in need.declared):
            sizes = tuple(output.shape[axis] for output in need.declared)
        if not sizes or self.count not in (None, len(sizes)):
            need.abandon(Code.PARAMETER, "give either the sizes of the parts, or their count")
        if sizes.count(-1) == 1:
            taken = sum(sizes) + 1
            message = "the other parts take {actual}, and axis {} has only {expected}"
            need.at_most(taken, extent, Code.OUT_OF_BOUNDS, message, axis)
            need.at_least(0, sizes=[size for size in sizes if size != -1])
            sizes = replaced(sizes, sizes.index(-1), extent - taken)
        else:
            need.at_least(0, sizes=sizes)
            message = "the sizes {} add up to {actual}, and axis {} has {expected}"
            need.equal(sum(sizes), extent, Code.SHAPE_MISMATCH, message, list(sizes), axis)
        need.stop_if_failed()
        return sizes


@descriptor
class UnstackQueueDescriptor(QueueDescriptor):
    """Gives one output for each index of `axis`, without that axis. A dynamic axis needs `count` to say how many."""

    axis: int = 0
    count: int | None = None

    limits = SplitterQueueDescriptor.limits  # Arm NN's parsers make it a Splitter and Reshapes.

    def rule(self, need: Requirements, x: TensorInfo) -> Infos:
        need.per_tensor(x)
        axis = need.axis(self.axis, x.rank)
        count = x.shape[axis] if self.count is None else self.count
        if isinstance(count, Dim):
            count = len(need.declared)
            if not count:
                need.abandon(Code.OUTPUT_COUNT, "axis {} is dynamic, so count must give the number of outputs", axis)
        _check_count(need, count)
        need.equal(x.shape[axis], count, Code.SHAPE_MISMATCH, "axis {} has {actual} parts, not {expected}", axis)
        output = x.with_shape(replaced(x.shape, axis))
        return tuple(output.with_shape(output.shape) for _ in range(count))


def _check_count(need: Requirements, count: int) -> None:
    if not 1 <= count <= _MOST_OUTPUTS:
        need.abandon(Code.PARAMETER, "the number of parts must be 1 to {}, not {actual}", _MOST_OUTPUTS, actual=count)
