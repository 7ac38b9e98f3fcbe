"""Vectorised arithmetic on half-open intervals of integers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proflaunch.traces.timeline import Ints, Mask


class IntervalSet(NamedTuple):
    """Intervals that are sorted, apart from each other and not empty."""

    start: Ints
    end: Ints

    def holds(self, points: Ints) -> Mask:
        return self.index_of(points) >= 0

    def index_of(self, points: Ints) -> Ints:
        """The interval that holds each point, or -1."""
        if not len(self.start):
            return np.full(len(points), -1)
        index = np.searchsorted(self.start, points, side="right") - 1
        return np.where(points < self.end[index], index, -1)

    def intersection(self, other: "IntervalSet") -> "IntervalSet":
        start, end, _, _ = overlaps(self.start, self.end, other.start, other.end)
        return IntervalSet(start, end)

    def without(self, other: "IntervalSet") -> "IntervalSet":
        limits = np.iinfo(np.int64)
        return self.intersection(IntervalSet(np.r_[limits.min, other.end], np.r_[other.start, limits.max]))


def cover(start: Ints, end: Ints) -> IntervalSet:
    """The union of any intervals."""
    real = end > start
    # Sorting the two ends apart is quicker than sorting pairs, and the union is the same.
    start, end = np.sort(start[real], kind="stable"), np.sort(end[real], kind="stable")
    if not len(start):
        return IntervalSet(start, end)
    gap = start[1:] > end[:-1]
    return IntervalSet(start[np.r_[True, gap]], end[np.r_[gap, True]])


def union(covers: Sequence[IntervalSet]) -> IntervalSet:
    return cover(joined([each.start for each in covers]), joined([each.end for each in covers]))


def joined(arrays: Sequence[Ints]) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *arrays])


def overlaps(start: Ints, end: Ints, cell_start: Ints, cell_end: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Cuts intervals by sorted, disjoint cells: each piece's start, end, interval and cell."""
    first = np.searchsorted(cell_end, start, side="right")
    counts = (np.searchsorted(cell_start, end, side="left") - first).clip(min=0)
    interval = np.repeat(np.arange(len(start)), counts)
    cell = np.arange(len(interval)) - np.repeat(np.cumsum(counts) - counts - first, counts)
    return (
        np.maximum(start[interval], cell_start[cell]),
        np.minimum(end[interval], cell_end[cell]),
        interval,
        cell,
    )


def outermost(start: Ints, end: Ints) -> Ints:
    """In order of time, the intervals that do not start inside an earlier one."""
    order = np.lexsort((-end, start))
    if not len(order):
        return order
    return order[np.r_[True, start[order][1:] >= np.maximum.accumulate(end[order])[:-1]]]


def count_within(sorted_points: Ints, start: Ints, end: Ints) -> Ints:
    return np.searchsorted(sorted_points, end) - np.searchsorted(sorted_points, start)


def length_within(covered: IntervalSet, start: Ints, end: Ints) -> Ints:
    """How much of each interval the cover holds."""
    piece_start, piece_end, interval, _ = overlaps(start, end, *covered)
    return np.bincount(interval, piece_end - piece_start, len(start)).astype(np.int64)
