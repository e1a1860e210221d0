"""Deciding conditions together: what they amount to, where they fail, and which sizes satisfy them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain, islice, product

import numpy as np
from attrs import frozen

from nnworkloads.shapes.algebra import expressions as ex
from nnworkloads.shapes.algebra import intervals, operations
from nnworkloads.shapes.algebra.notation import show_key
from nnworkloads.shapes.conditions import Condition, Joined, Truth, negate
from nnworkloads.shapes.dims import Dim, from_expr
from nnworkloads.shapes.solver import grids
from nnworkloads.shapes.solver.regions import Region, every_point

_SAMPLE = 1 << 12  # The sizes to try at once where reasoning has given up.
_ATTEMPTS = 48  # The sizes to fix a dim at, each with a fresh solve.


@frozen
class Refutation:
    """Why a list of conditions is invalid."""

    index: int  # Of the condition to blame.
    sizes: dict[str, int]  # Where that condition fails.
    remark: str


@frozen
class Solution:
    conditions: tuple[Condition, ...]  # Together they hold exactly where the given ones do.
    refutations: tuple[Refutation, ...]


def solve(conditions: Sequence[Condition]) -> Solution:
    """Simplifies the conditions, and refutes them if they hold at no size or fail inside declared bounds."""
    places: dict[Condition, int] = {}
    for index, condition in enumerate(conditions):
        places.setdefault(condition, index)
    simplified: list[Condition] = []
    refutations: list[Refutation] = []
    dims = _dims_of(conditions)
    for group in _connected(list(places)):
        own = {key: dims[key] for condition in group for key in condition.symbols}
        region = Region(group, own)
        left = group if region.is_empty else region.conditions()
        simplified += left
        if left:
            blames = _refute(group, own, region)
            refutations += [Refutation(places[blamed], sizes, remark) for blamed, sizes, remark in blames]
    return Solution(tuple(simplified), tuple(sorted(refutations, key=lambda refutation: refutation.index)))


def implies(conditions: Sequence[Condition], conclusion: Condition) -> bool:
    """Whether the conclusion is proved to hold wherever the conditions do."""
    return Region([*conditions, negate(conclusion)], _dims_of([*conditions, conclusion])).is_empty


def nearest(conditions: Sequence[Condition], sizes: Mapping[str, int], key: str) -> tuple[int, ...]:
    """The nearest sizes of one dim below and above its given size at which the conditions on it hold, others held."""
    relevant = [condition for condition in conditions if key in condition.symbols]
    dims = _dims_of(relevant)
    held = {other: size for other, size in sizes.items() if other != key}
    region = Region((condition.substitute(held) for condition in relevant), dims)
    if key not in dims or region.is_empty:
        return ()

    def works(size: int) -> bool:
        return _search([condition.substitute({**held, key: size}) for condition in relevant], dims, 1) is not None

    members, found = region.sets[key], list[int]()
    for side in (members.descending(sizes[key] - 1), members.ascending(sizes[key] + 1)):
        if not region.unsolved and not region.solved:
            found += islice(side, 1)
        elif region.tied == [key] and not region.solved:
            tried = grids.as_values(list(islice(side, _SAMPLE)))
            found += tried[region.passing({key: tried})][:1].tolist()
        else:  # Some dims were given no size, and any will do for them.
            found += islice(filter(works, islice(side, _ATTEMPTS)), 1)
    return tuple(found)


def example(conditions: Sequence[Condition], dims: Mapping[str, Dim], near: int = 1) -> dict[str, int] | None:
    """Sizes for all the dims at which the conditions hold, each as close to `near` as works. None if none is found."""
    every = _dims_of(conditions, dims)
    sizes = _search((), every, near)
    for group in _connected(list(dict.fromkeys(conditions))):
        found = _search(group, {key: every[key] for condition in group for key in condition.symbols}, near)
        if sizes is None or found is None:
            return None
        sizes.update(found)
    return sizes


def _dims_of(conditions: Iterable[Condition], known: Mapping[str, Dim] | None = None) -> dict[str, Dim]:
    """The dims that the conditions mention. One name is one size, so it has all the bounds declared for it."""
    dims = dict(known or {})
    for condition in conditions:
        for key, dim in condition.symbols.items():
            other = dims.setdefault(key, dim)
            if dim.declared and (not other.declared or dim.expr.interval != other.expr.interval):
                span = intervals.overlap(dim.expr.interval, other.expr.interval if other.declared else (None, None))
                merged = from_expr(ex.symbol(key, span, named=dim.is_named, declared=True))
                assert isinstance(merged, Dim)
                dims[key] = merged
    return dims


def _connected(conditions: list[Condition]) -> list[list[Condition]]:
    """The conditions in groups that share no dim, each in the given order."""
    families: dict[str, frozenset[str]] = {}
    for keys in dict.fromkeys(frozenset(condition.symbols) for condition in conditions):
        family = keys.union(*(families.get(key, ()) for key in keys))
        families.update(dict.fromkeys(family, family))
    groups: dict[frozenset[str], list[Condition]] = {}
    for condition in conditions:
        groups.setdefault(families[next(iter(condition.symbols))], []).append(condition)
    return list(groups.values())


def _search(
    truths: Sequence[Truth], dims: Mapping[str, Dim], near: int, attempts: Iterator[int] | None = None
) -> dict[str, int] | None:
    """Sizes at which all the truths hold, if any are found."""
    region = Region(truths, dims)
    if region.is_empty:
        return None
    sizes = {key: members.nearest(near, 1)[0] for key, members in region.sets.items()}
    if not all(condition.evaluate(sizes) for condition in region.unsolved):
        if (found := _sample(region, near)) is None:
            return _fix_one_dim(region, truths, near, attempts or iter(range(_ATTEMPTS)))
        sizes.update(found)
    return sizes | {key: operations.evaluate(value, sizes) for key, value in region.solved.items()}


def _sample(region: Region, near: int) -> dict[str, int] | None:
    """The nearest point of a grid that satisfies the unsolved conditions."""
    keys = region.tied
    if (count := int(_SAMPLE ** (1 / len(keys)))) < 2:
        return None
    points = every_point({key: region.sets[key] for key in keys}) or grids.grid(
        {key: grids.as_values(_candidates(region, key, near, count)) for key in keys}
    )
    if not (passing := region.passing(points)).any():
        return None
    distance = reduce(np.add, (abs(values - near).astype(float) ** 2 for values in points.values()))
    best = np.unravel_index(np.where(passing, distance, np.inf).argmin(), passing.shape)
    return {key: int(values.flat[place]) for (key, values), place in zip(points.items(), best)}


def _candidates(region: Region, key: str, near: int, count: int) -> list[int]:
    """Sizes worth trying: the nearest, multiples of a stride, the largest, and those beside the numbers mentioned."""
    members = region.sets[key]
    leaves = [leaf for condition in region.unsolved for leaf in condition.leaves()]
    operands = {abs(arg.const) for leaf in leaves for atom in leaf.expr.atoms() for arg in atom.args}
    limits = {abs(end) for leaf in leaves for interval in leaf.values for end in interval if end}
    marks = sorted({members.last or 0, *operands, *limits}, reverse=True)
    far = [size for mark in marks for size in members.nearest(mark, 3)][: count // 2]
    far += [members.nearest(step * max(operands, default=0), 1)[0] for step in range(1, count // 3)]
    return list(dict.fromkeys(members.nearest(near, count - len(set(far))) + far))


def _fix_one_dim(region: Region, truths: Sequence[Truth], near: int, attempts: Iterator[int]) -> dict[str, int] | None:
    """Fixes one dim and solves for the others, which finds sizes far outside any sample, as for `a*b == 10**9`."""
    keys = region.tied
    choices = ([(key, size) for size in _candidates(region, key, near, 8)] for key in keys)
    for (key, size), _ in zip(chain.from_iterable(choices) if len(keys) > 1 else (), attempts):
        rest = [truth.substitute({key: size}) if isinstance(truth, Condition) else truth for truth in truths]
        if (found := _search(rest, region.dims, near, attempts)) is not None:
            return found | {key: size}
    return None


_Blame = tuple[Condition, dict[str, int], str]


def _refute(group: list[Condition], dims: Mapping[str, Dim], region: Region) -> Iterator[_Blame]:
    """The faults of one connected group. A condition that fails at sizes already reported is only an echo."""
    declared = {key: dim for key, dim in dims.items() if dim.declared}
    reported: list[dict[str, int]] = []
    innocent = []
    for condition in group:
        keys = condition.symbols.keys()
        if any(keys <= sizes.keys() and not condition.evaluate(sizes) for sizes in reported):
            continue
        if keys <= declared.keys() and (sizes := _search([negate(condition)], {k: dims[k] for k in keys}, 0)):
            reported.append(sizes)
            yield condition, sizes, _failure(sizes, dims) + _remedy(condition, sizes, region)
        else:
            innocent.append(condition)
    if reported:
        region = Region(innocent, dims)
    if region.is_empty:
        yield from _contradiction(innocent, dims, {})
    elif declared and len(declared) < len(dims):
        for point in islice(_corners(declared, region), _ATTEMPTS):
            if Region((condition.substitute(point) for condition in innocent), dims).is_empty:
                yield from _contradiction(innocent, dims, point)
                return


def _corners(declared: Mapping[str, Dim], region: Region) -> Iterator[dict[str, int]]:
    """Declared sizes that are likely to leave the other dims no size that works."""
    described = region.conditions()
    for key, dim in declared.items():
        for condition in described:
            if condition.symbols.keys() == {key} and (sizes := _search([negate(condition)], {key: dim}, 0)):
                yield sizes
    ends = [sorted({dim.min, dim.max or dim.min}) for dim in declared.values()]
    for corner in islice(product(*ends), _ATTEMPTS // 2):
        yield dict(zip(declared, corner))
    for step, (key, dim) in product(range(1, _ATTEMPTS), declared.items()):
        if dim.max is None or dim.min + step < dim.max:
            yield {key: dim.min + step}


def _contradiction(group: list[Condition], dims: Mapping[str, Dim], point: dict[str, int]) -> Iterator[_Blame]:
    """Blames the first condition after which no size is left, with some declared dims fixed at `point`."""
    truths = [condition.substitute(point) for condition in group]
    place = bisect_left(range(len(group) - 1), True, key=lambda last: Region(truths[: last + 1], dims).is_empty)
    blamed = group[place]
    found = _search(truths[:place], dims, 0) or _search([negate(truths[place])], dims, 0)
    if found is None:
        return
    sizes = {key: (found | point)[key] for key in (*point, *blamed.symbols)}
    earlier = Region(group[:place], dims).conditions()
    context = f", given {_conjunction(earlier)}" if earlier else ""
    if point:
        free = ", ".join(show_key(key) for key in dims if key not in point)
        yield blamed, sizes, f"{_failure(point, dims)}, at every {free}: it needs {blamed}{context}"
    else:
        yield blamed, sizes, f"{_failure(sizes, dims)}, and no size works: it needs {blamed}{context}"


def _conjunction(conditions: tuple[Condition, ...]) -> str:
    return str(conditions[0] if len(conditions) == 1 else Joined(True, conditions))


def _failure(sizes: Mapping[str, int], dims: Mapping[str, Dim]) -> str:
    def declaration(dim: Dim) -> str:
        return f" (declared {dim.min}..{'' if dim.max is None else dim.max})" if dim.declared else ""

    return "fails at " + ", ".join(f"{show_key(key)}={size}{declaration(dims[key])}" for key, size in sizes.items())


def _remedy(condition: Condition, sizes: Mapping[str, int], whole: Region) -> str:
    """Where the condition holds along with the rest of its group, if they can: its echoes are not reported."""
    region = Region([condition], whole.dims) if whole.is_empty or len(whole.dims) > len(sizes) else whole
    if region.is_empty:
        return "; holds at no declared size"
    needs = region.conditions()
    text = f"; holds for {_conjunction(needs)}"
    key, *others = sizes
    if not others and len(region.sets[key].cycle) > 1:
        text += f"; nearest: {', '.join(map(str, nearest(needs, sizes, key)))}"
    return text
