"""Conditions on dims. Each builder answers True or False where it can, and otherwise gives a canonical `Condition`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce
from itertools import product
from math import gcd
from typing import NoReturn

from attrs import frozen

from nnworkloads.errors import InvalidArgumentError
from nnworkloads.shapes.algebra import expressions as ex
from nnworkloads.shapes.algebra import intervals, operations
from nnworkloads.shapes.algebra.expressions import Atom, Expr
from nnworkloads.shapes.algebra.intervals import Interval, Ranges
from nnworkloads.shapes.algebra.notation import show, show_set, show_sides
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dims import Dim, Size, SizeLike, UnknownSizeError, combine, from_expr, is_bare, symbols, to_expr


class Condition(ABC):
    """A statement about dims that holds at some sizes and, as far as is known, not at others."""

    @abstractmethod
    def leaves(self) -> Iterator[Among]:
        """The comparisons that it is made of."""

    @abstractmethod
    def evaluate(self, sizes: Mapping[str, int]) -> bool:
        """Like `holds`, but raises KeyError for a dim that has no size."""

    @abstractmethod
    def rewrite(self, mapping: Mapping[str, Expr]) -> Truth:
        """Like `substitute`, on the algebra's own expressions."""

    @cached_property
    def symbols(self) -> dict[str, Dim]:
        """The dims that it mentions, by key."""
        return {key: dim for leaf in self.leaves() for key, dim in symbols(from_expr(leaf.expr)).items()}

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """Whether it holds at these sizes, which lie inside the bounds of their dims."""
        try:
            return self.evaluate(sizes)
        except KeyError as missing:
            raise InvalidArgumentError(f"the condition {self} needs a size for {missing}") from None
        except TypeError as error:
            raise InvalidArgumentError(f"the condition {self} needs integer sizes: {error}") from None

    def substitute(self, mapping: Mapping[str, Size]) -> Truth:
        used = {key: to_expr(mapping[key]) for key in self.symbols if key in mapping}
        return self.rewrite(used) if used else self

    def __bool__(self) -> NoReturn:
        raise UnknownSizeError(f"whether {self} depends on the sizes; ask holds(sizes)")

    def __repr__(self) -> str:
        return str(self)


Truth = bool | Condition


@frozen(slots=False, repr=False)
class Among(Condition):
    """The one kind of comparison: an expression takes one of a set of values.

    The expression has no constant, no common factor and a positive first term, so that every comparison of the same
    quantity has the same one and they merge as sets.
    """

    expr: Expr
    values: Ranges

    def leaves(self) -> Iterator[Among]:
        yield self

    def evaluate(self, sizes: Mapping[str, int]) -> bool:
        return intervals.contains(self.values, operations.evaluate(self.expr, sizes))

    def rewrite(self, mapping: Mapping[str, Expr]) -> Truth:
        return among(operations.substitute(self.expr, mapping), self.values)

    def __str__(self) -> str:
        values = self.values
        inside = intervals.intersection(values, (self.expr.interval,))
        outside = intervals.intersection(intervals.complement(values), (self.expr.interval,))
        if len(values) == 1 and intervals.is_point(values[0]):
            return show_sides(self.expr, "==", values[0][0] or 0)
        is_remainder = self.expr.atom is not None and self.expr.atom.op == "%"
        if len(outside) == 1 and intervals.is_point(outside[0]) and (is_remainder or len(values) > 1):
            return show_sides(self.expr, "!=", outside[0][0] or 0)
        if len(values) == 1 and not is_remainder:
            return self._show_interval(values[0])
        finite = [(lo, hi) for lo, hi in inside if lo is not None and hi is not None]
        gaps = [(lo, hi) for lo, hi in outside if lo is not None and hi is not None]
        if len(gaps) == len(outside) and (len(finite) < len(inside) or _count(gaps) < _count(finite)):
            return f"{show(self.expr)} not in {show_set(gaps)}"
        if len(finite) == len(inside):
            return f"{show(self.expr)} in {show_set(finite)}"
        return " or ".join(map(self._show_interval, values))

    def _show_interval(self, interval: Interval) -> str:
        lo, hi = interval
        if lo is None or hi is None or lo == hi:
            relation = "<=" if lo is None else ">=" if hi is None else "=="
            return show_sides(self.expr, relation, (hi if lo is None else lo) or 0)
        return f"{lo} <= {show(self.expr)} <= {hi}"


def _count(ranges: Iterable[tuple[int, int]]) -> int:
    return sum(hi - lo + 1 for lo, hi in ranges)


@frozen(slots=False, repr=False)
class Joined(Condition):
    """All of its parts, or any of them."""

    needs_all: bool
    parts: tuple[Condition, ...]

    def leaves(self) -> Iterator[Among]:
        for part in self.parts:
            yield from part.leaves()

    def evaluate(self, sizes: Mapping[str, int]) -> bool:
        return (all if self.needs_all else any)(part.evaluate(sizes) for part in self.parts)

    def rewrite(self, mapping: Mapping[str, Expr]) -> Truth:
        return _join(self.needs_all, (part.rewrite(mapping) for part in self.parts))

    def __str__(self) -> str:
        texts = [str(part) for part in self.parts]
        other = " or " if self.needs_all else " and "
        return (" and " if self.needs_all else " or ").join(f"({text})" if other in text else text for text in texts)


def among(expr: Expr, values: Ranges) -> Truth:
    """Whether the expression takes one of the values."""
    if not expr.terms:
        return intervals.contains(values, expr.const)
    possible = intervals.intersection(values, (expr.interval,))
    if not possible or possible[0] == expr.interval:
        return bool(possible)
    factor = gcd(*(count for _, count in expr.terms)) * (1 if expr.terms[0][1] > 0 else -1)
    if factor != 1 or expr.const:

        def reduced(interval: Interval) -> Interval:
            return intervals.unscale(intervals.add(interval, (-expr.const, -expr.const)), factor)

        terms = tuple((monomial, count // factor) for monomial, count in expr.terms)
        return among(Expr(terms, 0, reduced(expr.interval)), intervals.union(map(reduced, values)))
    if (inverted := _invert(expr, values)) is not None:
        return inverted
    # An end that only repeats a bound is left open, so that the condition says just what it adds.
    least, most = expr.interval
    ends = ((None if lo == least != hi else lo, None if hi == most != lo else hi) for lo, hi in possible)
    return Among(expr, tuple(ends))


def _invert(expr: Expr, values: Ranges) -> Truth | None:
    """The same comparison on something simpler, if there is one. It turns any chain of strides into `h >= n`."""
    atom = expr.atom
    if atom is None:
        if all(lo in (None, 0, 1) and hi in (None, -1, 0) for lo, hi in values):  # Only the sign matters.
            common, (rest,) = ex.common_factor(expr, only=_is_positive)
            if common.terms:
                return among(rest, values)
        return None if (change := _clamped_away(expr)) is None else among(change, values)
    if divisor := ex.static_divisor((atom,)):
        blocks = (intervals.add(intervals.scale(interval, divisor), (0, divisor - 1)) for interval in values)
        return among(atom.args[0], intervals.union(blocks))
    if divisor := ex.static_divisor((atom,), "%"):  # Leaves a remainder of something positive, with no constant.
        offset, sign = atom.args[0].const, 1 if atom.args[0].terms[0][1] > 0 else -1
        if offset or sign < 0:
            residues = intervals.intersection(values, ((0, divisor - 1),))
            moved = [intervals.scale(intervals.add(interval, (-offset, -offset)), sign) for interval in residues]
            wrapped = [*moved, *(intervals.add(interval, (divisor, divisor)) for interval in moved)]
            plain = ex.scale(ex.shift(atom.args[0], -offset), sign)
            return among(ex.modulo(plain, atom.args[1]), intervals.union(wrapped))
    if atom.ranking:
        if len(values) == 1 and None in values[0]:
            return _join((atom.ranking < 0) == (values[0][1] is None), (among(arg, values) for arg in atom.args))
        if len(atom.args) == 2 and not atom.args[1].terms:
            limit = atom.args[1].const
            clamped: Ranges = ((limit, None),) if atom.ranking < 0 else ((None, limit),)
            free = intervals.intersection(values, intervals.complement(clamped))
            return among(atom.args[0], intervals.union(free + clamped) if intervals.contains(values, limit) else free)
    return None


def _clamped_away(expr: Expr) -> Expr | None:
    """What a clamp changes, as in `min(n, 512) - n`, spelt as one clamp: `min(512 - n, 0)`."""
    for (atom, *others), count in expr.terms:
        for free in atom.args if atom.op in ("min", "max") and not others else ():
            if not (rest := ex.subtract(expr, ex.scale(ex.subtract(ex.of_atom(atom), free), count))).terms:
                clamp = operations.maximum if atom.op == "max" else operations.minimum
                return ex.add(rest, ex.scale(reduce(clamp, [ex.subtract(arg, free) for arg in atom.args]), count))
    return None


def _is_positive(atom: Atom) -> bool:
    return (atom.interval[0] or 0) > 0


def _join(needs_all: bool, truths: Iterable[Truth]) -> Truth:
    sets: dict[Expr, Among] = {}
    others: dict[Condition, None] = {}
    pending = list(truths)
    while pending:
        truth = pending.pop()
        if isinstance(truth, Among):
            if (twin := sets.pop(truth.expr, None)) is None:
                sets[truth.expr] = truth
            elif needs_all:
                pending.append(among(truth.expr, intervals.intersection(truth.values, twin.values)))
            else:
                pending.append(among(truth.expr, intervals.union(truth.values + twin.values)))
        elif isinstance(truth, Joined) and truth.needs_all == needs_all:
            pending += truth.parts
        elif isinstance(truth, Condition):
            others[truth] = None
        elif truth != needs_all:
            return not needs_all
    parts = [*sets.values(), *others]
    if len(parts) < 2:
        return parts[0] if parts else needs_all
    if not needs_all and (shared := set.intersection(*(set(conjuncts(part)) for part in parts))):
        rests = (all_of(*(own for own in conjuncts(part) if own not in shared)) for part in parts)
        return all_of(*shared, any_of(*rests))
    if others:  # Only nesting can multiply the comparisons.
        CAPS.enforce("expression_terms", max(sum(1 for _ in other.leaves()) for other in others), "a condition")
    return Joined(needs_all, tuple(sorted(parts, key=_order)))


def _order(condition: Condition) -> list[tuple[int, str, str]]:
    """A fixed order for the parts of a condition: the general case first, and exceptions on a plain dim last."""
    return [(-sum(1 for _ in leaf.expr.atoms()), leaf.expr.spelling, str(leaf.values)) for leaf in condition.leaves()]


def equal(a: SizeLike, b: SizeLike) -> Truth:
    if type(a) is int and type(b) is int:
        return a == b
    left, right = to_expr(a), to_expr(b)
    return left == right or among(ex.subtract(left, right), ((0, 0),))


def at_most(a: SizeLike, b: SizeLike) -> Truth:
    if type(a) is int and type(b) is int:
        return a <= b
    return among(ex.subtract(to_expr(b), to_expr(a)), ((0, None),))


def any_of(*truths: Truth) -> Truth:
    return _join(False, truths)


def all_of(*truths: Truth) -> Truth:
    return _join(True, truths)


def negate(truth: Truth) -> Truth:
    if isinstance(truth, Among):
        return among(truth.expr, intervals.complement(truth.values))
    if isinstance(truth, Joined):
        return _join(not truth.needs_all, map(negate, truth.parts))
    return not truth


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    """The separate conditions that together make this one."""
    return condition.parts if isinstance(condition, Joined) and condition.needs_all else (condition,)


def broadcast_size(a: Size, b: Size) -> tuple[Size, Truth]:
    """The size of one axis under NumPy's broadcasting, and what must hold for there to be one."""
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return (b, True) if a == 1 else (a, bool(b in (1, a)))
    if (type(a) is int and a == 1) or (a == b and not is_bare(a)):
        return b, True
    if type(b) is int and b == 1:
        return a, True
    left, right = from_expr(to_expr(a)), from_expr(to_expr(b))  # A bare unnamed dim is one size within this call.
    if equal(left, right) is True:
        return (b if isinstance(a, Dim) else a), True
    a_is_one, b_is_one = equal(left, 1), equal(right, 1)
    # Sizes that were broadcast before are compared one by one, so meeting one of them again adds nothing.
    lefts, rights = (map(from_expr, operations.operands("broadcast", to_expr(size))) for size in (left, right))
    needed = all_of(*(any_of(equal(x, y), equal(x, 1), equal(y, 1)) for x, y in product(lefts, rights)))
    # A size is the result if it is 1 only when the other is too. So `2*(h//32)` settles a level of a feature pyramid.
    sides = ((a, a_is_one, b_is_one), (b, b_is_one, a_is_one))
    results = [size for size, is_one, other_is_one in sides if all_of(is_one, negate(other_is_one)) is False]
    if results:
        return min(results, key=lambda size: len(size.expr.spelling) if isinstance(size, Dim) else 0), needed
    return combine(operations.broadcast, a, b), needed
