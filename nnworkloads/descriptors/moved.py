"""What the operators that only move data have in common."""

import operator
from typing import Any

import numpy as np

from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.shapes.dims import Shape, Size
from nnworkloads.shapes.dtypes import INTEGERS, QUANTIZED, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

Pairs = tuple[tuple[Size, Size], ...]


def armnn_reals_and(names: str) -> frozenset[DataType]:
    return ARMNN_REALS | types(names)


def as_number(value: Any) -> int | float | None:
    """A parameter that is an element of a tensor. Integers stay integers, as a float cannot hold every int64."""
    if value is None:
        return None
    if isinstance(value, int | np.integer):
        return operator.index(value)
    if not isinstance(value, str | bytes) and np.ndim(value) == 0 and hasattr(value, "__float__"):
        return float(value)
    raise InvalidArgumentError(f"expected a number, not {value!r}")


def storable(need: Requirements, name: str, value: float, dtype: DataType) -> None:
    """Requires that an element of this type can hold the value."""
    if dtype in INTEGERS or dtype in QUANTIZED or dtype is DataType.BOOL:
        low, high = (0, 1) if dtype is DataType.BOOL else dtype.range
        message = "{} {actual} is not a value that {} can store: those are the integers {}..{}"
        need.that(
            low <= value <= high and value % 1 == 0, Code.PARAMETER, message, name, dtype, low, high, actual=value
        )
    else:
        fits = isinstance(value, float) or value.bit_length() < 1024
        need.that(fits, Code.PARAMETER, "{} is too large for any float", name)


def same_quantization(need: Requirements, first: TensorInfo, *others: TensorInfo) -> None:
    """Requires tensors whose stored values are mixed without rescaling to mean the same by them."""
    need.same_type(first, *others)
    for other in others:
        if other.dtype is first.dtype and first.dtype in QUANTIZED and other.quantization != first.quantization:
            need.warn(
                False,
                Code.QUANTIZATION_MISMATCH,
                "it has {actual}, but its values are copied as they are into a tensor with {expected}",
                tensor=other,
                expected=first.quantization,
                actual=other.quantization,
                hint="add a Quantize layer in front of it",
            )


def divided(need: Requirements, size: Size, divisor: int, what: str, *values: Any) -> Size:
    """Requires a size to be a multiple of a positive divisor, and returns the quotient. `what` is a template."""
    need.equal(size % divisor, 0, Code.DIVISIBILITY, what + " = {}, which {} does not divide", *values, size, divisor)
    return size // divisor


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """The shape with any number of sizes in place of one."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def shape_in(need: Requirements, tensor: TensorInfo) -> Shape:
    """The output shape that a tensor lists. If that is not a constant, the declared output has to say it."""
    need.rank(tensor, 1)
    if not need.dtype(tensor, INTEGERS):
        need.stop_if_failed()
    if tensor.value is not None:
        shape = tuple(tensor.value.tolist())
        need.at_least(0, shape=shape)
        need.stop_if_failed()
        return shape
    if not need.declared or not need.declared[0].has_rank:
        need.abandon(Code.PARAMETER, "the shape must be a constant, or the output must be declared", tensor=tensor)
    message = "it has {actual} entries, and needs one for each of the output's {expected} axes"
    need.equal(tensor.shape[0], need.declared[0].rank, Code.SHAPE_MISMATCH, message, tensor=tensor)
    return need.declared[0].shape
