"""Steps that the rows of the data-moving operators share."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.moved import Pairs, replaced
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering
from nnworkloads.formats.tflite.reading import Operator
from nnworkloads.formats.tflite.schema import type_code
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Dim, Size
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo

_Value = TypeVar("_Value")


def one_int(op: Operator, position: int) -> int:
    return _only(op.ints(position), position)


def one_size(op: Operator, position: int) -> Size:
    return _only(op.sizes(position), position)


def _only(values: Sequence[_Value], position: int) -> _Value:
    if len(values) != 1:
        raise FormatError(f"input {position} must have one element, not {len(values)}")
    return values[0]


def pairs(op: Operator, position: int) -> Pairs:
    """An input of shape [n, 2]."""
    sizes = op.sizes(position)
    if len(sizes) % 2:
        raise FormatError(f"input {position} must hold pairs, not {len(sizes)} elements")
    return tuple(zip(sizes[::2], sizes[1::2]))


def step(
    out: Lowering, builtin: str, inputs: Sequence[Tensor], result: Tensor | TensorInfo, *table: str, **options: Any
) -> Tensor:
    """Adds an operator with one output: the given tensor, or a temporary one with the given info."""
    tensor = result if isinstance(result, Tensor) else out.temporary(result)
    out.operator(builtin, inputs, [tensor], *table, **options)
    return tensor


def element(value: Any, like: TensorInfo) -> Tensor:
    """A constant of stored values, with the type and quantisation of another tensor."""
    with np.errstate(over="ignore"):
        array = np.array(value, like.dtype.numpy)
    return Tensor("constant", like.with_shape(array.shape).with_value(array))


def _holder(out: Lowering, size: Dim, nearby: Sequence[Tensor]) -> tuple[Tensor, int] | None:
    """A tensor that has this size, and the axis on which it has it."""

    def candidates() -> Iterator[Tensor]:
        yield from (*nearby, *out.inputs)
        yield from (t for op in out.operators for t in (*op.inputs, *op.outputs) if t is not None)

    return next(((t, t.info.shape.index(size)) for t in candidates() if size in t.info.shape), None)


def sizes_tensor(out: Lowering, sizes: Any, *nearby: Tensor) -> Tensor:
    """An int32 tensor of ints and dims. A run takes each dim from the shape of a tensor that has it."""
    values = np.array(sizes, object)
    flat = list(values.flat)
    if not any(isinstance(size, Dim) for size in flat):
        return out.ints(sizes)
    parts, order = [out.ints([0 if isinstance(size, Dim) else size for size in flat])], list(range(len(flat)))
    length = len(flat)
    for at, size in enumerate(flat):
        if isinstance(size, Dim):
            if (holder := _holder(out, size, nearby)) is None:
                raise UnsupportedError(f"no earlier tensor has the dynamic size {size}; fix its dims first")
            tensor, axis = holder
            info = TensorInfo((tensor.info.rank,), DataType.INT32)
            parts.append(step(out, "SHAPE", [tensor], info, "ShapeOptions", out_type=type_code(info.dtype)))
            order[at], length = length + axis, length + tensor.info.rank
    joined = step(out, "CONCATENATION", parts, TensorInfo((length,), DataType.INT32), "ConcatenationOptions")
    positions = out.ints(np.reshape(order, values.shape).tolist())
    return step(out, "GATHER", [joined, positions], TensorInfo(values.shape, DataType.INT32), "GatherOptions")


def reshaped(out: Lowering, x: Tensor, target: Tensor | Sequence[Size]) -> Tensor:
    """Reshapes into a given tensor, or else to a shape, which may need no operator."""
    if not isinstance(target, Tensor):
        info = x.info.with_shape(target)
        if info.shape == x.info.shape:
            return x
        if x.info.value is not None:
            return Tensor(x.name, info.with_value(x.info.value.reshape(info.static_shape)))
        target = out.temporary(info)
    shape = list(target.info.shape)
    dims = [size for size in shape if isinstance(size, Dim)]
    if dims and 0 not in shape:  # One size need not be given: preferably one that the input's shape lacks.
        shape[shape.index(next((size for size in dims if size not in x.info.shape), dims[0]))] = -1
    sizes = sizes_tensor(out, shape, x)
    return step(out, "RESHAPE", [x, sizes], target, "ReshapeOptions", new_shape=sizes.info.value)


def taken(out: Lowering, x: Tensor, axis: int, indices: Sequence[int]) -> Tensor:
    info = x.info.with_shape(replaced(x.info.shape, axis, len(indices)))
    return step(out, "GATHER", [x, out.ints(list(indices))], info, "GatherOptions", axis=axis)


def fixed(size: Size) -> int:
    if isinstance(size, Dim):
        raise UnsupportedError(f"TFLite needs a static size in place of {size}; fix its dims first")
    return size


def emit_into(
    op: Operator,
    descriptor: QueueDescriptor,
    inputs: Sequence[Tensor],
    indices: Sequence[int | None],
    declared: Sequence[TensorInfo],
) -> None:
    """Like `emit`, for a descriptor whose outputs are not the operator's. `indices` has their tensors, or None."""
    names = [f"{op.name}/unused" if index is None else op.scope.declared(index)[0] for index in indices]
    outputs = op.scope.builder.add_layer(
        descriptor, inputs, outputs=declared, output_names=names, name=op.name, index=op.index
    )
    for index, tensor in zip(indices, outputs):
        if index is not None:
            op.scope.define(index, tensor)
