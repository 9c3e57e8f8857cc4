"""Arithmetic on stretches of time. Events overlap, so their durations can't simply be added."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate

#: Start and end, in microseconds.
Interval = tuple[float, float]


def union(intervals: Iterable[Interval]) -> list[Interval]:
    """Merge intervals, so that they are sorted and apart, as the other functions need."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if end <= start:
            continue
        if not merged or start > merged[-1][1]:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
    return merged


def subtract(kept: Sequence[Interval], removed: Sequence[Interval]) -> list[Interval]:
    """Return the parts of `kept` that `removed` does not cover."""
    left, first = [], 0
    for start, end in kept:
        while first < len(removed) and removed[first][0] < end:
            cut_start, cut_end = removed[first]
            if cut_start > start:
                left.append((start, cut_start))
            start = max(start, cut_end)
            if cut_end > end:  # it may reach into the next interval too
                break
            first += 1
        if start < end:
            left.append((start, end))
    return left


def length(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)


def length_in(intervals: Sequence[Interval], windows: Iterable[Interval]) -> list[float]:
    """Return how much of `intervals` lies in each window."""
    sums = [0.0, *accumulate(end - start for start, end in intervals)]

    def before(moment: float) -> float:
        begun = bisect_left(intervals, (moment,))
        return sums[begun] - (max(0.0, intervals[begun - 1][1] - moment) if begun else 0.0)

    return [max(0.0, before(end) - before(start)) for start, end in windows]


def covers(intervals: Sequence[Interval], moment: float) -> bool:
    begun = bisect_left(intervals, (moment, float("inf")))
    return begun > 0 and moment < intervals[begun - 1][1]
