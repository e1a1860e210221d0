"""Writes arithmetic that has no builtin of its own as a formula, in a type that LiteRT has kernels for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve, frozen

from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Shape
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, Array, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

Operand: TypeAlias = "Term | float"

FLOAT32 = types("float32")
SINGLE_AND_HALF = types("float32 float16")
WIDE = types("float32 int32 int64")
BYTES = types("qasymm_u8 qasymm_s8 qsymm_s8")
SIGNED = types("qasymm_s8 qsymm_s8 qsymm_s16")
SCALED = BYTES | SIGNED
_OPTION_TABLES = {"ADD": "AddOptions", "SUB": "SubOptions", "MUL": "MulOptions", "DIV": "DivOptions"}


@frozen
class Term:
    """A tensor on which Python's operators write builtins."""

    out: Lowering
    tensor: Tensor
    is_new: bool = False  # Whether the formula made it, so that nothing else refers to it.

    @property
    def info(self) -> TensorInfo:
        return self.tensor.info

    def call(
        self, builtin: str, *others: Operand, table: str | None = None, result: TensorInfo | None = None, **options: Any
    ) -> "Term":
        """Applies a builtin. Unless `result` is given, it keeps the type and broadcasts."""
        inputs = [self.tensor, *(self.like(other).tensor for other in others)]
        result = result or self.info.with_shape(Requirements().broadcast(*(tensor.info.shape for tensor in inputs)))
        output = self.out.temporary(result)
        self.out.operator(builtin, inputs, [output], table or _OPTION_TABLES.get(builtin), **options)
        return Term(self.out, output, is_new=True)

    def like(self, value: "Operand | Array") -> "Term":
        """A number as a constant of this term's type."""
        if isinstance(value, Term):
            return value
        with np.errstate(over="ignore"):
            return Term(self.out, self.out.constant(np.array(value, self.info.dtype.numpy)))

    def ints(self, sizes: Any) -> "Term":
        return Term(self.out, self.out.ints(sizes))

    def test(self, builtin: str, other: Operand) -> "Term":
        shape = Requirements().broadcast(self.info.shape, self.like(other).info.shape)
        return self.call(builtin, other, result=TensorInfo(shape, DataType.BOOL))

    def reduce(self, builtin: str, axes: Sequence[int], result: TensorInfo | None = None) -> "Term":
        """Keeps the axes, unless `result` lacks them."""
        result = result or self.info.with_shape(1 if axis in axes else n for axis, n in enumerate(self.info.shape))
        keep_dims = result.rank == self.info.rank
        return self.call(builtin, self.ints(axes), table="ReducerOptions", result=result, keep_dims=keep_dims)

    def reshape(self, shape: Shape) -> "Term":
        """At most one of the sizes may be dynamic."""
        if shape == self.info.shape:
            return self
        if self.info.value is not None:
            return Term(self.out, self.out.constant(self.info.value.reshape(shape), self.info.quantization))  # type: ignore[arg-type]
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        return self.call(
            "RESHAPE", self.ints(shape if sizes.count(-1) > 1 else sizes), result=self.info.with_shape(shape)
        )

    def swap_with_last(self, axis: int) -> "Term":
        order = list(range(self.info.rank))
        order[axis], order[-1] = order[-1], order[axis]
        swapped = self.info.with_shape(self.info.shape[axis] for axis in order)
        return self if order == sorted(order) else self.call("TRANSPOSE", self.ints(order), result=swapped)

    def cast(self, like: TensorInfo) -> "Term":
        """The same stored values in another type."""
        if DataType.UINT64 in (self.info.dtype, like.dtype) or DataType.QSYMM_S4 in (self.info.dtype, like.dtype):
            raise UnsupportedError(f"LiteRT cannot cast {self.info.dtype} to {like.dtype}")
        return self.call("CAST", result=like.with_shape(self.info.shape))

    def to(self, like: TensorInfo) -> "Term":
        """The same real values in another type. Between a quantised type and a float, the float is float32."""
        info, result = self.info, like.with_shape(self.info.shape)
        if (info.dtype, info.quantization) == (like.dtype, like.quantization):
            return self
        if like.quantization is not None and info.dtype in FLOATS:
            if like.dtype not in SCALED:
                raise UnsupportedError(f"LiteRT cannot quantise a float to {like.dtype}")
            return self.call("QUANTIZE", result=result)
        if info.quantization is None or like.dtype not in FLOATS:
            return self.cast(like)
        if info.dtype.numpy.itemsize == 1 or (info.dtype in SCALED and not info.is_per_axis):
            return self.call("DEQUANTIZE", result=result)
        scales, zero_points = per_element(info)
        stored = self.cast(like)
        return (stored - stored.like(zero_points) if zero_points.any() else stored) * stored.like(scales)

    def into(self, output: Tensor) -> None:
        """Makes this term, converted to the output's type, the output."""
        term, operators = self.to(output.info), self.out.operators
        if not term.is_new or term.tensor not in operators[-1].outputs:
            term = term.cast(output.info)  # A copy.
        last = operators[-1]
        operators[-1] = evolve(last, outputs=tuple(output if made is term.tensor else made for made in last.outputs))

    def __add__(self, other: Operand) -> "Term":
        return self.call("ADD", other)

    def __sub__(self, other: Operand) -> "Term":
        return self.call("SUB", other)

    def __mul__(self, other: Operand) -> "Term":
        return self.call("MUL", other)

    def __truediv__(self, other: Operand) -> "Term":
        return self.call("DIV", other)

    def __rsub__(self, other: float) -> "Term":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Term":
        return self.like(other) / self

    def __neg__(self) -> "Term":
        return self.call("NEG")

    def __abs__(self) -> "Term":
        return self.call("ABS")

    def ones(self) -> "Term":
        """Of this term's shape, which may be dynamic. An infinite element does not spoil them."""
        return self.call("SIGN").affine(0, 1)

    def affine(self, factor: float, offset: float = 0) -> "Term":
        """`factor * self + offset`, without the steps that change nothing."""
        scaled = self if factor == 1 else self * factor
        return scaled if offset == 0 else scaled + offset


def per_element(info: TensorInfo) -> tuple[Array, Array]:
    """The scales and zero points of a quantised tensor, shaped to broadcast against it."""
    assert info.quantization is not None
    shape = (-1,) + (1,) * (info.rank - 1 - (info.quantization.axis or 0)) if info.is_per_axis else ()
    return np.reshape(info.quantization.scales, shape), np.reshape(info.quantization.zero_points, shape)


def takes(kernels: frozenset[DataType], *tensors: Tensor) -> bool:
    """Whether one of a builtin's kernels takes these tensors as they are. None takes a 16-bit zero point."""
    infos = [tensor.info for tensor in tensors]
    return infos[0].dtype in kernels and not any(i.dtype is DataType.QSYMM_S16 and i.zero_point for i in infos)


def widened(out: Lowering, tensors: Sequence[Tensor], kernels: frozenset[DataType]) -> list[Term]:
    """The tensors in the narrowest plain type of `kernels` that holds the values of the first."""
    dtype = tensors[0].info.dtype
    if dtype in kernels - QUANTIZED:
        wider = [dtype]
    elif dtype in FLOATS | QUANTIZED:
        wider = [] if dtype is DataType.FLOAT64 else [DataType.FLOAT32]
    else:
        wider = [kind for kind in (DataType.INT32, DataType.INT64) if np.can_cast(dtype.numpy, kind.numpy)]
    for kind in wider:
        if kind in kernels:
            terms = [Term(out, tensor) for tensor in tensors]
            return [term if term.info.dtype is kind else term.to(TensorInfo((), kind)) for term in terms]
    raise UnsupportedError(f"LiteRT has no kernel for this on {dtype}")


def write_formula(
    out: Lowering,
    inputs: Sequence[Tensor],
    output: Tensor,
    formula: Callable[..., Term],
    kernels: frozenset[DataType] = FLOAT32,
) -> None:
    formula(*widened(out, inputs, kernels)).into(output)


def write_builtin(
    out: Lowering,
    builtin: str,
    inputs: Sequence[Tensor],
    output: Tensor,
    kernels: frozenset[DataType],
    table: str | None = None,
    **options: Any,
) -> None:
    """Writes a builtin that keeps the type and broadcasts, between conversions if it has no kernel for the type."""
    if takes(kernels, *inputs, output):
        out.operator(builtin, inputs, [output], table or _OPTION_TABLES.get(builtin), **options)
    else:
        write_formula(out, inputs, output, lambda x, *rest: x.call(builtin, *rest, table=table, **options), kernels)
