"""What is known of a tensor before a run, beyond the integers that the graph's own shape arithmetic carries.

Exporters compute sizes through floats, as in Cast, Mul, Floor, Cast. Those are followed here, on demand.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, lru_cache, reduce
from operator import add, mul, sub
from typing import Any

import numpy as np
from attrs import evolve, frozen

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.formats.onnx.draft import Draft
from nnworkloads.graph.graph import Tensor
from nnworkloads.graph.shape_arithmetic import MOST_ELEMENTS, each, elements_of, evaluate
from nnworkloads.shapes.conditions import Condition
from nnworkloads.shapes.dims import Dim, Size, bounds, ceil_div, maximum, minimum
from nnworkloads.shapes.dtypes import INTEGERS, Array, DataType
from nnworkloads.shapes.tensor import TensorInfo

_DEEPEST = 24
_VERIFIED = 1 << 16  # A rounded float32 product is taken for a ratio if they agree at every size below this.
_FLOATS = (DataType.FLOAT32, DataType.FLOAT64)
_KEEP_ALL = (d.ReshapeQueueDescriptor, d.TransposeQueueDescriptor, d.BroadcastToQueueDescriptor, d.TileQueueDescriptor)
_PICK = (d.ConcatQueueDescriptor, d.SliceQueueDescriptor, d.StridedSliceQueueDescriptor, d.GatherQueueDescriptor)
_STATIC: dict[str, Any] = {
    name: getattr(np, name) for name in ("add", "power", "maximum", "minimum", "floor", "ceil", "sqrt", "reciprocal")
}
_STATIC |= {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "round": np.rint}
_WHOLE: dict[str, Any] = {"add": add, "sub": sub, "mul": mul, "maximum": maximum, "minimum": minimum}


@frozen
class _Unrounded:
    """A size times or over a number, which is a size again once it is rounded."""

    size: Size
    by: Size | float
    divides: bool


class _Unknown(Exception):
    pass


def times(size: Size, factor: float, *, divides: bool = False, up: bool = False) -> Size | None:
    """The product or quotient in float32, rounded down or up. None if no ratio gives that for a dynamic size."""
    if not isinstance(size, Dim):
        return int(_rounded(np.float32(size), factor, divides, up)) if abs(size) < 2**63 else None
    if (ratio := _ratio(factor, divides, up)) is None:
        return None
    whole = size * ratio.numerator
    return ceil_div(whole, ratio.denominator) if up else whole // ratio.denominator


def _rounded(sizes: Any, factor: float, divides: bool, up: bool) -> Any:
    return (np.ceil if up else np.floor)((np.divide if divides else np.multiply)(sizes, np.float32(factor)))


@lru_cache(64)
def _ratio(factor: float, divides: bool, up: bool) -> Fraction | None:
    if not 2**-16 <= factor <= 2**16:
        return None
    ratio = (Fraction(factor) ** (-1 if divides else 1)).limit_denominator(_VERIFIED)
    if not factor % 1 or math.frexp(factor)[0] == 0.5:
        return ratio
    for near in (ratio.limit_denominator(1000), ratio):
        exact = np.arange(_VERIFIED) * near.numerator + up * (near.denominator - 1)
        if np.array_equal(
            _rounded(np.arange(_VERIFIED, dtype=np.float32), factor, divides, up), exact // near.denominator
        ):
            return near
    return None


def numbers_of(draft: Draft, tensor: Tensor, *, truncated: bool = False) -> Array | None:
    """The elements, as numbers and dims, if they are known before a run."""
    if not truncated and (known := elements_of(tensor)) is not None:
        return known

    @cache
    def follow(tensor: Tensor, depth: int) -> Array:
        info = tensor.info
        if not info.is_static or math.prod(info.static_shape) > MOST_ELEMENTS or depth > _DEEPEST:
            raise _Unknown
        if (known := elements_of(tensor)) is not None:
            return known.astype(object)
        if tensor not in draft.origins or info.dtype not in _FLOATS:
            raise _Unknown
        op, inputs = draft.origins[tensor]
        return _computed(op, inputs, [follow(operand, depth + 1) for operand in inputs], info)

    try:
        with np.errstate(all="ignore"):
            elements = each(_truncated, follow(tensor, 0)) if truncated else follow(tensor, 0)
    except _Unknown:
        return None
    return None if _Unrounded in map(type, elements.flat) else elements


def _computed(op: QueueDescriptor, inputs: Sequence[Tensor], operands: list[Array], info: TensorInfo) -> Array:
    if isinstance(op, d.CastQueueDescriptor):
        return each(lambda value: _arithmetic("add", info, value, 0), operands[0])
    if isinstance(op, d.ElementwiseBinaryQueueDescriptor | d.ElementwiseUnaryQueueDescriptor):
        return each(lambda *values: _arithmetic(op.operation, info, *values), *operands)
    if not isinstance(op, _KEEP_ALL + _PICK):
        raise _Unknown
    # Where each element goes follows from moving its position in its place.
    moved = operands[:1] if isinstance(op, d.GatherQueueDescriptor) else operands
    starts = np.cumsum([0, *(array.size for array in moved)])
    places = [Tensor("", TensorInfo.constant(np.arange(s, s + a.size).reshape(a.shape))) for s, a in zip(starts, moved)]
    if (sources := evaluate(op, [*places, *inputs[len(moved) :]], [TensorInfo(info.shape, DataType.INT64)])) is None:
        raise _Unknown
    flat: Array = np.concatenate([array.ravel() for array in moved])
    return flat.take(sources[0].ravel().astype(int)).reshape(sources[0].shape)


def _arithmetic(operation: str, info: TensorInfo, *values: Any) -> Any:
    if operation not in _STATIC or any(isinstance(value, Condition) for value in values):
        raise _Unknown
    if all(isinstance(value, int | float) for value in values):
        return float(_STATIC[operation](*map(info.dtype.numpy.type, values)))
    if operation in ("floor", "ceil"):
        return _round(values[0], up=operation == "ceil")
    values = tuple(int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    if operation in _WHOLE and all(isinstance(value, int | Dim) for value in values):
        return _WHOLE[operation](*values)
    if operation not in ("mul", "div") or _Unrounded in map(type, values):
        raise _Unknown
    a, b = values[::-1] if operation == "mul" and isinstance(values[0], float) else values
    if isinstance(a, float) or (isinstance(b, float) and info.dtype is not DataType.FLOAT32 and b * 256 % 1):
        raise _Unknown
    if not isinstance(b, float) and bounds(b)[0] > 0 and a % b == 0:
        return a // b
    return _Unrounded(a, b, operation == "div")


def _round(value: Any, *, up: bool) -> Size:
    if not isinstance(value, _Unrounded):
        return value  # type: ignore[no-any-return]
    if isinstance(value.by, float):
        if (size := times(value.size, value.by, divides=value.divides, up=up)) is not None:
            return size
    elif bounds(value.by)[0] > 0:
        return ceil_div(value.size, value.by) if up else value.size // value.by
    raise _Unknown


def _truncated(value: Any) -> Size:
    if isinstance(value, float):
        if not abs(value) < 2**31:
            raise _Unknown
        return int(value)
    if isinstance(value, _Unrounded):
        above, below = (_round(evolve(value, size=maximum(sign * value.size, 0)), up=False) for sign in (1, -1))
        return above - below
    return value  # type: ignore[no-any-return]


def extremes(draft: Draft, tensor: Tensor) -> tuple[Size, Size] | None:
    """The least and the greatest element of integers that are counted or repeated, such as positions."""
    shift: Size = 0
    for _ in range(_DEEPEST):
        if tensor.info.dtype not in INTEGERS or any(bounds(size)[0] < 1 for size in tensor.info.shape):
            return None
        if (known := elements_of(tensor)) is not None:
            values = known.ravel().tolist()
            return reduce(minimum, values) + shift, reduce(maximum, values) + shift
        op, inputs = draft.origins.get(tensor, (None, ()))
        if isinstance(op, d.RangeQueueDescriptor) and op.delta == 1:
            return op.start + shift, op.limit - 1 + shift
        if isinstance(op, d.ElementwiseBinaryQueueDescriptor) and op.operation == "add":
            if (offset := elements_of(inputs[1])) is None or offset.size != 1:
                return None
            shift += offset.item()
        elif not isinstance(op, _KEEP_ALL) and not (
            isinstance(op, d.CastQueueDescriptor) and tensor.info.dtype in ("int32", "int64")
        ):
            return None
        tensor = inputs[0]
    return None
