"""The elements of small integer and boolean tensors, so that computed shapes need no run.

Elements are ints and dims, or bools and conditions, in object arrays. They equal what the kernels compute: where that
is in doubt, as when a value would wrap around, they stay unknown.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from nnworkloads.descriptors import catalog as ops
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.conditions import Condition, Truth, all_of, any_of, at_most, equal, negate
from nnworkloads.shapes.dims import Dim, Size, bounds, maximum, minimum
from nnworkloads.shapes.dtypes import INTEGERS, Array, DataType
from nnworkloads.shapes.tensor import TensorInfo

MOST_ELEMENTS = 64
_CARRIED = INTEGERS | {DataType.BOOL}


class _Unknown(Exception):
    """The result cannot be told before a run."""


def elements_of(tensor: Tensor) -> Array | None:
    """The tensor's elements if they are known before a run: its constant value, or an object array with dims."""
    return tensor.elements if tensor.info.value is None else tensor.info.value


def evaluate(op: QueueDescriptor, inputs: Sequence[Tensor], outputs: Sequence[TensorInfo]) -> Sequence[Array] | None:
    """The elements of each output of a valid layer, if they follow from shapes and known elements alone."""
    if not outputs or outputs[0].dtype not in _CARRIED or not all(map(_is_small, outputs)):
        return None
    try:
        if isinstance(op, ops.ShapeQueueDescriptor | ops.RankQueueDescriptor):
            shape = inputs[0].info.shape
            result: Any = shape if isinstance(op, ops.ShapeQueueDescriptor) else len(shape)
        elif rule := _RULES.get(type(op)):
            result = rule(op, outputs[0], *map(_known, inputs))
        else:
            return None
        parts = result if isinstance(result, list) else [result]
        return [_stored(part, info) for part, info in zip(parts, outputs, strict=True)]
    except _Unknown:
        return None


def _is_small(info: TensorInfo) -> bool:
    """An empty tensor can still have a huge axis."""
    if not info.is_static or info.quantization is not None:
        return False
    return math.prod(filter(None, info.static_shape)) <= MOST_ELEMENTS


def _known(tensor: Tensor) -> Array:
    elements = elements_of(tensor)
    if elements is None or tensor.info.dtype not in _CARRIED or not _is_small(tensor.info):
        raise _Unknown
    return elements.astype(object, copy=False)


def _stored(values: Any, info: TensorInfo) -> Array:
    """A dim without an upper bound is taken to fit 32 bits, as the sizes of tensors do."""
    elements = np.array(values, object)
    if elements.size != info.size:  # A static shape is declared that holds only on a condition.
        raise _Unknown
    if info.dtype is not DataType.BOOL:
        least, most = info.dtype.range
        for low, high in map(bounds, elements.flat):
            is_open = low == -(2**63) and high != low
            if most < 2**31 - 1 and high is None:
                raise _Unknown
            if max(low, high or low) > most or (low < least and not (is_open and least <= -(2**31))):
                raise _Unknown
    return elements.reshape(info.static_shape)


def _ints(values: Any) -> Array:
    elements = np.array(values, object)
    if any(isinstance(value, Dim) or abs(value) >= 2**63 for value in elements.flat):
        raise _Unknown
    return elements.astype(np.int64)


def _unknown(*_: Any) -> NoReturn:
    raise _Unknown


def each(function: Callable[..., Any], *arrays: Array) -> Array:
    """The function of the arrays' elements, as an object array, even at rank 0."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _divisor(size: Size) -> Size:
    if size == 0 or (isinstance(size, Dim) and size.min < 1):
        raise _Unknown
    return size


def _truncating_divide(a: Size, b: Size) -> Size:
    if not isinstance(b, Dim) and b < 0:
        a, b = -a, -b
    return maximum(a, 0) // _divisor(b) - maximum(-a, 0) // b


def _choose(truth: Truth, a: Any, b: Any) -> Any:
    if isinstance(truth, Condition) and a != b:
        raise _Unknown
    return a if truth is True else b


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncating_divide,
    "floor_div": lambda a, b: a // _divisor(b),
    "floor_mod": lambda a, b: a % _divisor(b),
    "truncate_mod": lambda a, b: a - b * _truncating_divide(a, b),
    "maximum": maximum,
    "minimum": minimum,
    "neg": operator.neg,
    "abs": lambda a: maximum(a, -a),
    "sign": lambda a: minimum(maximum(a, -1), 1),
    "equal": equal,
    "not_equal": lambda a, b: negate(equal(a, b)),
    "less": lambda a, b: at_most(a + 1, b),
    "less_or_equal": at_most,
    "greater": lambda a, b: at_most(b + 1, a),
    "greater_or_equal": lambda a, b: at_most(b, a),
    "logical_not": negate,
    "logical_and": all_of,
    "logical_or": any_of,
    "logical_xor": lambda a, b: any_of(all_of(a, negate(b)), all_of(negate(a), b)),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": maximum,
    "min": minimum,
    "any": any_of,
    "all": all_of,
}


def _numbers(array: Array) -> Any:
    """Decided truths as 0 and 1."""
    return each(lambda value: _choose(value, 1, 0) if isinstance(value, bool | Condition) else value, array)


def _unfused(op: ops.ElementwiseBinaryQueueDescriptor | ops.ConcatQueueDescriptor) -> Any:
    if op.fused_activation is not ops.FusedActivation.NONE:
        raise _Unknown
    return op


def _operation(op: Any, _: TensorInfo, *arrays: Array) -> Any:
    return each(_OPERATIONS.get(op.operation, _unknown), *arrays)


def _cast(_: Any, output: TensorInfo, x: Array) -> Any:
    if output.dtype is not DataType.BOOL:
        return _numbers(x)
    return each(lambda value: value if isinstance(value, bool | Condition) else negate(equal(value, 0)), x)


def _reduce(op: ops.ReduceQueueDescriptor, output: TensorInfo, x: Array) -> Any:
    function, axes = _REDUCTIONS.get(op.reduce_operation), op.axes(x.ndim)
    if function is None or not x.size or (output.dtype is DataType.BOOL) != (op.reduce_operation in ("any", "all")):
        raise _Unknown
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(output.static_shape), -1)
    return tuple(reduce(function, row) for row in rows)


def _gather(op: ops.GatherQueueDescriptor, _: TensorInfo, x: Array, indices: Array) -> Any:
    positions, extent = _ints(indices), x.shape[op.axis]
    if op.batch_dims or np.any((positions >= extent) | (positions < -extent * op.negative_indices)):
        raise _Unknown
    return x.take(positions, op.axis)


def _slice(op: ops.SliceQueueDescriptor, _: TensorInfo, x: Array) -> Any:
    _ints((op.begin, op.size))
    return x[op.box()]


def _strided_slice(op: ops.StridedSliceQueueDescriptor, _: TensorInfo, x: Array) -> Any:
    cuts = op.cuts(x.shape)
    _ints([cut[:2] for cut in cuts])
    return x[tuple(cut.as_slice() for cut in cuts)]


def _split(op: ops.SplitterQueueDescriptor, _: TensorInfo, x: Array) -> Any:
    if op.sizes is None:
        return np.split(x, op.count, op.axis) if op.count else _unknown()
    sizes = _ints(op.sizes)
    sizes[sizes < 0] = x.shape[op.axis] - sizes.sum() - 1
    return np.split(x, np.cumsum(sizes)[:-1], op.axis)


def _pad(op: ops.PadQueueDescriptor, output: TensorInfo, x: Array, *value: Array) -> Any:
    if op.padding_mode is not ops.PaddingMode.CONSTANT or value:
        raise _Unknown
    result = np.full(output.static_shape, _scalar(op.pad_value or 0, output), object)
    inside: Any = (..., *(slice(before, before + size) for (before, _), size in zip(_ints(op.pad_list), x.shape)))
    result[inside] = x
    return result


def _broadcast(_: Any, output: TensorInfo, x: Array) -> Any:
    if any(size not in (1, wanted) for size, wanted in zip(x.shape[::-1], output.shape[::-1])):
        raise _Unknown
    return np.broadcast_to(x, output.static_shape)


def _scalar(value: float, output: TensorInfo) -> int:
    return bool(value) if output.dtype is DataType.BOOL else int(value)


def _constant(op: ops.ConstantQueueDescriptor, output: TensorInfo, *given: Array) -> Any:
    return given[0] if given else _cast(op, output, np.array(op.values, object))


def _same(_: Any, __: TensorInfo, x: Array) -> Array:
    return x


# Each takes the descriptor, the first output's info, and the inputs' elements. A list has one item for each output.
_RULES: dict[type[QueueDescriptor], Callable[..., Any]] = {
    ops.BroadcastToQueueDescriptor: _broadcast,
    ops.CastQueueDescriptor: _cast,
    ops.ComparisonQueueDescriptor: lambda op, y, a, b: _operation(op, y, _numbers(a), _numbers(b)),
    ops.ConcatQueueDescriptor: lambda op, _, *parts: np.concatenate(parts, _unfused(op).axis),
    ops.ConstantQueueDescriptor: _constant,
    ops.ElementwiseBinaryQueueDescriptor: lambda op, y, a, b: _operation(_unfused(op), y, a, b),
    ops.ElementwiseUnaryQueueDescriptor: _operation,
    ops.FillQueueDescriptor: lambda op, y, *_: (_scalar(op.value, y),) * y.size,
    ops.GatherQueueDescriptor: _gather,
    ops.LogicalBinaryQueueDescriptor: _operation,
    ops.MemCopyQueueDescriptor: _same,
    ops.PadQueueDescriptor: _pad,
    ops.RangeQueueDescriptor: lambda op, y: tuple(op.start + step * op.delta for step in range(y.size)),
    ops.ReduceQueueDescriptor: _reduce,
    ops.ReshapeQueueDescriptor: _same,
    ops.ReverseV2QueueDescriptor: lambda op, _, x, axis=None: np.flip(x, op.axes) if axis is None else _unknown(),
    ops.SelectQueueDescriptor: lambda _, __, *arrays: each(_choose, *arrays),
    ops.SliceQueueDescriptor: _slice,
    ops.SplitterQueueDescriptor: _split,
    ops.StackQueueDescriptor: lambda op, _, *parts: np.stack(parts, op.axis),
    ops.StridedSliceQueueDescriptor: _strided_slice,
    ops.TileQueueDescriptor: lambda op, _, x: np.tile(x, _ints(op.multiples)),
    ops.TransposeQueueDescriptor: lambda op, _, x: x.transpose(op.dim_mappings),
    ops.UnstackQueueDescriptor: lambda op, _, x: list(np.moveaxis(x, op.axis, 0)),
}
