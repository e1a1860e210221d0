"""Operators whose results follow from parameters and shapes, and not from the elements of an input."""

from attrs import field

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code, Severity
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.moved import armnn_reals_and, as_number, shape_in, storable
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.dims import Dim, Shape, Size, ceil_div, maximum, product
from nnworkloads.shapes.dtypes import FLOATS, INTEGERS, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

_MEASURABLE = armnn_reals_and("qsymm_s8 int32")


def _check_sizes_fit(need: Requirements, name: str, values: Shape, dtype: DataType) -> None:
    """A dynamic size is taken to fit. It is checked once it is bound."""
    for value in values:
        if not isinstance(value, Dim):
            storable(need, name, value, dtype)


@descriptor
class ConstantQueueDescriptor(QueueDescriptor):
    """Gives a fixed tensor: its one input, which Arm NN keeps as a member, or else `values`, which may be dims.

    `values` are laid out in `shape`, by default as a vector, and have the type `dtype`.
    """

    values: Shape | None = None
    shape: tuple[int, ...] | None = None
    dtype: DataType = DataType.INT32

    limits = Limits(types=_MEASURABLE)

    def rule(self, need: Requirements, layer_output: TensorInfo | None = None) -> TensorInfo:
        if layer_output is not None and self.values is None:
            return layer_output.with_shape(layer_output.shape)
        if layer_output is not None or self.values is None:
            need.abandon(Code.INPUT_COUNT, "give the tensor either as the parameter values, or as an input")
        shape = (len(self.values),) if self.shape is None else self.shape
        need.at_least(0, shape=shape)
        message = "there are {actual} values for a shape of {expected} elements"
        need.equal(len(self.values), product(shape), Code.ELEMENT_COUNT, message)
        _check_sizes_fit(need, "the value", self.values, self.dtype)
        output = TensorInfo(shape, self.dtype)
        need.dtype(output, _MEASURABLE, severity=Severity.LIMIT)
        return output


@descriptor
class FillQueueDescriptor(QueueDescriptor):
    """Gives a tensor with `value` everywhere: of `shape`, or, as in Arm NN, of the shape that its one input lists.

    The type is `dtype`, or else the declared output's, or else float32. For a quantised type, `value` is stored as is.
    """

    value: int | float = field(default=0, converter=as_number)
    shape: Shape | None = None
    dtype: DataType | None = None

    limits = Limits()

    def rule(self, need: Requirements, dims: TensorInfo | None = None) -> TensorInfo:
        if (dims is None) == (self.shape is None):
            need.abandon(Code.INPUT_COUNT, "give the shape either as the parameter shape, or as an input")
        shape = self.shape or () if dims is None else shape_in(need, dims)
        need.at_least(0, shape=shape)
        dtype = self.dtype or (need.declared[0].dtype if need.declared else DataType.FLOAT32)
        if self.value is None:
            need.abandon(Code.PARAMETER, "value must be a number")
        storable(need, "value", self.value, dtype)
        output = need.output(shape, TensorInfo((), dtype))
        need.dtype(output, types("bfloat16 float16 float32 int32"), severity=Severity.LIMIT)
        return output


@descriptor
class RangeQueueDescriptor(QueueDescriptor):
    """Counts from `start` in steps of `delta`, and stops before `limit`."""

    start: Size = 0
    limit: Size
    delta: int = 1
    dtype: DataType = DataType.INT32

    def rule(self, need: Requirements) -> TensorInfo:
        if not self.delta:
            need.abandon(Code.PARAMETER, "delta cannot be 0")
        span = self.limit - self.start if self.delta > 0 else self.start - self.limit
        count = ceil_div(maximum(span, 0), abs(self.delta))
        output = TensorInfo((count,), self.dtype)
        if need.dtype(output, FLOATS | INTEGERS) and count != 0:
            _check_sizes_fit(need, "the value", (self.start, self.start + (count - 1) * self.delta), self.dtype)
        return output


@descriptor
class ShapeQueueDescriptor(QueueDescriptor):
    """Gives the sizes of the input's axes, as int32 or int64."""

    dtype: DataType = DataType.INT32

    limits = Limits(types=_MEASURABLE)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        if self.dtype not in (DataType.INT32, DataType.INT64):
            need.abandon(Code.PARAMETER, "dtype must be int32 or int64, not {actual}", actual=self.dtype)
        need.limit(self.dtype is DataType.INT32, Code.DATA_TYPE, "Arm NN gives shapes only as int32")
        _check_sizes_fit(need, "the size", x.shape, self.dtype)
        return TensorInfo((x.rank,), self.dtype)


@descriptor
class RankQueueDescriptor(QueueDescriptor):
    """Gives the number of the input's axes as an int32 scalar, which may be declared with the shape [1]."""

    limits = Limits(types=_MEASURABLE)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        return TensorInfo((1,) if need.declared and need.declared[0].shape == (1,) else (), DataType.INT32)
