"""Finds the innermost or the outermost of some host spans around many places at once."""

from functools import cached_property

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, overlaps
from proflaunch.analysis.rank.host import Host
from proflaunch.traces.timeline import Ints, Mask

_LIMITS = np.iinfo(np.int64)


class Nesting:
    """Methods return rows of the host's spans, with -1 for a place that is in none."""

    def __init__(self, host: Host, which: Mask) -> None:
        rows = np.flatnonzero(which)
        self.rows = rows[np.lexsort((-host.end[rows], host.start[rows]))]
        self.start, self.end = host.start[self.rows], host.end[self.rows]
        self._reach = np.maximum.accumulate(self.end)

    @cached_property
    def parents(self) -> Ints:
        """For each of `rows`, the position in `rows` of the last span that is still open as it starts, or -1."""
        parents = np.arange(-1, len(self.rows) - 1)
        parents[1:][self.start[1:] >= self._reach[:-1]] = -1
        return self._climb(parents, self.start, parents)

    def innermost(self, places: Ints) -> Ints:
        last = np.searchsorted(self.start, places, side="right") - 1
        return self._rows_at(self._climb(last, places, self.parents))

    def outermost(self, places: Ints) -> Ints:
        first = np.searchsorted(self._reach, places, side="right")
        return self._rows_at(np.where(first < np.searchsorted(self.start, places, side="right"), first, -1))

    def cut(self, places: IntervalSet) -> IntervalSet:
        """Cuts intervals wherever a span starts or ends."""
        edges = np.r_[self.start, self.end]
        edges = np.unique(edges[places.contains(edges)])
        return IntervalSet(*overlaps(*places, np.r_[_LIMITS.min, edges], np.r_[edges, _LIMITS.max])[:2])

    def _rows_at(self, positions: Ints) -> Ints:
        return np.asarray(np.r_[self.rows, -1][positions])

    def _climb(self, positions: Ints, places: Ints, parents: Ints) -> Ints:
        """Moves each position outward, in place, until its span has not ended by its place."""
        active = np.flatnonzero(positions >= 0)
        while len(active := active[self.end[positions[active]] <= places[active]]):
            positions[active] = parents[positions[active]]
            active = active[positions[active] >= 0]
        return positions
