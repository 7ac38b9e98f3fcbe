"""Vectorised arithmetic on half-open intervals of integers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proflaunch.traces.timeline import Ints, Mask


class IntervalSet(NamedTuple):
    """Sorted, disjoint, non-empty intervals."""

    start: Ints
    end: Ints

    def contains(self, points: Ints) -> Mask:
        return self.index_of(points) >= 0

    def index_of(self, points: Ints) -> Ints:
        """Returns the index of the interval that contains each point, or -1."""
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
    """Returns the union of intervals, which may overlap, be empty and come in any order."""
    nonempty = end > start
    # Sorting starts and ends separately is faster than sorting pairs, and the union is the same.
    start, end = np.sort(start[nonempty], kind="stable"), np.sort(end[nonempty], kind="stable")
    if not len(start):
        return IntervalSet(start, end)
    gap = start[1:] > end[:-1]
    return IntervalSet(start[np.r_[True, gap]], end[np.r_[gap, True]])


def union(sets: Sequence[IntervalSet]) -> IntervalSet:
    return cover(joined([each.start for each in sets]), joined([each.end for each in sets]))


def joined(arrays: Sequence[Ints]) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *arrays])


def overlaps(start: Ints, end: Ints, cell_start: Ints, cell_end: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Intersects intervals with sorted, disjoint cells. Returns each piece's start, end, interval and cell index."""
    first = np.searchsorted(cell_end, start, side="right")
    counts = (np.searchsorted(cell_start, end, side="left") - first).clip(min=0)
    interval = np.repeat(np.arange(len(start)), counts)
    cell = np.arange(len(interval)) - np.repeat(np.cumsum(counts) - counts - first, counts)
    return np.maximum(start[interval], cell_start[cell]), np.minimum(end[interval], cell_end[cell]), interval, cell


def outermost(start: Ints, end: Ints) -> Ints:
    """Returns the indices of the intervals that do not start inside an earlier one, in time order."""
    order = np.lexsort((-end, start))
    if not len(order):
        return order
    return order[np.r_[True, start[order][1:] >= np.maximum.accumulate(end[order])[:-1]]]


def count_within(sorted_points: Ints, start: Ints, end: Ints) -> Ints:
    return np.searchsorted(sorted_points, end) - np.searchsorted(sorted_points, start)


def length_within(covered: IntervalSet, start: Ints, end: Ints) -> Ints:
    """Returns how much of each interval is inside `covered`."""
    piece_start, piece_end, interval, _ = overlaps(start, end, *covered)
    return np.bincount(interval, piece_end - piece_start, len(start)).astype(np.int64)
