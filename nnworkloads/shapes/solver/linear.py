"""Contradictions between linear comparisons, by Fourier-Motzkin elimination with each monomial as an unknown."""

from collections.abc import Iterable, Iterator
from math import gcd

from nnworkloads.shapes.algebra import expressions as ex
from nnworkloads.shapes.algebra.expressions import Expr, Monomial, Terms
from nnworkloads.shapes.algebra.intervals import Interval

_MOST_ROWS = 200  # Elimination can square the rows at each step; beyond this the answer is "not known".
_MOST_UNKNOWNS = 32


def contradictory(facts: Iterable[tuple[Expr, Interval]]) -> bool:
    """True if the expressions provably cannot all lie in their intervals. False proves nothing."""
    rows: list[Terms] = []  # Each is a sum that is at least 0.
    unknowns: dict[Monomial, None] = {}
    pending = list(facts)
    while pending:
        expr, (lo, hi) = pending.pop()
        rows += [ex.shift(ex.scale(expr, s), -s * end).all_terms() for s, end in ((1, lo), (-1, hi)) if end is not None]
        for monomial, _ in expr.terms:
            if monomial not in unknowns:
                unknowns[monomial] = None
                pending += _meaning(monomial)
        if len(unknowns) > _MOST_UNKNOWNS:
            return False
    while unknowns and len(rows) <= _MOST_ROWS:
        # Small coefficients first: what is left is then rounded to integers, which sees that 1 is no multiple of 2.
        unknown = min(unknowns, key=lambda monomial: sum(row.get(monomial, 0) ** 2 for row in rows))
        del unknowns[unknown]
        below, above = ([row for row in rows if row.get(unknown, 0) * sign > 0] for sign in (1, -1))
        rows = [row for row in rows if unknown not in row] + [_cancel(a, b, unknown) for a in below for b in above]
        if any(row.keys() == {()} and row[()] < 0 for row in rows):
            return True
        rows = [row for row in rows if row.keys() - {()}]
    return False


def _meaning(monomial: Monomial) -> Iterator[tuple[Expr, Interval]]:
    """The linear facts that follow from what a monomial is."""
    value = ex.polynomial({monomial: 1})
    yield value, value.interval
    atom = monomial[0]
    if divisor := ex.static_divisor(monomial):
        remainder = {**atom.args[0].all_terms(), monomial: -divisor}
        yield ex.polynomial(remainder), (0, divisor - 1)
    elif divisor := ex.static_divisor(monomial, "%"):
        multiple = ex.scale(ex.floor_divide(*atom.args), divisor)
        yield ex.polynomial({**ex.subtract(atom.args[0], multiple).all_terms(), monomial: -1}), (0, 0)
    elif len(monomial) == 1 and atom.ranking:
        for arg in atom.args:
            yield ex.subtract(value, arg), (0, None) if atom.ranking > 0 else (None, 0)


def _cancel(a: Terms, b: Terms, unknown: Monomial) -> Terms:
    total = {m: a.get(m, 0) * -b[unknown] + b.get(m, 0) * a[unknown] for m in {**a, **b}}
    common = gcd(*(count for monomial, count in total.items() if monomial)) or 1
    return {monomial: count // common for monomial, count in total.items() if count}  # Integers: the constant floors.
