"""Bringing operands of mixed types to one type, as a descriptor needs them."""

import math
from functools import reduce
from typing import TypeAlias

import numpy as np

from nnworkloads.descriptors.catalog import CastQueueDescriptor, DequantizeQueueDescriptor, QuantizeQueueDescriptor
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import FLOATS, INTEGERS, QUANTIZED, Array, DataType, types
from nnworkloads.shapes.tensor import TensorInfo, TypeLike

Scalar: TypeAlias = bool | int | float

_FIT_BFLOAT16 = types("bool int8 uint8 bfloat16")
_SCALAR_TYPES = {bool: DataType.BOOL, int: DataType.INT64, float: DataType.FLOAT32}


def promoted_type(first: TypeLike, *others: TypeLike) -> DataType:
    """The common type, as NumPy chooses it. Among other types, a quantised one counts as float32."""
    kinds = {DataType(kind) for kind in (first, *others)}
    if len(kinds) == 1:
        return kinds.pop()
    if DataType.BFLOAT16 in kinds and kinds <= _FIT_BFLOAT16:
        return DataType.BFLOAT16
    plain = (DataType.FLOAT32 if kind in QUANTIZED or kind is DataType.BFLOAT16 else kind for kind in kinds)
    # Floats first: int8 and uint8 each fit float16, but their own common type, int16, does not.
    result = reduce(np.promote_types, sorted((kind.numpy for kind in plain), key=lambda dtype: dtype.kind not in "fc"))
    if result == np.complex128 or (result.kind == "f" and kinds <= INTEGERS | {DataType.BOOL}):
        raise InvalidArgumentError(f"no type holds the values of {' and '.join(sorted(kinds))}; choose one with to=")
    return DataType(result)


def promote(
    builder: GraphBuilder,
    *operands: Tensor | Array | np.generic | Scalar,
    keep_left: bool = False,
    to: TypeLike | None = None,
) -> tuple[Tensor, ...]:
    """The operands as tensors of one type: `to`, or the first tensor's with `keep_left`, or else the promoted type.

    The conversions are added to the builder. A NumPy value counts as a tensor. A Python scalar has no say in the type,
    and is refused if that type cannot hold it.
    """
    if keep_left and to is not None:
        raise InvalidArgumentError("give keep_left or to, not both")
    given = [builder.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in operands]
    if not given or not all(isinstance(x, Tensor) or type(x) in _SCALAR_TYPES for x in given):
        raise InvalidArgumentError(f"expected tensors, NumPy values or Python numbers, not {operands!r}")
    infos = [x.info for x in given if isinstance(x, Tensor)]
    if to is not None:
        dtype = DataType(to)
    elif infos:
        dtype = infos[0].dtype if keep_left else promoted_type(*(info.dtype for info in infos))
    else:
        dtype = _SCALAR_TYPES[next(kind for kind in (float, int, bool) if kind in map(type, given))]
    like = next((info for info in infos if info.dtype is dtype), None)
    if like is None and dtype in QUANTIZED:
        raise InvalidArgumentError(f"{dtype} needs a scale, and no operand has one; add a Quantize layer instead")
    like = like or TensorInfo((), dtype)
    return tuple(_converted(builder, x, like) if isinstance(x, Tensor) else _scalar(builder, x, like) for x in given)


def _converted(builder: GraphBuilder, x: Tensor, like: TensorInfo) -> Tensor:
    """Keeps real values, which a plain cast to or from a quantised type would not."""
    dtype = like.dtype
    if x.info.dtype is dtype:
        return x
    if dtype in QUANTIZED:
        real = x if x.info.dtype in FLOATS | QUANTIZED else _converted(builder, x, TensorInfo((), DataType.FLOAT32))
        return builder.add(QuantizeQueueDescriptor(output_type=dtype, quantization=like.quantization), real)
    if x.info.quantization is not None:
        x = builder.add(DequantizeQueueDescriptor(output_type=dtype if dtype in FLOATS else DataType.FLOAT32), x)
    return x if x.info.dtype is dtype else builder.add(CastQueueDescriptor(output_type=dtype), x)


def _scalar(builder: GraphBuilder, value: Scalar, like: TensorInfo) -> Tensor:
    stored = value
    if like.quantization is not None and _holds(DataType.FLOAT32, value):
        steps = value / like.scale
        on_a_step = math.isfinite(steps) and math.isclose(steps, round(steps), rel_tol=1e-6)  # Scales are float32.
        stored = round(steps) + like.zero_point if on_a_step else math.nan
    if not _holds(like.dtype, stored):
        kind = like.dtype if like.quantization is None else f"{like.dtype} with {like.quantization}"
        raise InvalidArgumentError(f"{kind} cannot hold the scalar {value!r}; choose a type that can with to=")
    exact = int(stored) if like.dtype in INTEGERS | QUANTIZED else float(stored)
    return builder.constant(np.array(exact, like.dtype.numpy), like.dtype, like.quantization)


def _holds(dtype: DataType, value: Scalar) -> bool:
    """An integer must stay exact. A float may round to the nearest of a float type, but not to zero or infinity."""
    if dtype is DataType.BOOL or dtype in INTEGERS | QUANTIZED:
        low, high = (0, 1) if dtype is DataType.BOOL else dtype.range
        return low <= value <= high and value == int(value)
    try:
        with np.errstate(all="ignore"):
            stored = complex(np.array(float(value)).astype(dtype.numpy).item()).real
    except OverflowError:
        return False
    return stored == value or (isinstance(value, float) and abs(stored) not in (0, np.inf))
