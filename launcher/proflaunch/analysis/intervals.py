"""Vectorised arithmetic on half-open intervals of integers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from proflaunch.traces.arrays import order_by
from proflaunch.traces.timeline import Ints, Mask

ROWS_AT_ONCE = 1 << 16  # work on long columns goes block by block, so that its temporary arrays stay small


def blocks(length: int) -> Iterator[slice]:
    """Yields slices that make up `length` rows. There is always one, even for no rows."""
    return (slice(first, first + ROWS_AT_ONCE) for first in range(0, max(length, 1), ROWS_AT_ONCE))


def lookup(is_wanted: Mask, indices: Ints) -> Mask:
    """Returns `is_wanted[indices]`, in a third of the time for narrow indices."""
    return np.concatenate([is_wanted.take(indices[rows]) for rows in blocks(len(indices))])


class Column(Protocol):
    """A column whose values are worked out for the rows that are asked for."""

    def __getitem__(self, rows: Ints) -> Ints: ...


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
        index = np.searchsorted(self.start, points, side="right")
        index -= 1
        index[points >= self.end[index]] = -1
        return index

    def rows(self, which: slice | Mask) -> "IntervalSet":
        return IntervalSet(self.start[which], self.end[which])

    def near(self, first: int, last: int) -> "IntervalSet":
        """Returns the intervals that reach into this range or touch it, without copying or cutting them."""
        return self.rows(slice(np.searchsorted(self.end, first), np.searchsorted(self.start, last, side="right")))

    def intersection(self, other: "IntervalSet") -> "IntervalSet":
        return concatenated([IntervalSet(*overlaps(*self.rows(rows), *other)[:2]) for rows in blocks(len(self.start))])

    def without(self, other: "IntervalSet") -> "IntervalSet":
        if not (len(self.start) and len(other.start)):
            return self
        limits, pieces = np.iinfo(np.int64), []
        for part in map(self.rows, blocks(len(self.start))):
            near = other.near(part.start[0], part.end[-1])
            pieces.append(IntervalSet(*overlaps(*part, np.r_[limits.min, near.end], np.r_[near.start, limits.max])[:2]))
        return concatenated(pieces)


def concatenated(sets: Sequence[IntervalSet]) -> IntervalSet:
    """Joins sets that follow one another."""
    if len(sets) == 1:
        return sets[0]
    return IntervalSet(joined([each.start for each in sets]), joined([each.end for each in sets]))


def cover(start: Ints, end: Ints) -> IntervalSet:
    """Returns the union of intervals, which may overlap, be empty and come in any order."""
    nonempty = end > start
    return _cover_in_place(start[nonempty], end[nonempty])


def cover_rows(start: Ints | Column, end: Ints | Column, which: Mask) -> IntervalSet:
    """Returns the union of the chosen rows. Nested spans are merged block by block, and never all copied at once."""
    chosen = (np.flatnonzero(which[rows]) + rows.start for rows in blocks(len(which)))
    covers = [cover(start[rows], end[rows]) for rows in chosen if len(rows)]
    return covers[0] if len(covers) == 1 else union(covers)


def _cover_in_place(start: Ints, end: Ints) -> IntervalSet:
    # Sorting starts and ends separately is faster than sorting pairs, and the union is the same.
    start.sort(kind="stable")
    end.sort(kind="stable")
    if (gap := start[1:] > end[:-1]).all():
        return IntervalSet(start, end)
    return IntervalSet(start[np.r_[True, gap]], end[np.r_[gap, True]])


def union(sets: Sequence[IntervalSet]) -> IntervalSet:
    return cover(joined([each.start for each in sets]), joined([each.end for each in sets]))


def joined(arrays: Sequence[Ints]) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *arrays])


def overlaps(start: Ints, end: Ints, cell_start: Ints, cell_end: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Intersects intervals with sorted, disjoint cells. Returns each piece's start, end, interval and cell index."""
    first = np.searchsorted(cell_end, start, side="right")
    if not len(cell_start):
        return start[:0], end[:0], first[:0], first[:0]
    # Most intervals reach at most one cell, and need no second search.
    counts = ((first < len(cell_start)) & (cell_start.take(first, mode="clip") < end)).astype(np.int64)
    longer = np.flatnonzero((first + 1 < len(cell_start)) & (cell_start.take(first + 1, mode="clip") < end))
    if len(longer):
        counts[longer] = np.searchsorted(cell_start, end[longer]) - first[longer]
        interval = np.repeat(np.arange(len(start)), counts)
        cell = np.arange(len(interval)) - (np.cumsum(counts) - counts - first)[interval]
    else:
        interval = np.flatnonzero(counts)
        cell = first[interval]
    return np.maximum(start[interval], cell_start[cell]), np.minimum(end[interval], cell_end[cell]), interval, cell


def nesting_order(start: Ints, end: Ints) -> Ints:
    """Returns the order of intervals by start, the longest first."""
    return order_by(start, end, ties_descending=True)


def outermost(start: Ints, end: Ints) -> Ints:
    """Returns the indices of the intervals that do not start inside an earlier one, in time order."""
    order = nesting_order(start, end)
    if not len(order):
        return order
    return order[np.r_[True, start[order][1:] >= np.maximum.accumulate(end[order])[:-1]]]


def count_within(sorted_points: Ints, start: Ints, end: Ints) -> Ints:
    return np.searchsorted(sorted_points, end) - np.searchsorted(sorted_points, start)


def length_within(covered: IntervalSet, start: Ints, end: Ints) -> Ints:
    """Returns how much of each interval is inside `covered`."""
    if not len(covered.start):
        return np.zeros(len(start), np.int64)
    total = np.cumsum(covered.end - covered.start)

    def covered_before(points: Ints) -> Ints:
        last = np.searchsorted(covered.start, points, side="right") - 1
        return np.where(last >= 0, total[last] - (covered.end[last] - points).clip(min=0), 0)

    return covered_before(end) - covered_before(start)
