"""Deciding many conditions together."""

from collections.abc import Mapping, Sequence
from itertools import islice, product

from attrs import frozen

from nnworkloads.shapes.conditions import Condition, all_of, conjuncts
from nnworkloads.shapes.dims import Dim


@frozen
class Refutation:
    index: int
    sizes: dict[str, int]
    remark: str


@frozen
class Solution:
    conditions: tuple[Condition, ...]
    refutations: tuple[Refutation, ...]


def solve(conditions: Sequence[Condition]) -> Solution:
    for index, condition in enumerate(conditions):
        dims = condition.symbols
        if all(dim.declared for dim in dims.values()):
            for point in product(*((dim.min, dim.max or dim.min) for dim in dims.values())):
                if not condition.holds(sizes := dict(zip(dims, point))):
                    return Solution(tuple(conditions), (Refutation(index, sizes, f"fails at {sizes}"),))
    merged = all_of(*conditions)
    return Solution(conjuncts(merged) if isinstance(merged, Condition) else () if merged else tuple(conditions), ())


def nearest(conditions: Sequence[Condition], sizes: Mapping[str, int], key: str) -> tuple[int, ...]:
    sides = range(sizes[key] - 1, 0, -1)[:999], range(sizes[key] + 1, sizes[key] + 999)
    return tuple(
        n for side in sides for n in islice((n for n in side if all(c.holds({**sizes, key: n}) for c in conditions)), 1)
    )


def example(conditions: Sequence[Condition], dims: Mapping[str, Dim], near: int = 1) -> dict[str, int] | None:
    for n in range(near, near + 999):
        sizes = {key: min(max(n, dim.min), dim.max or n + dim.min) for key, dim in dims.items()}
        if all(c.holds(sizes) for c in conditions):
            return sizes
    return None
