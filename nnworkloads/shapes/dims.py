"""Dims: sizes that are not known until the arrays arrive, and arithmetic on them.

A size is an `int` or a `Dim`. Every function here takes both, and static sizes take a short path.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn, SupportsIndex

from nnworkloads.errors import InvalidArgumentError, WrongTypeError
from nnworkloads.shapes.algebra import expressions as ex
from nnworkloads.shapes.algebra import operations
from nnworkloads.shapes.algebra.expressions import Expr, Symbol
from nnworkloads.shapes.algebra.notation import show

_FAR_BELOW = -(2**63)
_BARE = "?"  # The key that every bare unnamed dim shares, which makes them equal as descriptions.
_strangers = itertools.count(1)


def _arithmetic(
    op: Callable[[Expr, Expr], Expr], *, reflected: bool = False
) -> Callable[[Dim, Dim | SupportsIndex], Size]:
    def method(self: Dim, other: Dim | SupportsIndex) -> Size:
        if type(other) is int and not self._bare and not reflected:  # By far the commonest case.
            return from_expr(op(self.expr, ex.constant(other)))
        if not isinstance(other, Dim):
            try:
                other = operator.index(other)
            except TypeError:
                return NotImplemented  # type: ignore[no-any-return]
        return combine(op, other, self) if reflected else combine(op, self, other)

    return method


def _dividing(op: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def checked(a: Expr, b: Expr) -> Expr:
        if not b.terms and not b.const:
            raise InvalidArgumentError(f"{show(a)} is divided by zero")
        return op(a, b)

    return checked


class Dim:
    """A dynamic size: named, unnamed, or an expression in other dims.

    With no declared lower bound a dim is at least 1. `==` compares structure and ignores bounds. A bare `Dim()` only
    describes an axis: it equals any other, but is never taken to be the same size. A dim also equals the name or
    the None that stands for it in a shape.
    """

    __slots__ = ("_bare", "_hash", "expr")
    __array_ufunc__ = None  # NumPy integers hand their arithmetic over to us.

    expr: Expr
    _hash: int | None

    def __init__(self, name: str | None = None, min: int | None = None, max: int | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise InvalidArgumentError(
                f"{name!r} is not a dim name: use letters, digits and underscores, and don't start with a digit"
            )
        self.expr = _symbol(name or _BARE, min, max, named=name is not None)
        self._bare, self._hash = name is None, None

    @classmethod
    def from_model(cls, name: str, min: int | None = None, max: int | None = None) -> Dim:
        """A dim whose name comes from a model file, and may be any text."""
        return _wrap(_symbol(name, min, max, named=True))

    @classmethod
    def at(cls, key: str, min: int | None = None, max: int | None = None) -> Dim:
        """An unnamed dim that is identified by its position, such as "x[0]"."""
        return _wrap(_symbol(key, min, max, named=False))

    @property
    def _own_symbol(self) -> Symbol | None:
        atom = self.expr.atom
        return atom if isinstance(atom, Symbol) else None

    @property
    def name(self) -> str | None:
        return own.key if (own := self._own_symbol) and own.named else None

    @property
    def key(self) -> str | None:
        """The name or position by which a size is given to it. Expressions and bare unnamed dims have none."""
        return own.key if (own := self._own_symbol) and not self._bare else None

    @property
    def min(self) -> int:
        """The least value. It is -2**63 for an expression with no lower bound, such as `5 - n`."""
        lo = self.expr.interval[0]
        return _FAR_BELOW if lo is None else lo

    @property
    def max(self) -> int | None:
        return self.expr.interval[1]

    @property
    def declared(self) -> bool:
        """Whether the user gave it a bound, and so claims that every size from `min` to `max` works."""
        return own.declared if (own := self._own_symbol) else False

    @property
    def is_named(self) -> bool:
        return self.name is not None

    @property
    def is_unnamed(self) -> bool:
        return not own.named if (own := self._own_symbol) else False

    __add__ = __radd__ = _arithmetic(ex.add)
    __mul__ = __rmul__ = _arithmetic(ex.multiply)
    __sub__ = _arithmetic(ex.subtract)
    __rsub__ = _arithmetic(ex.subtract, reflected=True)
    __floordiv__ = _arithmetic(_dividing(ex.floor_divide))
    __rfloordiv__ = _arithmetic(ex.floor_divide, reflected=True)
    __mod__ = _arithmetic(_dividing(ex.modulo))
    __rmod__ = _arithmetic(ex.modulo, reflected=True)

    def __neg__(self) -> Size:
        return self * -1

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim):
            return self.expr == other.expr
        return self._bare if other is None else isinstance(other, str) and self.name == other

    def __hash__(self) -> int:
        if self._hash is None:
            own = self._own_symbol
            self._hash = hash(self.expr if own is None else None if own.key == _BARE else own.key)
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return _wrap, (self.expr, self._bare)  # Without the hash, which differs between processes.

    def _refuse(self, *_: object) -> NoReturn:
        raise UnknownSizeError(
            f"the size {self} is dynamic, so it has no value, order or truth yet; use its bounds, or give it a size"
        )

    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __int__ = _refuse

    def __str__(self) -> str:
        return show(self.expr)

    __repr__ = __str__


class UnknownSizeError(WrongTypeError):
    """A dynamic size, or a condition on one, was used where only a known value will do."""


Size = int | Dim
Shape = tuple[Size, ...]
SizeLike = Size | str | None


def as_size(size: SizeLike) -> Size:
    """An int, or the dim that a name or None stands for."""
    if type(size) is int or isinstance(size, Dim):
        return size
    if size is None or isinstance(size, str):
        return Dim(size)
    try:
        return operator.index(size)
    except TypeError:
        raise WrongTypeError(f"a size is an int, a name, a Dim or None, not {size!r}") from None


def _symbol(key: str, lo: int | None, hi: int | None, *, named: bool) -> Expr:
    declared = lo is not None or hi is not None
    try:
        lo, hi = 1 if lo is None else operator.index(lo), None if hi is None else operator.index(hi)
    except TypeError:
        raise InvalidArgumentError(f"dim {key}: bounds are integers, not min={lo!r}, max={hi!r}") from None
    if lo < 0 or (hi is not None and hi < lo):
        raise InvalidArgumentError(f"dim {key}: bounds need 0 <= min <= max, but min={lo}, max={hi}")
    return ex.symbol(key, (lo, hi), named=named, declared=declared)


def _wrap(expr: Expr, bare: bool = False) -> Dim:
    dim = Dim.__new__(Dim)
    dim.expr, dim._bare, dim._hash = expr, bare, None
    return dim


def is_bare(size: Size) -> bool:
    """Whether this is an unnamed dim that only describes: it has no identity yet."""
    return isinstance(size, Dim) and size._bare


def to_expr(size: SizeLike) -> Expr:
    """The algebra's view of a size. A bare unnamed dim is a new symbol each time, as it may be any size each time."""
    if not isinstance(size := as_size(size), Dim):
        return ex.constant(size)
    if size._bare:
        return ex.symbol(f"{_BARE}{next(_strangers)}", size.expr.interval, named=False, declared=size.declared)
    return size.expr


def from_expr(expr: Expr) -> Size:
    return _wrap(expr) if expr.terms else expr.const


def combine(op: Callable[[Expr, Expr], Expr], a: Size, b: Size) -> Size:
    """Applies an operation of the algebra to two sizes."""
    result = from_expr(op(to_expr(a), to_expr(b)))
    return anonymous(result) if is_bare(a) or is_bare(b) else result


def is_static(size: SizeLike) -> bool:
    return not is_dynamic(size)


def is_dynamic(size: SizeLike) -> bool:
    return isinstance(as_size(size), Dim)


def is_named(size: SizeLike) -> bool:
    return dim_name(size) is not None


def is_unnamed(size: SizeLike) -> bool:
    return isinstance(dim := as_size(size), Dim) and dim.is_unnamed


def static_value(size: SizeLike) -> int | None:
    return None if isinstance(value := as_size(size), Dim) else value


def dim_name(size: SizeLike) -> str | None:
    return dim.name if isinstance(dim := as_size(size), Dim) else None


def bounds(size: SizeLike) -> tuple[int, int | None]:
    """The least and the greatest value, or None if there is no greatest."""
    return (size.min, size.max) if isinstance(size := as_size(size), Dim) else (size, size)


def minimum(a: SizeLike, b: SizeLike) -> Size:
    return min(a, b) if type(a) is int and type(b) is int else combine(operations.minimum, as_size(a), as_size(b))


def maximum(a: SizeLike, b: SizeLike) -> Size:
    return max(a, b) if type(a) is int and type(b) is int else combine(operations.maximum, as_size(a), as_size(b))


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b if isinstance(b, Dim) and b.min > 0 else -(-a // b)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def symbols(size: Size) -> dict[str, Dim]:
    """The dims that a size is made of, by key."""
    if not isinstance(size, Dim) or size._bare:
        return {}
    return {atom.key: _wrap(ex.of_atom(atom)) for atom in size.expr.atoms() if isinstance(atom, Symbol)}


def substitute(size: Size, mapping: Mapping[str, Size]) -> Size:
    """The size with some or all of its dims replaced."""
    if not isinstance(size, Dim) or size._bare:
        return size
    try:
        return operations.evaluate(size.expr, mapping)  # type: ignore[arg-type]
    except (KeyError, TypeError):  # Some dims stay, or become other dims.
        used = {key: as_size(mapping[key]) for key in symbols(size) if key in mapping}
    if not used:
        return size
    result = from_expr(operations.substitute(size.expr, {key: to_expr(value) for key, value in used.items()}))
    if any(map(is_bare, used.values())):
        return anonymous(result)
    return result


def identified(size: Size, key: str) -> Size:
    """A bare unnamed dim as the dim at `key`, with the same bounds. Any other size is returned as it is."""
    if not isinstance(size, Dim) or not size._bare:
        return size
    lo, hi = size.expr.interval
    return _wrap(ex.symbol(key, (max(lo or 0, 0), hi), named=False, declared=size.declared))


def anonymous(size: Size) -> Size:
    """A size that mentions an unnamed dim as a bare unnamed dim with its interval. Others are returned as they are."""
    if not isinstance(size, Dim) or all(dim.is_named for dim in symbols(size).values()):
        return size
    return _wrap(ex.symbol(_BARE, size.expr.interval, named=False, declared=size.declared), bare=True)
