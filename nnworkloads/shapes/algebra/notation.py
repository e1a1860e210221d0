"""Expressions as a person reads them, with Python's operators and precedence."""

from collections.abc import Iterable

from nnworkloads.shapes.algebra.expressions import (
    Atom,
    Expr,
    Monomial,
    Symbol,
    of_atom,
    polynomial,
    shift,
    static_divisor,
)


def show(expr: Expr) -> str:
    if len(expr.terms) == 1 and expr.terms[0][1] == 1 and (divisor := static_divisor(expr.terms[0][0])):
        numerator = expr.terms[0][0][0].args[0]
        if numerator.const and expr.const < 0:  # (h - 1)//2 is stored as (h + 1)//2 - 1.
            return f"({show(shift(numerator, expr.const * divisor))})//{divisor}"
    terms = sorted(expr.all_terms().items(), key=lambda term: (term[1] < 0, -len(term[0])))
    text = "".join(
        f" {'-' if count < 0 else '+'} {_term(monomial, abs(count), negated=count < 0 and not place)}"
        for place, (monomial, count) in enumerate(terms)
    )
    return (text[3:] if text[1] == "+" else "-" + text[3:]) if text else "0"


def show_key(key: str) -> str:
    """A name from a model file is quoted if it could pass for a number or a formula, or steer a terminal."""
    return key if key.isprintable() and " " not in key and key[:1] not in "-0123456789" else repr(key)


def show_sides(expr: Expr, relation: str, value: int) -> str:
    """`expr relation value`, with the negative terms moved to the right."""
    left = polynomial({m: c for m, c in expr.terms if c > 0})
    right = polynomial({m: -c for m, c in expr.terms if c < 0})
    if right.terms and value < 0:
        return f"{show(shift(left, -value))} {relation} {show(right)}"
    return f"{show(left)} {relation} {show(shift(right, value))}"


def show_set(ranges: Iterable[tuple[int, int]]) -> str:
    """A finite set, with long runs as `lo..hi`."""
    parts = (f"{lo}..{hi}" if hi - lo > 3 else ", ".join(map(str, range(lo, hi + 1))) for lo, hi in ranges)
    return "{" + ", ".join(parts) + "}"


def _term(monomial: Monomial, count: int, negated: bool) -> str:
    if count == 1 and len(monomial) == 1 and not negated:
        return _atom(monomial[0])
    factors = [_operand(of_atom(atom)) for atom in monomial]
    return "*".join(factors if count == 1 and factors else [str(count), *factors])


def _atom(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return show_key(atom.key)
    if atom.op in ("//", "%"):
        return ("//" if atom.op == "//" else " % ").join(map(_operand, atom.args))
    return f"{atom.op}({', '.join(map(show, atom.args))})"


def _operand(expr: Expr) -> str:
    tight = expr.atom.op not in ("//", "%") if expr.atom else not expr.terms and expr.const >= 0
    return show(expr) if tight else f"({show(expr)})"
