"""Queries on a timeline's host spans: which match a name, and which enclose a given moment."""

import re
from functools import cached_property
from typing import Any, cast

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, blocks, cover, cover_rows, lookup, nesting_order, outermost
from proflaunch.errors import TraceError
from proflaunch.runs import marks
from proflaunch.traces.timeline import Ints, Mask, SpanKind, Timeline, matching_names


class Places:
    """The place of each span's start or end, by row. Stored, these would take half as much memory as the spans."""

    def __init__(self, times: Ints, threads: Ints, origin: int, length: int) -> None:
        self._times, self._threads, self._origin, self._length = times, threads, origin, np.int64(length)

    def __getitem__(self, rows: Any) -> Ints:
        places: Ints = np.multiply(self._threads[rows], self._length, dtype=np.int64)
        places += self._times[rows]
        places -= self._origin
        return places


class Host:
    """The host spans, with the threads laid end to end on one line, so that one interval search covers all threads.

    A *place* is a point on that line, and encodes a thread and a time. A *time* is on the trace's clock.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.spans = spans = timeline.host
        self._origin = int(spans.start.min()) if len(spans) else 0
        self._length = int(spans.end.max()) - self._origin + 2 if len(spans) else 1
        threads = 1 + max(
            int(each.max(initial=0)) for each in (spans.thread, timeline.device.launch_thread, timeline.syncs.thread)
        )
        if self._length * threads >= 2**62:
            raise TraceError("its events are years apart, so some timestamps are wrong")
        self.start = Places(spans.start, spans.thread, self._origin, self._length)
        self.end = Places(spans.end, spans.thread, self._origin, self._length)
        self.has_frames = bool((spans.kind == SpanKind.FRAME).any())
        self.has_hook_ranges = any(name.startswith(marks.STEP) for name in timeline.names)

    def place(self, time: Ints, thread: Ints) -> Ints:
        """Returns each moment's place. An unknown thread or a time outside the trace gives -1, which is in no span."""
        place = thread.astype(np.int64)
        place *= self._length
        place += time
        place -= self._origin
        place[(thread < 0) | (time < self._origin) | (time >= self._origin + self._length)] = -1
        return place

    def time(self, place: Ints) -> Ints:
        return place % self._length + self._origin

    def thread(self, place: Ints) -> Ints:
        return place // self._length

    @cached_property
    def order(self) -> Ints:
        """The rows by place, each before the spans within it."""
        spans, order, done = self.spans, np.empty(len(self.spans), np.int32), 0
        by_thread = np.argsort(spans.thread, kind="stable").astype(np.int32)
        for rows in np.split(by_thread, np.flatnonzero(np.diff(spans.thread[by_thread])) + 1):
            order[done : done + len(rows)] = rows[nesting_order(spans.start[rows], spans.end[rows])]
            done += len(rows)
        return order

    @property
    def recorded(self) -> IntervalSet:
        """The time from the first span to the last."""
        return cover(np.array([self._origin]), np.array([self._origin + self._length - 1]))

    def on_threads(self, times: IntervalSet, thread: Ints | int) -> IntervalSet:
        """Returns the places of disjoint intervals, each on its thread, as far as they were recorded."""
        start, end = (each.clip(self._origin, self._origin + self._length - 1) for each in times)
        threads = np.broadcast_to(thread, len(start))
        kept = np.flatnonzero((end > start) & (threads >= 0))
        places = self.place(start[kept], threads[kept])
        order = np.argsort(places, kind="stable")
        return IntervalSet(places[order], (places + (end - start)[kept])[order])

    def times(self, places: IntervalSet) -> IntervalSet:
        """Returns the times at which any thread is within these places."""
        return cover(self.time(places.start), self.time(places.end))

    def named(self, pattern: str) -> Mask:
        wanted = matching_names(self.timeline.names, re.compile(pattern))
        return lookup(wanted, self.spans.name) if wanted.any() else np.zeros(len(self.spans), np.bool_)

    def cover(self, which: Mask | Ints) -> IntervalSet:
        if which.dtype == np.bool_:
            return cover_rows(self.start, self.end, cast(Mask, which))
        return cover(self.start[which], self.end[which])

    def outermost(self, which: Mask) -> Ints:
        """Returns the rows of the selected spans that do not start inside another selected span."""
        rows = np.flatnonzero(which)
        return rows[outermost(self.start[rows], self.end[rows])]

    def name_of(self, row: int) -> str:
        return self.timeline.names[int(self.spans.name[row])]

    def names_at(self, rows: Ints) -> Ints:
        """Returns each row's name, and -1 for row -1."""
        return np.where(rows >= 0, self.spans.name[rows], -1) if len(self.spans) else rows

    def enclosing(self, places: Ints) -> Mask:
        """Returns the spans that enclose any of these places."""
        points = np.r_[np.sort(places, kind="stable"), np.iinfo(np.int64).max]
        found = np.empty(len(self.spans), np.bool_)
        for rows in blocks(len(found)):
            found[rows] = points[np.searchsorted(points, self.start[rows])] < self.end[rows]
        return found

    def stacks_at(self, places: Ints) -> list[list[int]]:
        """Returns, for each place, the rows of the spans that enclose it, innermost first."""
        order = np.argsort(places, kind="stable")
        points = places[order]
        rows = np.flatnonzero(self.enclosing(points)) if len(points) else order
        rows = rows[np.lexsort((self.spans.name[rows], -self.spans.kind[rows], -self.end[rows], self.start[rows]))]
        first = np.searchsorted(points, self.start[rows])
        last = np.searchsorted(points, self.end[rows])
        stacks: list[list[int]] = [[] for _ in range(len(points))]
        by_time = [stacks[index] for index in order.tolist()]
        for row, begin, stop in zip(rows[::-1].tolist(), first[::-1].tolist(), last[::-1].tolist(), strict=True):
            for stack in by_time[begin:stop]:
                stack.append(row)
        return stacks
