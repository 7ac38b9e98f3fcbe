"""Finds the innermost or the outermost of some host spans around many places at once."""

from functools import cached_property

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, blocks, concatenated, lookup, overlaps
from proflaunch.analysis.rank.host import Host
from proflaunch.traces.arrays import distinct
from proflaunch.traces.timeline import Ints, Mask

_LIMITS = np.iinfo(np.int64)


class Nesting:
    """Methods return rows of the host's spans, with -1 for a place that is in none."""

    def __init__(self, host: Host, which: Mask) -> None:
        self.rows = _ordered(host, which)
        self.start, self.end = host.start[self.rows], host.end[self.rows]

    @cached_property
    def parents(self) -> Ints:
        """For each of `rows`, the position in `rows` of the last span that is still open as it starts, or -1."""
        parents = np.arange(-1, len(self.rows) - 1, dtype=np.int32)
        parents[1:][self.start[1:] >= np.maximum.accumulate(self.end[:-1])] = -1
        return self._climb(parents, self.start, parents)

    def innermost(self, places: Ints) -> Ints:
        found, rows = np.empty(len(places), np.int32), np.r_[self.rows, np.int32(-1)]
        for block in blocks(len(places)):
            last = np.searchsorted(self.start, places[block], side="right") - 1
            found[block] = rows[self._climb(last, places[block], self.parents)]
        return found

    def cut(self, places: IntervalSet) -> IntervalSet:
        """Cuts intervals wherever a span starts or ends."""
        return _cut(places, self._edges)

    @cached_property
    def _edges(self) -> Ints:
        return distinct(np.r_[_LIMITS.min, self.start, self.end, _LIMITS.max])

    def _climb(self, positions: Ints, places: Ints, parents: Ints) -> Ints:
        """Moves each position outward, in place, until its span has not ended by its place."""
        active = np.flatnonzero(positions >= 0)
        while len(active := active[self.end[positions[active]] <= places[active]]):
            positions[active] = parents[positions[active]]
            active = active[positions[active] >= 0]
        return positions


class Outermost:
    """Of some host spans, the first that is open at each place."""

    def __init__(self, host: Host, which: Mask) -> None:
        # Only a span that ends after all before it is ever the outermost, and only once those have ended.
        outer, places, reach = [], [], np.array([_LIMITS.min])
        ordered = _ordered(host, which)
        for rows in (ordered[block] for block in blocks(len(ordered))):
            reach = np.maximum.accumulate(np.r_[reach[-1], host.end[rows]])
            start, end = np.maximum(host.start[rows], reach[:-1]), reach[1:]
            outer.append(rows[end > start])
            places.append(IntervalSet(start, end).rows(end > start))
        self._rows, self._places = np.concatenate([*outer, np.array([-1], np.int32)]), concatenated(places)

    def at(self, places: Ints) -> Ints:
        """Returns the span's row for each place, or -1."""
        return np.asarray(self._rows[self._places.index_of(places)])

    def cut(self, places: IntervalSet) -> IntervalSet:
        """Cuts intervals wherever the outermost span changes."""
        inside = np.column_stack(places.intersection(self._places)).ravel()
        return _cut(places, distinct(np.r_[_LIMITS.min, inside, _LIMITS.max]))


def _ordered(host: Host, which: Mask) -> Ints:
    return host.order[lookup(which, host.order)] if which.any() else np.empty(0, np.int32)


def _cut(places: IntervalSet, edges: Ints) -> IntervalSet:
    return IntervalSet(*overlaps(*places, edges[:-1], edges[1:])[:2])
