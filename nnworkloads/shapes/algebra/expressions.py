"""The algebra behind `Dim`: integer polynomials over atoms, in a canonical form, each with its interval.

Division is total, with `x // 0 == 0` and `x % 0 == x`, so that a condition can be evaluated at sizes where an earlier
one already fails. A rule that divides by a dim requires it to be positive.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import gcd, lcm

from nnworkloads.shapes.algebra import intervals
from nnworkloads.shapes.algebra.intervals import Interval
from nnworkloads.shapes.caps import CAPS

_TERMS_PER_LEVEL = 16  # What a level of nesting counts for, so that the cap comes well before Python's stack ends.
_BITS_PER_TERM = 2


class Atom(str):
    """A factor that a polynomial cannot express: a symbol, or an operation on expressions.

    Its text is its canonical spelling, so atoms are hashed, compared and sorted at the speed of strings.
    """

    op: str  # "symbol", "//", "%", "min", "max" or "broadcast"
    args: tuple[Expr, ...] = ()
    interval: Interval
    weight = 1  # The terms in its tree.
    depth = 0

    @property
    def ranking(self) -> int:
        """1 if it is the largest of its operands, -1 if the smallest, and otherwise 0."""
        if self.op == "broadcast":
            return int(all((arg.interval[0] or 0) > 0 for arg in self.args))
        return (self.op == "max") - (self.op == "min")


class Symbol(Atom):
    """A size that is not known until the arrays arrive. Its key alone identifies it."""

    op = "symbol"
    key: str
    named: bool
    declared: bool


Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]


class Expr:
    """A sum of monomials with coefficients, and a constant. Build one with the functions of this module."""

    __slots__ = ("const", "interval", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...], const: int, interval: Interval) -> None:
        self.terms = terms
        self.const = const
        self.interval = interval

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.const == other.const and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.terms, self.const))

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is no more than one."""
        if len(self.terms) == 1 and not self.const:
            monomial, coefficient = self.terms[0]
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def spelling(self) -> str:
        return "".join(f"{c:x}*{'*'.join(m)}+" for m, c in self.terms) + f"{self.const:x}"

    def all_terms(self) -> Terms:
        """The terms, with the constant as the empty monomial."""
        return dict((*self.terms, ((), self.const)) if self.const else self.terms)

    def atoms(self) -> Iterator[Atom]:
        """Every atom at any depth, outer ones first."""
        for monomial, _ in self.terms:
            for atom in monomial:
                yield atom
                for arg in atom.args:
                    yield from arg.atoms()


def _enforce_cap(terms: int) -> None:
    CAPS.enforce("expression_terms", terms, "a dim expression")


def enforce_digits(number: int) -> None:
    """Repeated squaring soon gives numbers that take hours to multiply, and that Python refuses to print."""
    if (bits := number.bit_length()) > 64:
        _enforce_cap(bits // _BITS_PER_TERM)


def constant(value: int) -> Expr:
    return Expr((), value, (value, value))


def symbol(key: str, interval: Interval, *, named: bool, declared: bool) -> Expr:
    atom = Symbol(repr(key))
    atom.key, atom.interval, atom.named, atom.declared = key, interval, named, declared
    return of_atom(atom)


def of_atom(atom: Atom) -> Expr:
    return Expr((((atom,), 1),), 0, atom.interval)


def operation(op: str, args: tuple[Expr, ...], interval: Interval) -> Expr:
    if intervals.is_point(interval):
        return constant(interval[0] or 0)
    enforce_digits(args[-1].const)
    inner = [atom for arg in args for monomial, _ in arg.terms for atom in monomial]
    weight, depth = len(args) + sum(atom.weight for atom in inner), 1 + max(atom.depth for atom in inner)
    _enforce_cap(max(weight, depth * _TERMS_PER_LEVEL))
    atom = Atom(f"{op}({','.join(arg.spelling for arg in args)})")
    atom.op, atom.args, atom.interval, atom.weight, atom.depth = op, args, interval, weight, depth
    return of_atom(atom)


def polynomial(terms: Terms, const: int = 0) -> Expr:
    kept = sorted(term for term in terms.items() if term[0] and term[1])
    const += terms.get((), 0)
    for monomial, coefficient in kept:
        enforce_digits(coefficient)
        if len(monomial) > 4:
            _enforce_cap(len(monomial) * _TERMS_PER_LEVEL)
    enforce_digits(const)
    interval = _sum_interval(kept, const)
    if len(kept) > 1:
        _enforce_cap(sum(atom.weight for m, _ in kept for atom in m))
        interval = intervals.overlap(interval, _relaxed_interval(kept, const))
    return Expr(tuple(kept), const, interval)


def _sum_interval(terms: Iterable[tuple[Monomial, int]], const: int) -> Interval:
    total: Interval = (const, const)
    for monomial, coefficient in terms:
        interval = monomial[0].interval
        for atom in monomial[1:]:
            interval = intervals.multiply(interval, atom.interval)
        total = intervals.add(total, intervals.scale(interval, coefficient))
    return total


def static_divisor(monomial: Monomial, op: str = "//") -> int:
    """The divisor, if the monomial is one quotient (or remainder) by a constant, and otherwise 0."""
    if len(monomial) == 1 and monomial[0].op == op and not monomial[0].args[1].terms:
        return monomial[0].args[1].const
    return 0


def _relaxed_interval(terms: list[tuple[Monomial, int]], const: int) -> Interval:
    """An interval that sees what quotients share, as in `h - 2*(h//2)`: x//d is (x - r)/d for some r in 0..d-1."""
    divisors = [static_divisor(monomial) for monomial, _ in terms]
    if not any(divisors):
        return None, None
    unit = lcm(*filter(None, divisors))
    scaled: Terms = {(): const * unit}
    slack: Interval = (0, 0)
    for (monomial, coefficient), divisor in zip(terms, divisors):
        factor = coefficient * unit // (divisor or 1)
        for inner, count in monomial[0].args[0].all_terms().items() if divisor else [(monomial, 1)]:
            scaled[inner] = scaled.get(inner, 0) + count * factor
        if divisor:
            slack = intervals.add(slack, intervals.scale((1 - divisor, 0), factor))
    const = scaled.pop(())
    return intervals.unscale(intervals.add(_sum_interval(scaled.items(), const), slack), unit)


def shift(a: Expr, by: int) -> Expr:
    return Expr(a.terms, a.const + by, intervals.add(a.interval, (by, by))) if by else a


def scale(a: Expr, by: int) -> Expr:
    if by == 1:
        return a
    return Expr(tuple((m, c * by) for m, c in a.terms if by), a.const * by, intervals.scale(a.interval, by))


def add(a: Expr, b: Expr) -> Expr:
    if not a.terms or not b.terms:
        return shift(a, b.const) if a.terms else shift(b, a.const)
    terms = dict(a.terms)
    for monomial, coefficient in b.terms:
        terms[monomial] = terms.get(monomial, 0) + coefficient
    total = _without_remainders(polynomial(terms, a.const + b.const))
    return _within(total, intervals.add(a.interval, b.interval))


def _without_remainders(a: Expr) -> Expr:
    """Spells `x % d` as `x - d*(x//d)` where terms then cancel. So padding h by `-h % 7` gives `7*((h + 6)//7)`."""
    for monomial, coefficient in a.terms:
        if divisor := static_divisor(monomial, "%"):
            x = monomial[0].args[0]
            terms = {**a.all_terms(), monomial: 0}
            for part, factor in ((x, coefficient), (_divide_by_int(x, divisor), -coefficient * divisor)):
                for inner, count in part.all_terms().items():
                    terms[inner] = terms.get(inner, 0) + count * factor
            if len((spelled := polynomial(terms)).terms) < len(a.terms):
                return spelled
    return a


def subtract(a: Expr, b: Expr) -> Expr:
    return add(a, scale(b, -1)) if b.terms else shift(a, -b.const)


def multiply(a: Expr, b: Expr) -> Expr:
    if not a.terms or not b.terms:
        result = scale(a, b.const) if a.terms else scale(b, a.const)
        for _, coefficient in (*result.terms, ((), result.const)):
            enforce_digits(coefficient)
        return result
    _enforce_cap(len(a.terms) * len(b.terms))
    terms: Terms = {}
    right = b.all_terms().items()
    for m, c in a.all_terms().items():
        for n, d in right:
            monomial = tuple(sorted(m + n))
            terms[monomial] = terms.get(monomial, 0) + c * d
    return _within(polynomial(terms), intervals.multiply(a.interval, b.interval))


def _within(a: Expr, interval: Interval) -> Expr:
    """Keeps what the operands knew: multiplied out, `(h - 1)*(w - 1)` no longer shows that it is not negative."""
    both = intervals.overlap(a.interval, interval)
    return a if intervals.is_empty(both) else Expr(a.terms, a.const, both)


def floor_divide(a: Expr, b: Expr) -> Expr:
    if not b.terms:
        return _divide_by_int(a, b.const)
    if (quotient := _exact_quotient(a, b)) is not None:
        return quotient
    _, (a, b) = common_factor(a, b)
    if not b.terms:
        return _divide_by_int(a, b.const)
    (lo, hi), (least, most) = a.interval, b.interval
    interval: Interval = (None, None)
    if lo is not None and lo >= 0 and least is not None and least >= 0:
        interval = (lo // most if least and most else 0, None if hi is None else hi // max(least, 1))
    return operation("//", (a, b), interval)


def _divide_by_int(a: Expr, divisor: int) -> Expr:
    if divisor <= 1:
        return _divide_by_int(scale(a, -1), -divisor) if divisor < 0 else scale(a, divisor)
    carried, const = divmod(a.const, divisor)
    whole = polynomial({m: c // divisor for m, c in a.terms if c % divisor == 0}, carried)
    rest = {m: c for m, c in a.terms if c % divisor}
    if not rest:
        return whole
    common = gcd(divisor, *rest.values())
    numerator = polynomial({m: c // common for m, c in rest.items()}, const // common)
    divisor //= common
    nested = [(m, c) for m, c in numerator.terms if static_divisor(m)]
    if numerator.terms[0][1] < 0:  # -x//d is -ceil(x/d), so both spellings of a ceiling meet.
        part = scale(_divide_by_int(shift(scale(numerator, -1), divisor - 1), divisor), -1)
    elif len(nested) == 1 and nested[0][1] == 1:  # (x//e + y)//d is (x + e*y)//(e*d).
        inner = nested[0][0][0]
        others = polynomial({m: c for m, c in numerator.terms if m != (inner,)}, numerator.const)
        step = inner.args[1].const
        part = _divide_by_int(add(inner.args[0], scale(others, step)), step * divisor)
    else:
        part = operation("//", (numerator, constant(divisor)), intervals.floor_divide(numerator.interval, divisor))
    return add(whole, part)


def modulo(a: Expr, b: Expr) -> Expr:
    if not b.terms:
        return _modulo_int(a, b.const)
    if _exact_quotient(a, b) is not None:
        return constant(0)
    common, (a, b) = common_factor(a, b)
    if not b.terms:
        return multiply(common, _modulo_int(a, b.const))
    (lo, hi), (least, most) = a.interval, b.interval
    interval: Interval = (None, None)
    if least is not None and least >= 1:
        interval = (0, None if most is None else most - 1)
    if lo is not None and lo >= 0 and least is not None and least >= 0:
        if hi is not None and hi < least:
            return multiply(common, a)
        interval = intervals.overlap(interval, (0, hi))
    return multiply(common, operation("%", (a, b), interval))


def _modulo_int(a: Expr, divisor: int) -> Expr:
    if divisor <= 0:
        return scale(_modulo_int(scale(a, -1), -divisor), -1) if divisor else a
    for monomial, coefficient in a.terms:
        if (inner := static_divisor(monomial, "%")) and inner * coefficient % divisor == 0:
            others = polynomial({**a.all_terms(), monomial: 0})
            return _modulo_int(add(others, scale(monomial[0].args[0], coefficient)), divisor)
    half = (divisor - 1) // 2  # Coefficients nearest to zero, so that -x stays -x.
    rest = {m: (c + half) % divisor - half for m, c in a.terms}
    common = gcd(divisor, *rest.values())
    const, below = divmod(a.const % divisor, common)
    numerator = polynomial({m: c // common for m, c in rest.items()}, const)
    divisor //= common
    if intervals.is_point(block := intervals.floor_divide(numerator.interval, divisor)):
        part = shift(numerator, -(block[0] or 0) * divisor)
    else:
        part = operation("%", (numerator, constant(divisor)), (0, divisor - 1))
    return shift(scale(part, common), below)


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    """The monomial divided by a factor, or None if that is no factor of it."""
    rest = list(monomial)
    for atom in factor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def common_factor(*exprs: Expr, only: Callable[[Atom], bool] = bool) -> tuple[Expr, list[Expr]]:
    """The largest term that divides every term of all of them, using `only` some atoms, and what is left of each."""
    sums = [expr.all_terms() for expr in exprs]
    monomials = [monomial for terms in sums for monomial in terms]
    shared: Monomial = ()
    for atom in filter(only, monomials[0]):
        if all(_without(monomial, (*shared, atom)) is not None for monomial in monomials):
            shared = (*shared, atom)
    count = gcd(*(c for terms in sums for c in terms.values()))
    rests = [polynomial({_without(m, shared) or (): c // count for m, c in terms.items()}) for terms in sums]
    return polynomial({shared: count}), rests


def _exact_quotient(a: Expr, b: Expr) -> Expr | None:
    """Long division of polynomials, or None if it leaves a remainder."""

    def leading(terms: Terms) -> Monomial:
        return max(terms, key=lambda monomial: (len(monomial), monomial[::-1]))

    rest, divisor = a.all_terms(), b.all_terms()
    lead = leading(divisor)
    quotient: Terms = {}
    while rest:
        top = leading(rest)
        factor = _without(top, lead)
        count, left = divmod(rest[top], divisor[lead])
        if factor is None or left:
            return None
        quotient[factor] = count
        _enforce_cap(len(quotient))
        for monomial, coefficient in divisor.items():
            term = tuple(sorted(monomial + factor))
            rest[term] = rest.get(term, 0) - coefficient * count
            if not rest[term]:
                del rest[term]
    return polynomial(quotient)
