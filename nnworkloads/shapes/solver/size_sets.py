"""The exact set of sizes that one dim may take, and its shortest description."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from math import lcm

import numpy as np
from attrs import frozen

from nnworkloads.shapes.algebra import expressions as ex
from nnworkloads.shapes.algebra import intervals
from nnworkloads.shapes.algebra.intervals import Interval, Ranges
from nnworkloads.shapes.conditions import Among, Condition, Truth, all_of, among, any_of
from nnworkloads.shapes.dims import Dim
from nnworkloads.shapes.solver import grids
from nnworkloads.shapes.solver.grids import Mask, Values
from nnworkloads.shapes.solver.growth import repetition

_LONGEST_TABLE = 1 << 17
_MOST_RUNS = 40  # A longer list of sizes reads worse than the formulas that it came from.


def runs_of(sizes: Values) -> Ranges:
    """Ascending sizes as runs of consecutive ones."""
    breaks = np.flatnonzero(np.diff(sizes) > 1)
    return tuple(
        zip([*sizes[:1].tolist(), *sizes[breaks + 1].tolist()], [*sizes[breaks].tolist(), *sizes[-1:].tolist()])
    )


def _runs(mask: Mask) -> Ranges:
    return runs_of(np.flatnonzero(mask))


@frozen(slots=False, eq=False)
class SizeSet:
    """The sizes in `ranges` that pass a table: `head[n]` while it lasts, and then `cycle[n % len(cycle)]`."""

    ranges: Ranges
    head: Mask = np.zeros(0, dtype=bool)  # noqa: RUF009
    cycle: Mask = np.ones(1, dtype=bool)  # noqa: RUF009

    def where(self, condition: Condition) -> SizeSet | None:
        """The members at which a condition on this dim alone holds, or None if they cannot be worked out."""
        if isinstance(condition, Among) and isinstance(condition.expr.atom, ex.Symbol):
            return self.between(condition.values)
        (key,) = condition.symbols
        end = self.ranges[-1][1] if self.ranges else 0
        if found := repetition(condition, _LONGEST_TABLE):
            start, period = max(found[0], len(self.head)), lcm(found[1], len(self.cycle))
        if not found or period > _LONGEST_TABLE:
            if end is None or end > _LONGEST_TABLE:
                return None
            start, period = end + 1, 1
        sizes = np.arange(start + period)
        table = self._table(len(sizes)) & grids.truth(condition, {key: sizes})
        cycle = np.roll(table[start:], start)
        text = cycle.tobytes()
        return SizeSet(self.ranges, table[:start], cycle[: (text + text).find(text, 1)])

    def between(self, ranges: Ranges) -> SizeSet:
        return SizeSet(intervals.intersection(self.ranges, ranges), self.head, self.cycle)

    def _table(self, length: int) -> Mask:
        table = self._pattern(length)
        table[: len(self.head)] = self.head[:length]
        return table

    def _pattern(self, length: int) -> Mask:
        return self.cycle[np.arange(length) % len(self.cycle)]

    def ascending(self, start: int = 0) -> Iterator[int]:
        """The members from `start` upwards."""
        for lo, hi in intervals.intersection(self.ranges, ((start, None),)):
            yield from self._scan(lo or 0, hi, 1)

    def descending(self, start: int) -> Iterator[int]:
        """The members from `start` downwards."""
        for lo, hi in reversed(intervals.intersection(self.ranges, ((0, start),))):
            yield from self._scan(hi or 0, lo, -1)

    def _scan(self, n: int, last: int | None, step: int) -> Iterator[int]:
        following = self._at_least if step > 0 else self._at_most
        while (found := following(n)) >= 0 and (last is None or (last - found) * step >= 0):
            yield found
            n = found + step

    @cached_property
    def _texts(self) -> tuple[bytes, bytes]:
        """The head and two rounds of the cycle, in a form that is searched quickly."""
        return self.head.tobytes(), self.cycle.tobytes() * 2

    def _at_least(self, n: int) -> int:
        """The least size from `n` on that passes the table, or -1."""
        head, rounds = self._texts
        if n < len(head) and (found := head.find(1, n)) >= 0:
            return found
        place = (n := max(n, len(head))) % len(self.cycle)
        return -1 if (found := rounds.find(1, place)) < 0 else n + found - place

    def _at_most(self, n: int) -> int:
        head, rounds = self._texts
        place = n % len(self.cycle) + len(self.cycle)
        if (found := rounds.rfind(1, 0, place + 1)) >= 0 and n + found - place >= len(head):
            return n + found - place
        return head.rfind(1, 0, min(n + 1, len(head)))

    @cached_property
    def first(self) -> int | None:
        """The least member, or None for the empty set."""
        return next(self.ascending(), None)

    @cached_property
    def last(self) -> int | None:
        """The greatest member, or None if there is none."""
        end = self.ranges[-1][1] if self.ranges else 0
        if end is None and self.cycle.any():
            return None
        return next(self.descending(len(self.head) if end is None else end), None)

    def members(self, most: int) -> Values | None:
        """All the members, unless there are more than `most` or they lie too far apart to list."""
        first, last = self.first or 0, self.last
        if last is None or last >= 2**62:
            return None
        spans = [(lo or 0, hi or 0) for lo, hi in intervals.intersection(self.ranges, ((first, last),))]
        if sum(hi - lo for lo, hi in spans) > min(most * len(self.cycle) + len(self.head), 32 * _LONGEST_TABLE):
            return None
        sizes = np.concatenate([np.arange(0), *(np.arange(lo, hi + 1) for lo, hi in spans)])
        passing = self.cycle[sizes % len(self.cycle)]
        early = np.searchsorted(sizes, len(self.head))
        passing[:early] = self.head[sizes[:early]]
        return sizes[passing] if passing.sum() <= most else None

    def nearest(self, size: int, count: int) -> list[int]:
        """Up to `count` members, from the nearest to `size` outwards. Of two as near, the larger comes first."""
        around = [*islice(self.ascending(size), count), *islice(self.descending(size - 1), count)]
        return sorted(around, key=lambda n: abs(n - size))[:count]

    def residue_classes(self, period: int) -> list[tuple[int, int | None]]:
        """The least and the greatest member of each residue class that has any."""
        if period == 1:
            return [] if self.first is None else [(self.first, self.last)]
        length = lcm(period, len(self.cycle))
        classes = (
            SizeSet(
                self.ranges,
                self.head & (np.arange(len(self.head)) % period == residue),
                self._pattern(length) & (np.arange(length) % period == residue),
            )
            for residue in range(period)
        )
        return [(members.first, members.last) for members in classes if members.first is not None]

    def describe(self, dim: Dim) -> Truth | None:
        """A condition that picks these sizes from the dim's own, or None if it would be too long to read."""
        if self.first is None:
            return False
        span: Interval = (self.first, self.last)
        passing = intervals.union((*_runs(self.head), (len(self.head), None)))
        unbroken = intervals.intersection(intervals.intersection(self.ranges, passing), (span,))
        if self.cycle.all() or (self.last is not None and self.last < len(self.head) and not self.cycle.any()):
            return among(dim.expr, unbroken) if len(unbroken) <= _MOST_RUNS else None
        few = self.members(2 * len(self.cycle) + len(self.head))
        if few is not None and len(runs := runs_of(few)) <= 2:  # Too few for a pattern to show.
            return among(dim.expr, runs)
        # A pattern of residues, the sizes that work in spite of it, and those that it would wrongly let in.
        residues = _runs(self.cycle)
        extras = intervals.intersection(_runs(self.head & ~self._pattern(len(self.head))), unbroken)
        pattern = SizeSet((dim.expr.interval,), cycle=self.cycle)
        gaps = [gap for gap in intervals.complement(unbroken) if pattern.between((gap,)).first is not None]
        if len(residues) + len(extras) + len(gaps) > _MOST_RUNS:
            return None
        periodic = among(ex.modulo(dim.expr, ex.constant(len(self.cycle))), residues)
        return all_of(any_of(periodic, among(dim.expr, extras)), among(dim.expr, intervals.complement(tuple(gaps))))
