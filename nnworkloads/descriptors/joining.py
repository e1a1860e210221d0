"""Operators that build a larger tensor from tensors or from copies of one."""

from enum import auto

from attrs import field

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.moved import Pairs, armnn_reals_and, as_number, replaced, same_quantization, storable
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.conditions import any_of, at_most, equal
from nnworkloads.shapes.dims import Shape
from nnworkloads.shapes.dtypes import NUMBERS, types
from nnworkloads.shapes.tensor import TensorInfo, format_shape

_TILED = types("float32 float16 qasymm_s8 qasymm_u8 qsymm_s8 qsymm_s16 int32")


def _common_shape(need: Requirements, first: TensorInfo, others: tuple[TensorInfo, ...], free: int | None) -> Shape:
    """The shape that all inputs have, except on the `free` axis."""
    shape = list(first.shape)
    for other in others:
        need.rank(other, len(shape))
        for axis, size in enumerate(other.shape):
            if axis != free and size != shape[axis]:
                message = "axis {} is {actual}, and must be {expected} like that of the inputs before it"
                shape[axis] = need.equal(size, shape[axis], Code.SHAPE_MISMATCH, message, axis, tensor=other)
    return tuple(shape)


@descriptor
class ConcatQueueDescriptor(QueueDescriptor):
    """Joins tensors along `axis`. Inputs whose quantisation differs from the output's are rescaled."""

    axis: int = 0
    fused_activation: FusedActivation = FusedActivation.NONE

    limits = Limits(types=armnn_reals_and("bool int32"))

    def rule(self, need: Requirements, input0: TensorInfo, *input: TensorInfo) -> TensorInfo:
        need.same_type(input0, *input)
        need.per_tensor(input0, *input)
        if self.fused_activation is not FusedActivation.NONE:
            need.dtype(input0, NUMBERS)
        axis = need.axis(self.axis, input0.rank)
        shape = _common_shape(need, input0, input, axis)
        return need.output(replaced(shape, axis, sum(other.shape[axis] for other in need.inputs)), input0)


MergerQueueDescriptor = ConcatQueueDescriptor


@descriptor
class StackQueueDescriptor(QueueDescriptor):
    """Joins tensors of one shape along a new `axis`. If given, `num_inputs` and `input_shape` are checked."""

    axis: int = 0
    num_inputs: int | None = None
    input_shape: Shape | None = None

    limits = Limits(types=armnn_reals_and("bool int32"), min_rank=1)

    def rule(self, need: Requirements, input0: TensorInfo, *input: TensorInfo) -> TensorInfo:
        count = len(need.inputs)
        same_quantization(need, input0, *input)
        need.per_tensor(input0, *input)
        if self.num_inputs is not None:
            need.equal(count, self.num_inputs, Code.INPUT_COUNT, "there are {actual} inputs, not num_inputs {expected}")
        if self.input_shape is not None:
            need.shape(input0, self.input_shape)
        axis = need.axis(self.axis, input0.rank + 1)
        shape = _common_shape(need, input0, input, None)
        return input0.with_shape((*shape[:axis], count, *shape[axis:]))


class PaddingMode(Choice):
    """What stands in front of `a b c`: constant `v v`, reflect `c b`, symmetric `b a`, edge `a a`, wrap `b c`."""

    CONSTANT = auto()
    REFLECT = auto()
    SYMMETRIC = auto()
    EDGE = auto()
    WRAP = auto()


@descriptor
class PadQueueDescriptor(QueueDescriptor):
    """Adds `pad_list[axis] = (before, after)` elements around each axis.

    `pad_value` is a stored value, as in Arm NN, and is by default the one that means zero: the zero point. A second
    input with one element gives it at run time instead.
    """

    pad_list: Pairs
    pad_value: int | float | None = field(default=None, converter=as_number)
    padding_mode: PaddingMode = PaddingMode.CONSTANT

    limits = Limits()

    def rule(self, need: Requirements, x: TensorInfo, value: TensorInfo | None = None) -> TensorInfo:
        mode = self.padding_mode
        need.per_tensor(x)
        need.at_least(0, pad_list=[amount for pair in self.pad_list for amount in pair])
        if self.pad_value is not None:
            storable(need, "pad_value", self.pad_value, x.dtype)
        if value is not None:
            same_quantization(need, x, value)
            need.equal(value.size, 1, Code.ELEMENT_COUNT, "it must have one element, not {actual}", tensor=value)
            need.that(self.pad_value is None, Code.PARAMETER, "give pad_value or a second input, not both")
            need.limit(False, Code.INPUT_COUNT, "Arm NN takes the value only as pad_value", tensor=value)
        need.one_per_axis(x, pad_list=self.pad_list)
        repeats = mode in (PaddingMode.EDGE, PaddingMode.WRAP)
        need.limit(not repeats, Code.PARAMETER, "Arm NN has no {actual} padding", actual=mode)
        for axis, (pair, extent) in enumerate(zip(self.pad_list, x.shape) if mode is not PaddingMode.CONSTANT else ()):
            for amount in dict.fromkeys(pair):
                least = 1 if repeats else amount + (mode is PaddingMode.REFLECT)
                message = "axis {}: {} padding of {} needs a size of at least {expected}, not {actual}"
                fits = any_of(equal(amount, 0), at_most(least, extent))
                need.that(fits, Code.OUT_OF_BOUNDS, message, axis, mode, amount, expected=least, actual=extent)
        return x.with_shape([before + extent + after for (before, after), extent in zip(self.pad_list, x.shape)])


@descriptor
class TileQueueDescriptor(QueueDescriptor):
    """Repeats the whole tensor `multiples[axis]` times along each axis."""

    multiples: Shape

    limits = Limits(types=_TILED)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        need.at_least(0, multiples=self.multiples)
        need.one_per_axis(x, multiples=self.multiples)
        return x.with_shape([extent * times for extent, times in zip(x.shape, self.multiples)])


@descriptor
class BroadcastToQueueDescriptor(QueueDescriptor):
    """Stretches axes of size 1, and adds leading axes, to reach `broadcast_to_shape`.

    With `bidirectional`, as in ONNX's Expand, the shape is also stretched to fit the input.
    """

    broadcast_to_shape: Shape
    bidirectional: bool = False

    limits = Limits(types=_TILED | types("int64"))

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        target = self.broadcast_to_shape
        need.per_tensor(x)
        need.at_least(0, broadcast_to_shape=target)
        if self.bidirectional:
            return x.with_shape(need.broadcast(x.shape, target))
        if len(target) < x.rank:
            need.abandon(Code.RANK, "{} has fewer axes than the input", format_shape(target))
        for axis, (size, wanted) in enumerate(zip(x.shape, target[len(target) - x.rank :])):
            message = "axis {} is {actual}, and must be 1 or {expected} to reach {}"
            fits = any_of(equal(size, 1), equal(size, wanted))
            need.that(fits, Code.BROADCAST, message, axis, format_shape(target), expected=wanted, actual=size)
        return x.with_shape(target)
