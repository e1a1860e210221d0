"""Random formulas that can be computed on dims and, as the oracle, on plain ints."""

import operator

from hypothesis import strategies as st

from nnworkloads.shapes import conditions as cond
from nnworkloads.shapes import dims
from nnworkloads.shapes.dims import Dim

SYMBOLIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": dims.minimum,
    "max": dims.maximum,
    "==": cond.equal,
    "<=": cond.at_most,
    "or": cond.any_of,
    "and": cond.all_of,
    "!=": lambda a, b: cond.negate(cond.equal(a, b)),
    "unless": lambda a, b: cond.negate(cond.any_of(cond.negate(a), b)),
}
PLAIN = SYMBOLIC | {
    "min": min,
    "max": max,
    "==": operator.eq,
    "<=": operator.le,
    "or": operator.or_,
    "and": operator.and_,
    "!=": operator.ne,
    "unless": lambda a, b: a and not b,
}


def compute(formula, values, operations=PLAIN):
    if isinstance(formula, tuple):
        op, left, right = formula
        return operations[op](compute(left, values, operations), compute(right, values, operations))
    return values[formula] if isinstance(formula, str) else formula


def build(formula, symbols):
    return compute(formula, symbols, SYMBOLIC)


def random_size(rng, names, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(names) if rng.random() < 0.8 else rng.randint(-2, 12)
    left = random_size(rng, names, depth - 1)
    op = rng.choice(["+", "+", "-", "*", "*", "//", "//", "//", "%", "min", "max"])
    if op in ("//", "%"):
        positive = ("+", rng.choice(names), 1)
        return op, left, rng.choice([2, 2, 3, 4, 6, 8, -2, positive, ("*", positive, 2)])
    return op, left, rng.randint(-3, 9) if rng.random() < 0.5 else random_size(rng, names, depth - 1)


def random_condition(rng, names, depth=2):
    if rng.random() < 0.25:
        return rng.choice(["or", "or", "and", "unless"]), *(random_condition(rng, names, 1) for _ in range(2))
    right = rng.randint(0, 9) if rng.random() < 0.4 else random_size(rng, names, depth)
    return rng.choice(["==", "<=", "<=", "!="]), *rng.sample([random_size(rng, names, depth + 1), right], 2)


def random_dims(rng, names, declared=0.5):
    def one(name):
        if rng.random() >= declared:
            return Dim(name)
        lo = rng.choice([0, 1, 1, 2, 5])
        return Dim(name, lo, rng.choice([None, lo, lo + 3, lo + 9, lo + 14]))

    return {name: one(name) for name in names}


def sizes_of(dim, most):
    return range(dim.min, (most if dim.max is None else dim.max) + 1)


randoms = st.randoms(use_true_random=True)
