"""Descriptions of tensors and of a workload's ports."""

import math
import operator
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from attrs import field, frozen

from nnworkloads.errors import InvalidArgumentError, WrongTypeError
from nnworkloads.shapes.dims import Dim, Shape, Size, SizeLike, as_size, product, substitute
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, Array, DataType

TypeLike: TypeAlias = DataType | str | np.dtype[Any] | type[np.generic]

_Number = TypeVar("_Number", int, float)
_set = object.__setattr__


def format_shape(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"


@frozen(init=False)
class Quantization:
    """`real = scale * (stored - zero_point)`: one pair for the tensor, or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __init__(
        self,
        scale: float | Sequence[float] | Array,
        zero_point: int | Sequence[int] | Array = 0,
        axis: int | None = None,
    ) -> None:
        try:
            # Every format and engine keeps scales in float32, and results depend on that rounding.
            scales = tuple(array("f", np.ravel(scale).tolist()))
            zero_points = tuple(array("q", np.ravel(zero_point).tolist()))
            axis = None if axis is None else operator.index(axis)
        except (TypeError, OverflowError, ValueError) as error:
            raise InvalidArgumentError(f"scales are numbers; zero points and the axis are integers: {error}") from None
        if not scales or not zero_points:
            raise InvalidArgumentError("a quantisation needs a scale and a zero point")
        _set(self, "scales", scales)
        _set(self, "zero_points", zero_points * len(scales) if len(zero_points) == 1 else zero_points)
        _set(self, "axis", None if len(scales) == len(zero_points) == 1 else axis)  # As every engine reads it.

    @property
    def scale(self) -> float:
        """The scale of a per-tensor quantisation."""
        return self._only(self.scales)

    @property
    def zero_point(self) -> int:
        """The zero point of a per-tensor quantisation."""
        return self._only(self.zero_points)

    def _only(self, values: tuple[_Number, ...]) -> _Number:
        if len(values) != 1:
            raise InvalidArgumentError(f"a quantisation with {self} has no single scale and zero point")
        return values[0]

    def __str__(self) -> str:
        if len(self.scales) == len(self.zero_points) == 1:
            return f"scale {self.scale:.8g}, zero point {self.zero_point}"
        return f"{len(self.scales)} scales along axis {self.axis}"


_UNIT = Quantization(1.0)
# What Arm NN programs give a tensor that is not quantised. A bias can really have a scale of 1.
_NEUTRAL: dict[DataType, tuple[Quantization, ...]] = {
    **dict.fromkeys((*FLOATS, DataType.BOOL), (_UNIT, Quantization(0.0))),
    **dict.fromkeys((DataType.INT32, DataType.INT64), (Quantization(0.0),)),
}
_QUANTIZED_FORM = {
    DataType.UINT8: DataType.QASYMM_U8,
    DataType.INT8: DataType.QASYMM_S8,
    DataType.INT16: DataType.QSYMM_S16,
}


@frozen(init=False, repr=False)
class TensorInfo:
    """A tensor's shape, type and quantisation, and its `value` if it is a constant.

    A shape of None has unknown rank. A plain 8- or 16-bit type that is given a scale becomes its quantised form.
    """

    shape: Shape
    dtype: DataType
    quantization: Quantization | None
    has_rank: bool
    is_static: bool = field(eq=False)
    value: Array | None = field(eq=False)

    def __init__(
        self,
        shape: Iterable[SizeLike] | None,
        dtype: TypeLike,
        quantization: Quantization | None = None,
        *,
        scale: float | Sequence[float] | Array | None = None,
        zero_point: int | Sequence[int] | Array | None = None,
        axis: int | None = None,
        value: Array | None = None,
    ) -> None:
        sizes = () if shape is None else _as_shape(shape)
        kind = dtype if type(dtype) is DataType else DataType(dtype)
        if scale is not None:
            quantization = Quantization(scale, 0 if zero_point is None else zero_point, axis)
        elif zero_point is not None or axis is not None:
            raise InvalidArgumentError("a zero point or an axis needs a scale")
        elif quantization is not None and not isinstance(quantization, Quantization):
            raise WrongTypeError(f"expected a Quantization, or scale= and zero_point=, not {quantization!r}")
        if quantization is not None and quantization in _NEUTRAL.get(kind, ()):
            quantization = None
        if quantization is None:
            quantization = _UNIT if kind in QUANTIZED else None
        elif kind is DataType.INT8 and quantization.axis is not None and not any(quantization.zero_points):
            kind = DataType.QSYMM_S8
        else:
            kind = _QUANTIZED_FORM.get(kind, kind)
        if value is not None:
            value = np.asarray(value)
            if value.shape != sizes or value.dtype != kind.numpy:
                raise InvalidArgumentError(
                    f"a value of {value.dtype}{format_shape(value.shape)} does not fit {kind}{format_shape(sizes)}"
                )
        _set(self, "shape", sizes)
        _set(self, "dtype", kind)
        _set(self, "quantization", quantization)
        _set(self, "has_rank", shape is not None)
        _set(self, "is_static", shape is not None and Dim not in map(type, sizes))
        _set(self, "value", value)

    @classmethod
    def constant(cls, value: Array, quantization: Quantization | None = None) -> "TensorInfo":
        return cls(value.shape, value.dtype, quantization, value=value)

    @property
    def rank(self) -> int:
        if not self.has_rank:
            raise InvalidArgumentError(f"the rank of {self} is unknown")
        return len(self.shape)

    @property
    def size(self) -> Size:
        """The number of elements."""
        return product(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape, for code that runs once sizes are bound."""
        if not self.is_static:
            raise InvalidArgumentError(f"the shape of {self} is not static")
        return self.shape  # type: ignore[return-value]

    @property
    def nbytes(self) -> int:
        return math.prod(self.static_shape) * self.dtype.numpy.itemsize

    @property
    def spanned_bytes(self) -> int:
        """`nbytes` without the empty axes. Caps apply to this, as NumPy and the engines multiply the others anyway."""
        return math.prod(filter(None, self.static_shape)) * self.dtype.numpy.itemsize

    @property
    def scale(self) -> float:
        """The per-tensor scale: 1 if the tensor is not quantised."""
        return (self.quantization or _UNIT).scale

    @property
    def zero_point(self) -> int:
        """The per-tensor zero point: 0 if the tensor is not quantised."""
        return (self.quantization or _UNIT).zero_point

    @property
    def is_per_axis(self) -> bool:
        return self.quantization is not None and len(self.quantization.scales) > 1

    def with_shape(self, shape: Iterable[SizeLike] | None) -> "TensorInfo":
        """The same type and quantisation, with no value."""
        return TensorInfo(shape, self.dtype, self.quantization)

    def with_value(self, value: Array | None) -> "TensorInfo":
        return TensorInfo(self.shape if self.has_rank else None, self.dtype, self.quantization, value=value)

    def bind(self, sizes: Mapping[str, Size]) -> "TensorInfo":
        """This info with the given dims replaced."""
        if self.is_static or not self.has_rank:
            return self
        return self.with_shape([substitute(size, sizes) for size in self.shape])

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape) if self.has_rank else '[...]'}"

    def __repr__(self) -> str:
        quantization = f", {self.quantization!r}" if self.quantization else ""
        return f"TensorInfo({self.shape if self.has_rank else None}, {self.dtype!r}{quantization})"


def _as_shape(shape: Iterable[SizeLike]) -> Shape:
    try:
        if isinstance(shape, str):
            raise TypeError
        sizes = tuple([size if type(size) is int else as_size(size) for size in shape])
    except TypeError:
        raise InvalidArgumentError(f"a shape is a sequence of ints, names, Dims and None, not {shape!r}") from None
    for size in sizes:
        if type(size) is int and size < 0:
            raise InvalidArgumentError(f"{format_shape(sizes)} has a negative size; a dynamic dim is a name or None")
    return sizes


def as_infos(infos: Iterable[TensorInfo]) -> tuple[TensorInfo, ...]:
    result = tuple(infos) if isinstance(infos, Iterable) else None
    if result is None or not all(isinstance(info, TensorInfo) for info in result):
        raise InvalidArgumentError(f"expected a list of TensorInfo, not {infos!r}")
    return result


@frozen
class WorkloadInfo:
    """The tensors on a workload's input and output ports."""

    inputs: tuple[TensorInfo, ...] = field(default=(), converter=as_infos)
    outputs: tuple[TensorInfo, ...] = field(default=(), converter=as_infos)


def as_workload(info: WorkloadInfo) -> WorkloadInfo:
    if not isinstance(info, WorkloadInfo):
        raise WrongTypeError(f"expected a WorkloadInfo(inputs, outputs), not {info!r}")
    return info
