"""Random decisions that can be replayed and edited.

Each decision is a hash of the case's id, its seed and the decision's label, so it is the same on every machine and
depends on no other decision. It is recorded as a number for which smaller is simpler: all that the shrinker knows.
"""

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b, shake_128
from itertools import accumulate
from struct import unpack_from
from typing import TypeVar

import numpy as np

from nnworkloads.shapes.dtypes import Array

_Option = TypeVar("_Option")

# Each run of this many consecutive cases spreads a decision evenly over its options, so that few cases miss none.
_STRATA = 13
_WIDTHS = (4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 65536)
# Sizes at which vector loops and tiles end, with those of pictures (1, 3) and of tiles that are no power of two.
_EDGES = tuple(sorted({1, 2, 3, 6, 12, 13, 24, 48, 96, *(width + step for width in _WIDTHS for step in (-1, 0, 1))}))


class Draw:
    """The decisions of case `number` in the series `key`. Those in `edits` are taken from there."""

    def __init__(self, key: str, number: int, edits: Mapping[str, int] | None = None) -> None:
        self.choices: dict[str, int] = {}
        self._block, self._position = f"{key}/{number // _STRATA}/", number % _STRATA
        self._edits = edits or {}
        self._uses: dict[str, int] = {}

    def integer(self, label: str, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        label = self._unique(label)
        return low + min(self._record(label, int(self._fraction(label) * (high - low + 1))), high - low)

    def pick(self, label: str, options: Sequence[_Option], weights: Sequence[float] | None = None) -> _Option:
        """One of the options, which are listed from the simplest. Only the shrinker picks one of weight 0."""
        label = self._unique(label)
        totals = list(accumulate(weights or [1] * len(options)))
        return options[min(self._record(label, bisect(totals, self._fraction(label) * totals[-1])), len(options) - 1)]

    def flag(self, label: str, chance: float = 0.5) -> bool:
        return self.pick(label, (False, True), (1 - chance, chance))

    def shared_flag(self, label: str, chance: float) -> bool:
        """A flag that is drawn once for the whole case."""
        return bool(self.choices[label]) if label in self.choices else self.flag(label, chance)

    def size(self, label: str, most: int, least: int = 1) -> int:
        """A size that is often next to a vector width, and otherwise more often small than large."""
        label, most = self._unique(label), max(most, least)
        fraction = self._fraction(label)
        edges = [edge for edge in _EDGES if least <= edge <= most]
        if edges and fraction < 0.6:
            size = edges[int(fraction / 0.6 * len(edges))]
        else:
            fraction = (fraction - 0.6) / 0.4 if edges else fraction
            size = least + int(fraction * math.sqrt(fraction) * (most - least + 1))
        return least + self._record(label, size - least)

    def extent(self, label: str, whole: int) -> int:
        """`whole`, unless the shrinker has asked for less."""
        return min(self._record(self._unique(label), whole), whole)

    def permutation(self, label: str, count: int) -> tuple[int, ...]:
        rest = list(range(count))
        return tuple(rest.pop(self.integer(label, 0, left - 1)) for left in range(count, 0, -1))

    def axis(self, rank: int, label: str = "axis") -> int:
        """An axis, which is sometimes counted from the end."""
        return self.spelled(rank - 1 - self.integer(label, 0, rank - 1), rank)

    def spelled(self, axis: int, rank: int) -> int:
        return axis - rank if self.flag("negative axis", 0.3) else axis

    def budget(self) -> int:
        """About how many elements the case's main tensor may have."""
        return (400, 4_000, 20_000, 140_000)[bisect((0.55, 0.91, 0.97), self._fraction("budget"))]

    def shape(self, least_rank: int = 0, most_rank: int = 6, *, budget: int = 0, empty: bool = False) -> list[int]:
        """A shape with one long axis, most often the last, and mostly distinct sizes on the others."""
        ranks = range(least_rank, most_rank + 1)
        rank = self.pick("rank", ranks, [(0.5, 2, 3, 3, 6, 1.2, 0.4)[rank] for rank in ranks])
        if rank == 0:
            return []
        long = rank - 1 if self.flag("long last axis", 0.65) else self.integer("long axis", 0, rank - 1)
        budget = budget or self.budget()
        shape, sizes = [1] * rank, [1, 2, 3, 4, 5, 7, 9][: 7 if budget > 400 or rank < 4 else 5]
        for axis in range(rank):
            if axis != long:
                size = shape[axis] = self.pick(f"size {axis}", sizes)
                sizes = [other for other in sizes if other != size or other == 1]
        most = max(budget // math.prod(shape), 9)
        shape[long] = self.size(f"size {long}", most, most // 2 if budget > 20_000 and self.flag("large", 0.8) else 1)
        if empty and self.flag("empty", 0.04):
            shape[self.integer("empty axis", 0, rank - 1)] = 0
        return shape

    def noise(self, label: str, count: int) -> Array:
        """Numbers spread evenly over [0, 1). NumPy's generators may change between its versions; SHAKE cannot."""
        salt = self.choices.setdefault("salt", self._edits.get("salt", 0))
        stream = shake_128(f"{self._block}{self._position}/{label}/{salt}".encode()).digest(4 * count)
        return np.asarray(np.frombuffer(stream, "<u4") * 2.0**-32)

    def _unique(self, label: str) -> str:
        uses = self._uses[label] = self._uses.get(label, 0) + 1
        return label if uses == 1 else f"{label} #{uses}"

    def _record(self, label: str, choice: int) -> int:
        choice = self.choices[label] = self._edits.get(label, choice)
        return choice

    def _fraction(self, label: str) -> float:
        return _fractions(self._block + label)[self._position]


@lru_cache(1024)
def _fractions(decision: str) -> list[float]:
    """One for each case of a block. Ranking a pair of hash bytes shuffles the strata; another pair places the case."""
    digest = blake2b(decision.encode()).digest()
    order = sorted(range(_STRATA), key=lambda position: digest[2 * position : 2 * position + 2])
    places = unpack_from(f">{_STRATA}H", digest, 32)
    return [(stratum + place / 65536) / _STRATA for stratum, place in zip(order, places)]
