"""What quantised results show of a backend's rounding: which scheme it uses, and whether it is biased."""

import math
from collections.abc import Iterable, Mapping
from operator import add
from typing import Any

import numpy as np
from attrs import asdict, field, frozen

from nnworkloads.shapes.dtypes import Array

_DIRECTIONS = (("up", "down"), ("away from real zero", "towards real zero"), ("away from zero", "towards zero"))
_MOST_SAMPLES = 1024
# A case counts for at most this many results when cases are pooled, as its errors may all have one cause.
_MOST_WEIGHT = 64
_NEAREST = ("single rounding, ties up", "single rounding, ties away from zero", "half-even float", "double rounding")


def _floats(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(map(float, values))


@frozen
class RoundingEvidence:
    """Counts over distinct results that did not saturate. They add up over runs and over cases.

    A result is a stray if neither rounding to nearest, once or twice, nor the reference backend explains it.
    """

    count: float = 0
    strays: float = 0
    drift: tuple[float, ...] = field(default=(0, 0, 0), converter=_floats)  # Net strays in each direction.
    drift_squares: tuple[float, ...] = field(default=(0, 0, 0), converter=_floats)  # The same, squared for each case.
    mismatches: Mapping[str, float] = field(factory=dict)  # For each scheme, the results that it would not give.

    def __add__(self, other: "RoundingEvidence") -> "RoundingEvidence":
        if not (self.count and other.count):
            return self if self.count else other
        return RoundingEvidence(
            self.count + other.count,
            self.strays + other.strays,
            map(add, self.drift, other.drift),
            map(add, self.drift_squares, other.drift_squares),
            {name: count + other.mismatches[name] for name, count in self.mismatches.items()},
        )

    def as_one_case(self) -> "RoundingEvidence":
        """This evidence with the weight that one case has among many."""
        share = min(1, _MOST_WEIGHT / max(self.count, 1))
        drift = tuple(net * share for net in self.drift)
        mismatches = {name: count * share for name, count in self.mismatches.items()}
        return RoundingEvidence(self.count * share, self.strays * share, drift, [net**2 for net in drift], mismatches)

    @property
    def scheme(self) -> str | None:
        """The scheme that fits best, if any fits."""
        if self.count < 8:
            return None
        least = min(self.mismatches.values())
        best = [name for name, count in self.mismatches.items() if count == least]
        if least > 0.03 * self.count:
            return "inexact arithmetic"
        if len(best) == 1:
            return best[0]
        if not set(best).isdisjoint(_NEAREST):
            return "to nearest" if set(best) <= set(_NEAREST) else None
        return best[0]

    def bias(self) -> str | None:
        """Describes a drift that is both large and beyond chance: in many results, or else in many cases."""
        for net, squares, names in zip(self.drift, self.drift_squares, _DIRECTIONS):
            in_results = abs(net) >= 0.2 * self.count and abs(net) > 5 * math.sqrt(self.strays)
            in_cases = abs(net) >= 0.03 * self.count and abs(net) > 3.5 * math.sqrt(squares) > 0
            if in_results or in_cases:
                scheme = f", as with {self.scheme}" if self.scheme not in (None, "inexact arithmetic") else ""
                return f"a net {abs(net) / self.count:.0%} of the results are rounded {names[net < 0]}{scheme}"
        return None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def examine(
    actual: Array, ideal: Array, reference: Array, telling: Array, zero: Any, multiplier: Any, slack: float
) -> RoundingEvidence:
    """The evidence in one tensor. All are in steps, and `telling` marks the results that show their rounding."""
    places = np.flatnonzero(telling)
    places = places[:: len(places) // _MOST_SAMPLES | 1]
    places = places[np.unique(ideal.flat[places], return_index=True)[1]]
    if not len(places):
        return RoundingEvidence()
    zero, multiplier = (np.broadcast_to(a, ideal.shape).flat[places] if np.ndim(a) else a for a in (zero, multiplier))
    given, usual = actual.flat[places] - zero, reference.flat[places].astype(np.float64) - zero
    true = np.rint((ideal.flat[places] - zero) * 2**24) / 2**24  # Makes ties exact again.
    # Double rounding first keeps this many parts of a step.
    parts = 2.0**20 if multiplier is None else np.ldexp(1.0, np.maximum(-np.frexp(multiplier)[1], 0))
    window = 0.5 + np.maximum(slack, np.where(parts > 1, 0.5 / parts, 0)) + 2**-10
    strays = (given > np.maximum(true + window, usual)) * 1.0 - (given < np.minimum(true - window, usual))
    schemes = {
        **dict(zip(_NEAREST, (np.floor(true + 0.5), _away(true), np.rint(true)))),
        "double rounding": _away(np.floor(true * parts + 0.5) / parts),
        "truncation": np.trunc(true),
        "rounding down": np.floor(true),
        "rounding up": np.ceil(true),
    }
    return RoundingEvidence(
        len(places),
        int(np.count_nonzero(strays)),
        (strays.sum(), strays @ np.sign(true), strays @ np.sign(true + zero)),
        mismatches={name: int(np.count_nonzero(result != given)) for name, result in schemes.items()},
    )


def _away(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values)))
