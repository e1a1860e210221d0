"""The operations that choose one of their operands, and the evaluation of whole expressions."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import index

from nnworkloads.shapes.algebra import intervals
from nnworkloads.shapes.algebra.expressions import (
    Expr,
    Symbol,
    add,
    constant,
    floor_divide,
    modulo,
    multiply,
    of_atom,
    operation,
    scale,
    subtract,
)


def _never_above(a: Expr, b: Expr) -> bool:
    least = subtract(b, a).interval[0]
    return (least is not None and least >= 0) or (a in _ranked(b, 1) or b in _ranked(a, -1))


def _ranked(expr: Expr, ranking: int) -> tuple[Expr, ...]:
    """The operands, if the expression is the largest of them (1) or the smallest (-1)."""
    return expr.atom.args if expr.atom and expr.atom.ranking == ranking else ()


def operands(op: str, *exprs: Expr) -> list[Expr]:
    """The operands of an associative operation: flattened, sorted and without repeats."""
    flat = {arg for e in exprs for arg in (e.atom.args if e.atom and e.atom.op == op else (e,))}
    return sorted(flat, key=lambda arg: (not arg.terms, arg.spelling))


def _extreme(op: str, exprs: list[Expr], sign: int) -> Expr:
    """The operation on those operands that can be the largest, or with a `sign` of -1 the smallest."""
    kept: list[Expr] = []
    for arg in (scale(expr, sign) for expr in exprs):
        if not any(_never_above(arg, other) for other in kept):
            kept = [*(other for other in kept if not _never_above(other, arg)), arg]
    args = tuple(scale(arg, sign) for arg in kept)
    if len(args) == 1:
        return args[0]
    lo = max((arg.interval[0] for arg in kept if arg.interval[0] is not None), default=None)
    return operation(op, args, intervals.scale((lo, intervals.hull(arg.interval for arg in kept)[1]), sign))


def minimum(a: Expr, b: Expr) -> Expr:
    return _extreme("min", operands("min", a, b), -1)


def maximum(a: Expr, b: Expr) -> Expr:
    return _extreme("max", operands("max", a, b), 1)


def broadcast(a: Expr, b: Expr) -> Expr:
    """The largest operand that is not 1, if any. It differs from the maximum only where a size is 0."""
    args = [arg for arg in operands("broadcast", a, b) if arg.interval != (1, 1)]
    if len(args) < 2:
        return args[0] if args else constant(1)
    if not any(arg.terms for arg in args):
        return constant(max(arg.const for arg in args))
    interval = intervals.hull(arg.interval for arg in args)
    if interval[0] is not None and interval[0] >= 1:
        return _extreme("broadcast", args, 1)
    return operation("broadcast", tuple(args), interval)


# Each operation on expressions, and on ints.
_OPERATIONS: dict[str, tuple[Callable[[Expr, Expr], Expr], Callable[[int, int], int]]] = {
    "//": (floor_divide, lambda a, b: a // b if b else 0),
    "%": (modulo, lambda a, b: a % b if b else a),
    "min": (minimum, min),
    "max": (maximum, max),
    "broadcast": (broadcast, lambda a, b: b if a == 1 else a if b == 1 else max(a, b)),
}


def evaluate(expr: Expr, sizes: Mapping[str, int]) -> int:
    """The value at the given sizes. Raises KeyError for a symbol that has none."""
    total = expr.const
    for monomial, value in expr.terms:
        for atom in monomial:
            if isinstance(atom, Symbol):
                value *= index(sizes[atom.key])
            else:
                value *= reduce(_OPERATIONS[atom.op][1], [evaluate(arg, sizes) for arg in atom.args])
        total += value
    return total


def substitute(expr: Expr, mapping: Mapping[str, Expr]) -> Expr:
    total = constant(expr.const)
    for monomial, coefficient in expr.terms:
        term = constant(coefficient)
        for atom in monomial:
            if isinstance(atom, Symbol):
                term = multiply(term, mapping.get(atom.key) or of_atom(atom))
            else:
                term = multiply(term, reduce(_OPERATIONS[atom.op][0], [substitute(arg, mapping) for arg in atom.args]))
        total = add(total, term)
    return total
