"""Shapes as OpenDataPlane's `odp_ml_shape_info_t` holds them."""

import operator
import struct
from collections.abc import Iterable
from enum import IntEnum

from attrs import frozen

from nnworkloads.errors import InvalidArgumentError
from nnworkloads.shapes.dims import Dim, Shape, Size, SizeLike
from nnworkloads.shapes.tensor import TensorInfo, format_shape

_MAX_DIMS = 8  # ODP_ML_MAX_DIMS
_NAME_LEN = 16  # ODP_ML_SHAPE_NAME_LEN in ODP's default ABI. It counts the final null.
_LARGEST = 2**32 - 1


class ShapeType(IntEnum):
    """`odp_ml_shape_type_t`."""

    NONE = 0
    STATIC = 1
    BATCH = 2  # Exactly one dim is dynamic.


@frozen(init=False)
class ShapeInfo:
    """A shape in ODP's terms. 0 stands for a dynamic dim, an unknown bound and, in `num_dim`, an unknown rank.

    Each array has `num_dim` entries. It may be given with more, as C holds it, or left out.
    """

    type: ShapeType
    num_dim: int
    dim: tuple[int, ...]
    dim_min: tuple[int, ...]
    dim_max: tuple[int, ...]
    dim_name: tuple[str, ...]

    def __init__(
        self,
        type: int = ShapeType.NONE,
        num_dim: int | None = None,
        dim: Iterable[int] = (),
        dim_min: Iterable[int] | None = None,
        dim_max: Iterable[int] | None = None,
        dim_name: Iterable[str] | None = None,
    ) -> None:
        try:
            sizes = tuple(map(operator.index, dim))
            kind, count = ShapeType(type), len(sizes) if num_dim is None else operator.index(num_dim)
            sizes = sizes[:count]
            lows = sizes if dim_min is None else tuple(map(operator.index, dim_min))[:count]
            highs = sizes if dim_max is None else tuple(map(operator.index, dim_max))[:count]
            names = ("",) * len(sizes) if dim_name is None else tuple(map(str.__str__, dim_name))[:count]
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"not an ODP shape: {error}") from None
        self.__attrs_init__(kind, count, sizes, lows, highs, names)
        if fault := self._fault():
            raise InvalidArgumentError(f"not an ODP shape: {fault}")

    def _fault(self) -> str | None:
        if not 0 <= self.num_dim <= _MAX_DIMS:
            return f"it has {self.num_dim} dims, and ODP takes up to {_MAX_DIMS}"
        for name in ("dim", "dim_min", "dim_max", "dim_name"):
            if (count := len(getattr(self, name))) != self.num_dim:
                return f"{name} has {count} entries, and num_dim is {self.num_dim}"
        for axis, (size, low, high) in enumerate(zip(self.dim, self.dim_min, self.dim_max)):
            if not 0 <= min(size, low, high) <= max(size, low, high) <= _LARGEST:
                return f"on axis {axis}, the size {size} and the bounds {low}..{high} must fit 32 unsigned bits"
            if size and not size == low == high:
                return f"axis {axis} is static, so its bounds must equal its size {size}, not {low}..{high}"
            if 0 < high < low:
                return f"on axis {axis}, dim_min {low} is above dim_max {high}"
        if self.type and (dynamic := self.dim.count(0)) != (self.type is ShapeType.BATCH):
            return f"it has {dynamic} dynamic dims; a STATIC shape has none, and a BATCH shape exactly one"
        return None

    @classmethod
    def of(cls, shape: TensorInfo | Iterable[SizeLike] | None) -> "ShapeInfo":
        """The view of a shape, or of a tensor's. None is a shape of unknown rank."""
        info = shape if isinstance(shape, TensorInfo) else TensorInfo(shape, "bool")
        if not info.has_rank:
            return cls()
        refusal = f"ODP cannot express the shape {format_shape(info.shape)}"
        if not info.shape:
            raise InvalidArgumentError(f"{refusal}: no dims means an unknown rank there; give a scalar the shape [1]")
        if any(size == 0 or (isinstance(size, Dim) and size.max == 0) for size in info.shape):
            raise InvalidArgumentError(f"{refusal}: a size of 0 means a dynamic dim there")
        kind = ShapeType.STATIC if info.is_static else ShapeType.BATCH
        try:
            return cls(kind, info.rank, *zip(*map(_entries, info.shape)))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{refusal}:{str(error).partition(':')[2]}") from None

    @property
    def shape(self) -> Shape | None:
        """The shape to give a `TensorInfo`: None if the rank is unknown."""
        sizes: list[Size] = []
        for size, low, high, name in zip(self.dim, self.dim_min, self.dim_max, self.dim_name):
            bounds = low or None, high or None
            sizes.append(size if size else Dim.from_model(name, *bounds) if name else Dim(None, *bounds))
        return tuple(sizes) or None

    def to_bytes(self, name_len: int = _NAME_LEN) -> bytes:
        """The C struct, in this machine's byte order. `name_len` is the platform's `ODP_ML_SHAPE_NAME_LEN`."""
        names = [name.encode() for name in self.dim_name]
        for name in names:
            if len(name) >= name_len or b"\0" in name:
                raise InvalidArgumentError(f"ODP takes names of up to {name_len - 1} bytes, not {name.decode()!r}")
        spare = _MAX_DIMS - self.num_dim
        numbers = [n for array in (self.dim, self.dim_min, self.dim_max) for n in (*array, *[0] * spare)]
        return _layout(name_len).pack(self.type, self.num_dim, *numbers, *names, *[b""] * spare)

    @classmethod
    def from_bytes(cls, data: bytes, name_len: int = _NAME_LEN) -> "ShapeInfo":
        try:
            kind, count, *rest = _layout(name_len).unpack(data)
        except struct.error as error:
            raise InvalidArgumentError(f"not an odp_ml_shape_info_t: {error}") from None
        sizes, lows, highs, names = (rest[start : start + _MAX_DIMS] for start in range(0, len(rest), _MAX_DIMS))
        return cls(kind, count, sizes, lows, highs, [n.partition(b"\0")[0].decode(errors="replace") for n in names])


def _entries(size: Size) -> tuple[int, int, int, str]:
    if not isinstance(size, Dim):
        return size, size, size, ""
    is_bounded = size.declared or size.max is not None
    return 0, max(size.min, 0) if is_bounded else 0, size.max or 0, size.name or ""


def _layout(name_len: int) -> struct.Struct:
    return struct.Struct(f"={2 + 3 * _MAX_DIMS}I" + f"{name_len}s" * _MAX_DIMS)
