"""Inclusive integer intervals, and sets made of them. An end that is None is unbounded."""

from collections.abc import Iterable

Interval = tuple[int | None, int | None]
Ranges = tuple[Interval, ...]  # Ascending, and no two touch.

EVERYTHING: Ranges = ((None, None),)


def add(a: Interval, b: Interval) -> Interval:
    return (
        None if a[0] is None or b[0] is None else a[0] + b[0],
        None if a[1] is None or b[1] is None else a[1] + b[1],
    )


def scale(a: Interval, factor: int) -> Interval:
    if factor == 0:
        return 0, 0
    lo, hi = a if factor > 0 else a[::-1]
    return None if lo is None else lo * factor, None if hi is None else hi * factor


def multiply(a: Interval, b: Interval) -> Interval:
    if a[0] is not None and b[0] is not None and a[0] >= 0 and b[0] >= 0:
        return a[0] * b[0], None if a[1] is None or b[1] is None else a[1] * b[1]
    # An open end scales b by numbers of its sign that grow without limit.
    grown = (0 if b[0] is not None and b[0] >= 0 else None, 0 if b[1] is not None and b[1] <= 0 else None)
    return hull(scale(grown, sign) if end is None else scale(b, end) for sign, end in zip((-1, 1), a))


def floor_divide(a: Interval, divisor: int) -> Interval:
    """The quotients by a positive divisor."""
    return None if a[0] is None else a[0] // divisor, None if a[1] is None else a[1] // divisor


def unscale(a: Interval, factor: int) -> Interval:
    """The integers whose multiple by `factor` lies in `a`. The result may be empty."""
    lo, hi = a if factor > 0 else a[::-1]
    return None if lo is None else -(-lo // factor), None if hi is None else hi // factor


def hull(intervals: Iterable[Interval]) -> Interval:
    los, his = zip(*intervals)
    return None if None in los else min(los), None if None in his else max(his)


def overlap(a: Interval, b: Interval) -> Interval:
    """What both hold. The result may be empty."""
    return (
        b[0] if a[0] is None else a[0] if b[0] is None else max(a[0], b[0]),
        b[1] if a[1] is None else a[1] if b[1] is None else min(a[1], b[1]),
    )


def is_empty(a: Interval) -> bool:
    return a[0] is not None and a[1] is not None and a[0] > a[1]


def is_point(a: Interval) -> bool:
    return a[0] is not None and a[0] == a[1]


def union(intervals: Iterable[Interval]) -> Ranges:
    given = [a for a in intervals if not is_empty(a)]
    if len(given) < 2:
        return tuple(given)
    merged: list[Interval] = []
    for lo, hi in sorted(given, key=lambda a: (a[0] is not None, a[0] or 0)):
        if merged and ((end := merged[-1][1]) is None or lo is None or lo <= end + 1):
            merged[-1] = hull((merged[-1], (lo, hi)))
        else:
            merged.append((lo, hi))
    return tuple(merged)


def intersection(a: Ranges, b: Ranges) -> Ranges:
    return tuple([both for x in a for y in b if not is_empty(both := overlap(x, y))])


def complement(ranges: Ranges) -> Ranges:
    gaps: list[Interval] = []
    start = None
    for lo, hi in ranges:
        if lo is not None:
            gaps.append((start, lo - 1))
        if hi is None:
            return tuple(gaps)
        start = hi + 1
    return (*gaps, (start, None))


def contains(ranges: Ranges, value: int) -> bool:
    return any((lo is None or lo <= value) and (hi is None or value <= hi) for lo, hi in ranges)
