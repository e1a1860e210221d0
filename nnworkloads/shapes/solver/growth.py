"""How a condition on one dim behaves as the dim grows.

Sums, quotients, remainders and extremes of one dim are, from some size on, a straight line plus a periodic wobble. So a
comparison of them ends up periodic, and evaluating it up to there and through one period decides it for every size.
"""

from fractions import Fraction
from functools import reduce
from math import floor, gcd, lcm
from typing import NamedTuple

from nnworkloads.shapes.algebra import expressions as ex
from nnworkloads.shapes.algebra.expressions import Atom, Expr, Symbol
from nnworkloads.shapes.conditions import Among, Condition

Number = int | Fraction


class _Growth(NamedTuple):
    """From `start` on, the value less `slope * n` repeats with `period` and lies in `low..high`."""

    slope: Number
    low: Number
    high: Number
    period: int = 1
    start: int = 0

    def times(self, factor: Number) -> "_Growth":
        low, high = sorted((self.low * factor, self.high * factor))
        return _Growth(self.slope * factor, low, high, self.period, self.start)

    def plus(self, other: "_Growth") -> "_Growth":
        period, start = lcm(self.period, other.period), max(self.start, other.start)
        return _Growth(self.slope + other.slope, self.low + other.low, self.high + other.high, period, start)

    def passes(self, other: "_Growth") -> int:
        """A size from which this, the steeper one, stays above the other."""
        return max(self.start, other.start, floor(Fraction(other.high - self.low) / (self.slope - other.slope)) + 1)


class _Irregular(Exception):
    """The expression has no straight line to follow, as `n*n` has not."""


def repetition(condition: Condition, limit: int) -> tuple[int, int] | None:
    """A size from which a condition on one dim repeats, and the period, if both are known and under the limit."""
    start, period = 0, 1
    for leaf in condition.leaves():
        try:
            found: tuple[int, int] | None = _leaf_repetition(leaf)
        except _Irregular:
            found = _settling(leaf, limit)
        if found is None:
            return None
        start, period = max(start, found[0]), lcm(period, found[1])
    return (start, period) if max(start, period) <= limit else None


def _leaf_repetition(leaf: Among) -> tuple[int, int]:
    growth = _of_sum(leaf.expr)
    if growth.slope == 0:
        return growth.start, growth.period
    sign = 1 if growth.slope > 0 else -1
    last = max(end * sign for interval in leaf.values for end in interval if end is not None)
    return growth.times(sign).passes(_Growth(0, last, last)), 1


def _settling(leaf: Among, limit: int) -> tuple[int, int] | None:
    """A size from which intervals alone decide the comparison, as they soon do for one that is monotone."""
    ((key, dim),) = leaf.symbols.items()
    beyond = ex.symbol(key, (0, None), named=True, declared=False)
    start = max(dim.min, 8)
    while start <= limit:
        if isinstance(leaf.rewrite({key: ex.shift(beyond, start)}), bool):
            return start, 1
        start *= 4
    return None


def _of_sum(expr: Expr) -> _Growth:
    total = _Growth(0, expr.const, expr.const)
    for monomial, count in expr.terms:
        total = total.plus(reduce(_of_product, map(_of_atom, monomial)).times(count))
    return total


def _of_product(a: _Growth, b: _Growth) -> _Growth:
    for fixed, other in ((a, b), (b, a)):
        if fixed.slope == 0 and fixed.low == fixed.high:
            return other.times(fixed.low)._replace(start=max(a.start, b.start))
    if a.slope or b.slope:
        raise _Irregular
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return a.plus(b)._replace(low=min(corners), high=max(corners))


def _of_atom(atom: Atom) -> _Growth:
    if isinstance(atom, Symbol):
        return _Growth(1, 0, 0)
    args = [_of_sum(arg) for arg in atom.args]
    if atom.op == "min":
        return reduce(_of_maximum, (arg.times(-1) for arg in args)).times(-1)
    if atom.op == "max":
        return reduce(_of_maximum, args)
    if atom.op == "broadcast":
        if any(arg.slope < 0 for arg in args):
            raise _Irregular
        return reduce(_of_maximum, [*args, _Growth(0, 1, 1)])
    if atom.args[1].terms:
        raise _Irregular
    x, divisor = args[0], atom.args[1].const
    period = x.period * divisor // gcd(divisor, int(x.slope * x.period))
    if atom.op == "%":
        return _Growth(0, 0, divisor - 1, period, x.start)
    return x._replace(low=x.low - divisor + 1, period=period).times(Fraction(1, divisor))


def _of_maximum(a: _Growth, b: _Growth) -> _Growth:
    if a.slope == b.slope:
        return a.plus(b)._replace(slope=a.slope, low=min(a.low, b.low), high=max(a.high, b.high))
    flatter, steeper = sorted((a, b))
    return steeper._replace(start=steeper.passes(flatter))
