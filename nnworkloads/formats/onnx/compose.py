"""The small steps of which rows compose an operator. Python numbers take the type of the tensor beside them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.reading import Node
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.conditions import any_of, equal
from nnworkloads.shapes.dims import Shape, Size, product
from nnworkloads.shapes.dtypes import FLOATS, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo, format_shape

Operand: TypeAlias = Tensor | float
_Op = TypeVar("_Op", bound=QueueDescriptor)


def shared(kind: type[_Op], **parameters: Any) -> _Op:
    """A descriptor that is made only once, as that takes longer than its rule. The parameters hold no dims."""
    return _made(kind, **parameters)  # type: ignore[arg-type, no-any-return]


@lru_cache(1024)
def _made(kind: Any, **parameters: Any) -> Any:
    return kind(**parameters)


def _sized(node: Node, kind: type[QueueDescriptor], **parameters: Any) -> QueueDescriptor:
    """Like `shared`, for parameters with dims. Equal dims have equal bounds only within one graph."""
    made, key = node.scope.draft.descriptors, (kind, *parameters.items())
    return made.get(key) or made.setdefault(key, kind(**parameters))


def _pair(node: Node, a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    if isinstance(a, Tensor):
        return a, b if isinstance(b, Tensor) else node.constant(b, a.info)
    assert isinstance(b, Tensor)
    return node.constant(a, b.info), b


def binary(node: Node, operation: str, a: Operand, b: Operand) -> Tensor:
    return node.add(shared(d.ElementwiseBinaryQueueDescriptor, operation=operation), *_pair(node, a, b))


def unary(node: Node, operation: str, x: Tensor) -> Tensor:
    return node.add(shared(d.ElementwiseUnaryQueueDescriptor, operation=operation), x)


def activate(node: Node, function: str, x: Tensor, **parameters: float) -> Tensor:
    return node.add(shared(d.ActivationQueueDescriptor, function=function, **parameters), x)


def compare(node: Node, operation: str, a: Operand, b: Operand) -> Tensor:
    return node.add(shared(d.ComparisonQueueDescriptor, operation=operation), *_pair(node, a, b))


def logical(node: Node, operation: str, a: Tensor, b: Tensor) -> Tensor:
    return node.add(shared(d.LogicalBinaryQueueDescriptor, operation=f"logical_{operation}"), a, b)


def select(node: Node, condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return node.add(shared(d.SelectQueueDescriptor), condition, *_pair(node, a, b))


def scaled(node: Node, x: Tensor, factor: float) -> Tensor:
    if x.info.dtype not in FLOATS and factor % 1:
        node.refuse(f"a factor of {factor} on integers")
    return x if factor == 1 else binary(node, "mul", x, factor)


def biased(node: Node, x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else binary(node, "add", x, bias)


def reduce(node: Node, operation: str, x: Tensor, axes: Sequence[int], keep_dims: bool = True) -> Tensor:
    """Reducing no axes changes nothing."""
    op = shared(d.ReduceQueueDescriptor, reduce_operation=operation, v_axis=tuple(axes), keep_dims=keep_dims)
    return node.add(op, x) if axes else x


def matmul(node: Node, a: Tensor, b: Tensor, **flags: bool) -> Tensor:
    return node.add(shared(d.BatchMatMulQueueDescriptor, **flags), a, b)


def cast(node: Node, x: Tensor, dtype: DataType) -> Tensor:
    return x if x.info.dtype is dtype else node.add(shared(d.CastQueueDescriptor, output_type=dtype), x)


def widened(node: Node, x: Tensor) -> Tensor:
    """16-bit floats as float32, so that a composed operator rounds once."""
    return cast(node, x, DataType.FLOAT32) if x.info.dtype in (DataType.FLOAT16, DataType.BFLOAT16) else x


def storage(x: Tensor) -> DataType:
    """The type as ONNX sees it: a quantised one as its plain integers."""
    return DataType(x.info.dtype.numpy)


def retyped(node: Node, x: Tensor, quantization: Quantization | None) -> Tensor:
    """The same stored integers with another quantisation, or with none."""
    if x.info.quantization == quantization:
        return x
    info = TensorInfo(x.info.shape, storage(x), quantization, value=x.info.value)
    if info.value is not None:
        return Tensor(x.name, info)
    return node.add(d.CastQueueDescriptor(output_type=info.dtype, quantization=quantization), x)


def plain(node: Node, x: Tensor) -> Tensor:
    return retyped(node, x, None)


def reshape(node: Node, x: Tensor, shape: Sequence[Size]) -> Tensor:
    info, shape = x.info, tuple(shape)
    if shape == info.shape:
        return x
    CAPS.enforce("rank", len(shape), "the new shape")
    if info.value is not None and product(shape) == info.size and all(type(s) is int and s > 0 for s in shape):
        return Tensor(x.name, TensorInfo(shape, info.dtype, info.quantization, value=info.value.reshape(shape)))  # type: ignore[arg-type]
    return node.add(_sized(node, d.ReshapeQueueDescriptor, target_shape=shape), x)


def insert_axis(node: Node, x: Tensor, axis: int) -> Tensor:
    shape = x.info.shape
    return reshape(node, x, (*shape[:axis], 1, *shape[axis:]))


def drop_axis(node: Node, x: Tensor, axis: int) -> Tensor:
    return reshape(node, x, x.info.shape[:axis] + x.info.shape[axis + 1 :])


def along(node: Node, x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis."""
    return reshape(node, x, (x.info.size, *(1,) * (rank - axis - 1)))


def transpose(node: Node, x: Tensor, order: Sequence[int]) -> Tensor:
    """A constant is transposed as a view."""
    order = tuple(order)
    if order == tuple(range(len(x.info.shape))):
        return x
    op = shared(d.TransposeQueueDescriptor, dim_mappings=order)
    if x.info.value is None:
        return node.add(op, x)
    return Tensor(x.name, op.rule(node.need, x.info).with_value(x.info.value.transpose(order)))


def move_axis(node: Node, x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(len(x.info.shape)))
    order.insert(target, order.pop(source))
    return transpose(node, x, order)


def cut(node: Node, x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    size = list(x.info.shape)
    begin: list[Size] = [0] * len(size)
    if start == 0 and length == size[axis]:
        return x
    begin[axis], size[axis] = start, length
    return node.add(d.SliceQueueDescriptor(begin=tuple(begin), size=tuple(size)), x)


def split(node: Node, x: Tensor, axis: int, count: int) -> tuple[Tensor, ...]:
    return (x,) if count == 1 else node.add_layer(shared(d.SplitterQueueDescriptor, axis=axis, count=count), [x])


def concat(node: Node, tensors: Sequence[Tensor], axis: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else node.add(shared(d.ConcatQueueDescriptor, axis=axis), *tensors)


def gather(node: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return node.add(shared(d.GatherQueueDescriptor, axis=axis, negative_indices=True), x, indices)


def pad(node: Node, x: Tensor, axis: int, before: Size, after: Size, value: float = 0) -> Tensor:
    pairs = tuple((before, after) if other == axis else (0, 0) for other in range(len(x.info.shape)))
    return x if before == after == 0 else node.add(d.PadQueueDescriptor(pad_list=pairs, pad_value=value), x)


def broadcast_to(node: Node, x: Tensor, shape: Shape) -> Tensor:
    return x if x.info.shape == shape else node.add(d.BroadcastToQueueDescriptor(broadcast_to_shape=shape), x)


def require_broadcast(node: Node, x: Tensor, shape: Shape) -> None:
    """ONNX's unidirectional broadcasting: `x` stretches to the shape, and never the other way."""
    node.need.rank(x.info, *range(len(shape) + 1))
    for size, extent in zip(x.info.shape[::-1], shape[::-1]):
        fits = any_of(equal(size, 1), equal(size, extent))
        node.need.that(fits, Code.BROADCAST, "it does not stretch to {}", format_shape(shape), tensor=x.info)
    node.need.stop_if_failed()


def fill(node: Node, shape: Sequence[Size], dtype: DataType, value: float = 0) -> Tensor:
    return node.add(d.FillQueueDescriptor(shape=tuple(shape), dtype=dtype, value=value))


def count_up(node: Node, start: Size, limit: Size) -> Tensor:
    return node.add(d.RangeQueueDescriptor(start=start, limit=limit, dtype=DataType.INT64))


def shape_in_run(node: Node, x: Tensor) -> Tensor:
    """The shape as a layer reads it off the tensor."""
    return node.add(shared(d.ShapeQueueDescriptor, dtype=DataType.INT64), x)


def of_sizes(node: Node, sizes: Sequence[Size], shape: tuple[int, ...], dtype: DataType = DataType.INT64) -> Tensor:
    """A tensor whose elements are these ints and dims."""
    if all(type(size) is int and abs(size) < 2**63 for size in sizes):
        return node.constant(np.array(sizes, np.int64).astype(dtype.numpy).reshape(shape))
    return node.add(_sized(node, d.ConstantQueueDescriptor, values=tuple(sizes), shape=shape, dtype=dtype))
