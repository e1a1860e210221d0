"""Operators that combine or rank the elements along axes."""

from enum import auto

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_NUMBERS, ARMNN_REALS, in_armnn
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.conditions import at_most
from nnworkloads.shapes.dims import Shape, Size
from nnworkloads.shapes.dtypes import NUMBERS, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

_BOOL = types("bool")
_ORDERED = NUMBERS | _BOOL


class ReduceOperation(Choice):
    SUM = auto()
    MAX = auto()
    MEAN = auto()
    MIN = auto()
    PROD = auto()
    ANY = auto()
    ALL = auto()

    @property
    def types(self) -> frozenset[DataType]:
        """The types that it takes."""
        return _BOOL if self in ("any", "all") else _ORDERED if self in ("max", "min") else NUMBERS


class ArgMinMaxFunction(Choice):
    MIN = auto()
    MAX = auto()


def _reduced(need: Requirements, x: TensorInfo, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    if keep_dims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    shape = tuple([size for axis, size in enumerate(x.shape) if axis not in axes])
    return (1,) if not shape and need.declared and len(need.declared[0].shape) == 1 else shape


def _index_type(need: Requirements, given: DataType | None, allowed: frozenset[DataType], port: int) -> DataType:
    output = need.declared[port] if port < len(need.declared) else None
    dtype = given or (output.dtype if output else DataType.INT32)
    if dtype not in allowed:
        message, expected = "indices are {expected}, not {actual}", " or ".join(sorted(allowed))
        need.abandon(Code.DATA_TYPE, message, tensor=output, expected=expected, actual=dtype)
    return dtype


def _indices_fit(need: Requirements, size: Size, dtype: DataType) -> None:
    if isinstance(size, int):  # A condition on a dynamic size would only be noise.
        message = "the axis has {actual} elements, and {} can index {expected}"
        need.at_most(size, dtype.range[1] + 1, Code.TOO_LARGE, message, dtype)


@descriptor
class ReduceQueueDescriptor(QueueDescriptor):
    """Combines the elements along the axes in `v_axis`, or along all axes if that is empty, as in Arm NN.

    With no axis left the result is a scalar, which may also be declared as `[1]`. Plain integers wrap around, and their
    mean is truncated. Reducing no elements gives the operation's identity, and a mean of NaN, or of zero if not float.
    """

    v_axis: tuple[int, ...] = ()
    keep_dims: bool = False
    reduce_operation: ReduceOperation = ReduceOperation.SUM

    limits = Limits(types=ARMNN_NUMBERS)

    def axes(self, rank: int) -> tuple[int, ...]:
        """The reduced axes of a valid input, in order and counted from the front."""
        return tuple(sorted({axis % rank for axis in self.v_axis} or range(rank)))

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, self.reduce_operation.types)
        need.per_tensor(x)
        axes = {need.axis(axis, x.rank) for axis in self.v_axis}
        need.that(len(axes) == len(self.v_axis), Code.AXIS, "the axes {actual} name one twice", actual=self.v_axis)
        return need.output(_reduced(need, x, self.axes(x.rank), self.keep_dims), x)


@descriptor
class MeanQueueDescriptor(QueueDescriptor):
    """Reduce with the operation `mean`."""

    axis: tuple[int, ...] = ()
    keep_dims: bool = False

    limits = Limits(types=ARMNN_REALS)

    def general(self) -> ReduceQueueDescriptor:
        return ReduceQueueDescriptor(v_axis=self.axis, keep_dims=self.keep_dims, reduce_operation=ReduceOperation.MEAN)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        return self.general().rule(need, x)


@descriptor
class ArgMinMaxQueueDescriptor(QueueDescriptor):
    """The index of the least or greatest element along an axis: of equal ones the first, unless `select_last_index`.

    Indices have `output_type`, or else the declared type, or else int32. A scalar result may also be declared as `[1]`.
    """

    function: ArgMinMaxFunction = ArgMinMaxFunction.MIN
    axis: int = -1
    output_type: DataType | None = None
    keep_dims: bool = False
    select_last_index: bool = False

    limits = Limits(types=ARMNN_NUMBERS | {DataType.INT64})

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, _ORDERED)
        need.per_tensor(x)
        in_armnn(need, not self.keep_dims, "keep_dims", True)
        in_armnn(need, not self.select_last_index, "select_last_index", True)
        axis, dtype = need.axis(self.axis, x.rank), _index_type(need, self.output_type, types("int32 int64"), 0)
        need.that(at_most(1, x.shape[axis]), Code.EMPTY, "axis {} has no elements to choose from", axis)
        _indices_fit(need, x.shape[axis], dtype)
        return TensorInfo(_reduced(need, x, (axis,), self.keep_dims), dtype)


@descriptor
class CumSumQueueDescriptor(QueueDescriptor):
    """Running sums along an axis, from its end if `reverse`. An `exclusive` sum leaves out the element itself."""

    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, NUMBERS)
        need.per_tensor(x)
        need.axis(self.axis, x.rank)
        return need.output(x.shape, x)


@descriptor
class TopKQueueDescriptor(QueueDescriptor):
    """The `k` largest or smallest elements along an axis in order, and their indices. Equal ones keep their order.

    Indices have `output_type`, or else the declared type, or else int32.
    """

    k: Size = 1
    axis: int = -1
    largest: bool = True
    output_type: DataType | None = None

    def rule(self, need: Requirements, x: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        need.dtype(x, NUMBERS)
        need.per_tensor(x)
        need.at_least(0, k=self.k)
        axis, dtype = need.axis(self.axis, x.rank), _index_type(need, self.output_type, types("int16 int32 int64"), 1)
        message = "k is {actual}, but axis {} has only {expected} elements"
        need.at_most(self.k, x.shape[axis], Code.OUT_OF_BOUNDS, message, axis)
        _indices_fit(need, x.shape[axis], dtype)
        need.stop_if_failed()
        shape = (*x.shape[:axis], self.k, *x.shape[axis + 1 :])
        return x.with_shape(shape), TensorInfo(shape, dtype)
