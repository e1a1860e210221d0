"""Conditions evaluated at many sizes at once."""

from collections.abc import Callable, Mapping
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnworkloads.shapes.algebra.expressions import Expr, Symbol
from nnworkloads.shapes.algebra.intervals import Ranges
from nnworkloads.shapes.conditions import Among, Condition, Joined

Mask = NDArray[np.bool_]
Values = NDArray[Any]  # int64, or Python ints where that could overflow.

_SAFE = 2**62


def _nonzero(b: Any) -> Any:
    return b + (b == 0)


def _quotient(a: Any, b: Any) -> Any:
    return a // b if isinstance(b, int) else a // _nonzero(b) * (b != 0)


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": _quotient,
    "%": lambda a, b: a % b if isinstance(b, int) else a - b * _quotient(a, b),
    "min": np.minimum,
    "max": np.maximum,
    "broadcast": lambda a, b: np.where(a == 1, b, np.where(b == 1, a, np.maximum(a, b))),
}


def as_values(sizes: list[int]) -> Values:
    return np.array(sizes, dtype=np.int64 if max(sizes, default=0) < _SAFE else object)


def grid(axes: Mapping[str, Values]) -> dict[str, Values]:
    """Each dim's sizes along an axis of its own, so that together they broadcast to every combination."""
    return dict(zip(axes, np.ix_(*axes.values())))


def within(values: Values, ranges: Ranges) -> Mask:
    found = np.zeros(values.shape, dtype=bool)
    for lo, hi in ranges:
        found |= (True if lo is None else values >= lo) & (True if hi is None else values <= hi)
    return found


def truth(condition: Condition, sizes: Mapping[str, Values]) -> Mask:
    """Where the condition holds. The arrays of sizes broadcast against each other."""
    if isinstance(condition, Joined):
        join = np.logical_and if condition.needs_all else np.logical_or
        return reduce(join, (truth(part, sizes) for part in condition.parts))
    assert isinstance(condition, Among)
    if _magnitude(condition.expr, sizes) >= _SAFE:
        sizes = {key: values.astype(object) for key, values in sizes.items()}
    return within(_evaluate(condition.expr, sizes), condition.values)


def _magnitude(expr: Expr, sizes: Mapping[str, Values]) -> int:
    """A bound on every number that evaluating the expression can meet."""
    return abs(expr.const) + sum(
        abs(count)
        * prod(
            int(sizes[atom.key].max(initial=1))
            if isinstance(atom, Symbol)
            else sum(_magnitude(arg, sizes) for arg in atom.args)
            for atom in monomial
        )
        for monomial, count in expr.terms
    )


def _evaluate(expr: Expr, sizes: Mapping[str, Values]) -> Any:
    total: Any = expr.const
    for monomial, count in expr.terms:
        term: Any = count
        for atom in monomial:
            if isinstance(atom, Symbol):
                term = term * sizes[atom.key]
            else:
                term = term * reduce(_OPERATIONS[atom.op], [_evaluate(arg, sizes) for arg in atom.args])
        total = total + term
    return total
