"""The sizes at which a list of conditions holds, in a form that is simple to read and to search."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count, product
from math import lcm, prod

import numpy as np

from nnworkloads.errors import FormatError
from nnworkloads.shapes.algebra import expressions as ex
from nnworkloads.shapes.algebra import intervals, operations
from nnworkloads.shapes.algebra.expressions import Expr
from nnworkloads.shapes.conditions import Among, Condition, Joined, Truth, all_of, among, any_of, conjuncts, negate
from nnworkloads.shapes.dims import Dim
from nnworkloads.shapes.solver import grids, linear
from nnworkloads.shapes.solver.grids import Values
from nnworkloads.shapes.solver.size_sets import SizeSet, runs_of

_MOST_CASES = 256  # Residue classes to prove one by one.
_MOST_POINTS = 1 << 19  # Sizes to try one by one.
_MOST_RUNS = 4  # A longer list of sizes reads worse than the condition that it would replace.
_MOST_DIMS = 32  # NumPy's limit on the axes of a grid.
_MOST_FACTS = 24  # Other conditions to draw on, so that the cost stays linear in their number.


class Region:
    """Conditions, rewritten without changing the sizes at which they hold together.

    Each dim has the exact set of sizes that the conditions on it alone leave. A dim that an equation gives in terms of
    others is replaced everywhere. The rest, which tie dims together or could not be solved, stay as they are.
    """

    def __init__(self, conditions: Iterable[Truth], dims: Mapping[str, Dim]) -> None:
        self.dims = dims
        self.sets = {key: SizeSet((dim.expr.interval,)) for key, dim in dims.items()}
        self.solved: dict[str, Expr] = {}
        self.unsolved: list[Condition] = []
        self.is_empty = False  # True only if that is proved.
        self._sources: dict[str, list[Condition]] = {key: [] for key in dims}
        self._changed = True
        for condition in conditions:
            self._add(condition)
        while self._changed and self.unsolved and not self.is_empty:
            self._changed = False
            self._simplify()
        self.is_empty = self.is_empty or self._has_empty_set()
        if self.unsolved and not self.is_empty:
            with suppress(FormatError):
                self._try_every_point()

    @property
    def tied(self) -> list[str]:
        """The dims that the unsolved conditions mention."""
        return list({key: None for condition in self.unsolved for key in condition.symbols})

    def conditions(self) -> tuple[Condition, ...]:
        """The description of a region that is not empty."""
        truths: list[Truth] = []
        for key, sources in self._sources.items():
            if sources:
                described = self.sets[key].describe(self.dims[key])
                truths += sources if described is None else [described]
        truths += [among(ex.subtract(self.dims[key].expr, value), ((0, 0),)) for key, value in self.solved.items()]
        parts = (conjuncts(truth) for truth in (*truths, *self.unsolved) if isinstance(truth, Condition))
        return tuple(dict.fromkeys(condition for part in parts for condition in part))

    def passing(self, points: Mapping[str, Values]) -> grids.Mask:
        """Where the unsolved conditions hold."""
        mask = np.ones(np.broadcast_shapes(*(values.shape for values in points.values())), dtype=bool)
        for condition in self.unsolved:
            mask &= grids.truth(condition, points)
        return mask

    def _has_empty_set(self) -> bool:
        return any(members.first is None for members in self.sets.values())

    def _try_every_point(self) -> None:
        """Settles the unsolved conditions if they leave few sizes to try, and those that work are independent."""
        sets = {key: self.sets[key].between(((0, self._ceiling(key)),)) for key in self.tied}
        if (points := every_point(sets)) is None:
            return
        passing = self.passing(points)
        axes = set(range(passing.ndim))
        shadows = [passing.any(axis=tuple(axes - {axis}), keepdims=True) for axis in sorted(axes)]
        if passing.sum() == prod(int(shadow.sum()) for shadow in shadows):
            found = {key: runs_of(values[shadow]) for (key, values), shadow in zip(points.items(), shadows)}
            if max(map(len, found.values())) <= _MOST_RUNS:
                self.unsolved = []
                for key, runs in found.items():
                    self._add(among(self.dims[key].expr, runs))

    def _ceiling(self, key: str) -> int | None:
        """A size above which an unsolved condition rules the dim out, as `h*w == 196` does."""
        first, last = self.sets[key].first or 0, self.sets[key].last

        def fails_above(size: int, condition: Condition) -> bool:
            return condition.rewrite({**self._spans(condition), key: _stepped(key, size + 1, None, 1)}) is False

        for condition in self.unsolved[:_MOST_FACTS] if last is None else ():
            if key in condition.symbols and fails_above(first + _MOST_POINTS, condition):
                bits = next(bits for bits in count() if fails_above(first + (1 << bits), condition))
                return first + (1 << bits)
        return last

    def _spans(self, condition: Condition) -> dict[str, Expr]:
        return {key: _stepped(key, self.sets[key].first or 0, self.sets[key].last, 1) for key in condition.symbols}

    def _add(self, truth: Truth) -> None:
        if not isinstance(truth, Condition):
            self.is_empty |= not truth
            return
        for condition in conjuncts(truth):
            key, *others = condition.symbols
            if not others and (narrowed := self.sets[key].where(condition)) is not None:
                self.sets[key] = narrowed
                self._sources[key].append(condition)
                self._changed = True
            else:
                self.unsolved.append(condition)

    def _simplify(self) -> None:
        """Restates each unsolved condition in the light of the others, the latest first."""
        self.is_empty = self._has_empty_set()
        merged, self.unsolved = all_of(*self.unsolved), []
        self._add(merged)
        for condition in self.unsolved[::-1]:
            if self.is_empty or any(self.sets[key].first is None for key in condition.symbols):
                self.is_empty = True
                return
            place = self.unsolved.index(condition)
            del self.unsolved[place]
            simpler: Truth = condition
            with suppress(FormatError):  # Too large to reason about, so it stays a condition.
                simpler = self._restate(condition)
            if simpler != condition:
                self._add(simpler)
                self._changed = True
            elif self._eliminate(condition):
                return
            else:
                self.unsolved.insert(place, condition)

    def _eliminate(self, condition: Condition) -> bool:
        """If the condition gives one dim in terms of others, moves all that is known of that dim over to them."""
        choices = []
        for key, value in _isolations(condition):
            in_bounds = among(value, (self.dims[key].expr.interval,))
            choices.append(((in_bounds is True, not self.dims[key].declared, key), value, in_bounds))
        if not choices:
            return False
        (_, _, key), value, in_bounds = max(choices, key=lambda choice: choice[0])
        try:
            moved = [known.rewrite({key: value}) for known in (*self._sources[key], *self.unsolved)]
            self.solved = {other: operations.substitute(expr, {key: value}) for other, expr in self.solved.items()}
        except FormatError:
            return False
        self.solved[key], self._sources[key], self.unsolved, self._changed = value, [], [], True
        for truth in (in_bounds, *moved):
            self._add(truth)
        return True

    def _restate(self, condition: Condition) -> Truth:
        sets = {key: self.sets[key] for key in condition.symbols}
        pinned = {key: members.first for key, members in sets.items() if members.first == members.last}
        if pinned:
            return condition.substitute({key: size or 0 for key, size in pinned.items()})
        if (points := every_point(sets)) is not None:
            mask = grids.truth(condition, points)
            if mask.all() or not mask.any():
                return bool(mask.any())
        if _weight(narrowed := self._within_sets(condition)) < _weight(condition):
            return narrowed
        if (decided := self._decide_parts(condition)) != condition:
            return decided
        return self._by_residues(condition)

    def _within_sets(self, condition: Condition) -> Truth:
        """The condition without the operations that are idle at the sizes left, as `min(n, 512)` is if n <= 512."""
        spans = {key: (self.sets[key].first, self.sets[key].last) for key in condition.symbols}
        truth = condition.rewrite(
            {key: ex.symbol(key, span, named=True, declared=False) for key, span in spans.items()}
        )
        return truth.rewrite({key: self.dims[key].expr for key in spans}) if isinstance(truth, Condition) else truth

    def _decide_parts(self, condition: Condition) -> Truth:
        """The condition without the comparisons that the rest of the region decides."""
        key, *others = condition.symbols
        if not others and (decided := self._decide_alone(key, condition)) is not None:
            return decided
        if isinstance(condition, Joined):
            return (all_of if condition.needs_all else any_of)(*map(self._decide_parts, condition.parts))
        assert isinstance(condition, Among)
        if isinstance(decided := condition.rewrite(self._spans(condition)), bool):
            return decided
        facts = [fact for fact in self.unsolved[:_MOST_FACTS] if isinstance(fact, Among)]
        known = [(fact.expr, intervals.hull(fact.values)) for fact in facts]
        keys = {key for fact in (condition, *facts) for key in fact.symbols}
        known += [(self.dims[key].expr, (self.sets[key].first, self.sets[key].last)) for key in sorted(keys)]
        for verdict, ruled_out in ((False, condition.values), (True, intervals.complement(condition.values))):
            if all(linear.contradictory([*known, (condition.expr, interval)]) for interval in ruled_out):
                return verdict
        return condition

    def _decide_alone(self, key: str, condition: Condition) -> Truth | None:
        """A part that is on one dim, decided by that dim's set or else put as shortly as it can be."""
        for verdict, opposite in ((False, condition), (True, negate(condition))):
            members = self.sets[key].where(opposite) if isinstance(opposite, Condition) else None
            if members is None or members.first is None:
                return None if members is None else verdict
        alone = SizeSet((self.dims[key].expr.interval,)).where(condition)
        described = None if alone is None else alone.describe(self.dims[key])
        return condition if described is None else min(condition, described, key=lambda truth: len(str(truth)))

    def _by_residues(self, condition: Condition) -> Truth:
        """Puts `period*k + residue` for each dim, which clears the divisions, and tries to decide every such case."""
        periods = dict.fromkeys(condition.symbols, 1)
        for leaf in condition.leaves():
            _find_periods(leaf.expr, 1, periods)
        if not 1 < max(periods.values()) <= _MOST_CASES:
            return condition
        classes = {key: self.sets[key].residue_classes(period) for key, period in periods.items()}
        if prod(map(len, classes.values())) > _MOST_CASES:
            return condition
        holding = []
        for case in product(*classes.values()):
            verdict = condition.rewrite({key: _stepped(key, *span, periods[key]) for key, span in zip(periods, case)})
            if isinstance(verdict, Condition):
                return condition
            if verdict:
                holding.append([first % period for (first, _), period in zip(case, periods.values())])
        if len(holding) in (0, prod(map(len, classes.values()))):
            return bool(holding)
        residues = [set(column) for column in zip(*holding)]
        if prod(map(len, residues)) != len(holding):
            return condition
        remainders = (ex.modulo(self.dims[key].expr, ex.constant(period)) for key, period in periods.items())
        return all_of(*map(among, remainders, (intervals.union((r, r) for r in found) for found in residues)))


def every_point(sets: Mapping[str, SizeSet]) -> dict[str, Values] | None:
    """A grid of all the sizes that some dims can take, if they are few enough to try."""
    if len(sets) > _MOST_DIMS or any(sizes.last is None for sizes in sets.values()):
        return None
    axes, room = {}, _MOST_POINTS
    for key, sizes in sets.items():
        if (members := sizes.members(room)) is None:
            return None
        axes[key] = members
        room //= max(len(members), 1)
    return grids.grid(axes)


def _weight(truth: Truth) -> int:
    return sum(1 for leaf in truth.leaves() for _ in leaf.expr.atoms()) if isinstance(truth, Condition) else 0


def _stepped(key: str, first: int, last: int | None, step: int) -> Expr:
    """The sizes from `first` to `last` in steps, counted from 0: then intervals can see that `h*w >= h`."""
    if first == last:
        return ex.constant(first)
    steps = ex.symbol(key, (0, None if last is None else (last - first) // step), named=True, declared=False)
    return ex.shift(ex.scale(steps, step), first)


def _find_periods(expr: Expr, outer: int, periods: dict[str, int]) -> None:
    for monomial, _ in expr.terms:
        for atom in monomial:
            if isinstance(atom, ex.Symbol):
                periods[atom.key] = lcm(periods[atom.key], outer)
            divisor = ex.static_divisor((atom,)) or ex.static_divisor((atom,), "%") or 1
            for arg in atom.args:
                _find_periods(arg, outer * divisor, periods)


def _isolations(condition: Condition) -> Iterator[tuple[str, Expr]]:
    """The ways to read the condition as `dim == an expression in other dims`."""
    if isinstance(condition, Among) and len(condition.values) == 1 and intervals.is_point(condition.values[0]):
        zero = ex.shift(condition.expr, -(condition.values[0][0] or 0))
        atoms = list(zero.atoms())
        for (atom, *others), sign in zero.terms:
            if isinstance(atom, ex.Symbol) and not others and abs(sign) == 1 and atoms.count(atom) == 1:
                yield atom.key, ex.subtract(ex.of_atom(atom), ex.scale(zero, sign))
