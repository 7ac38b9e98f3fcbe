"""Collects the events of one category into columns. This is the reader's hot path."""

from array import array
from decimal import Decimal
from typing import Any

import numpy as np

from proflaunch.traces.kineto.events import Event
from proflaunch.traces.timeline import Interner, Ints
from proflaunch.traces.times import nanoseconds


class EventTable:
    """Growing arrays of event fields. All arithmetic is left to the end, and done once on whole columns."""

    def __init__(self, names: Interner, threads: Interner) -> None:
        self._names, self._threads = names, threads
        self._start_us, self._length_us = array("d"), array("d")
        self._exact_starts: dict[int, Ints] = {}
        self._columns: dict[str, array[int]] = {"name": array("i"), "thread": array("i")}
        self.collectives: dict[int, int] = {}  # by row; few rows have one
        self.products: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._start_us)

    def add(self, events: list[Event]) -> list[int]:
        """Appends the events, and returns their interned names."""
        names, threads = self._names, self._threads
        starts: list[Any] = [event.ts for event in events]
        if isinstance(starts[0], Decimal) or isinstance(starts[-1], Decimal):
            self._exact_starts[len(self)] = nanoseconds(starts)
        self._start_us.fromlist(starts)
        self._length_us.fromlist([event.dur for event in events])
        self._columns["thread"].fromlist([threads[event.tid] for event in events])
        numbers = [names[event.name] for event in events]
        self._columns["name"].fromlist(numbers)
        return numbers

    def extend(self, column: str, values: list[int]) -> None:
        self._columns.setdefault(column, array("q")).fromlist(values)

    def column(self, name: str) -> Ints:
        return np.asarray(self._columns[name])

    def filled(self, by_row: dict[int, int]) -> Ints:
        numbers = np.zeros(len(self), np.int32)
        numbers[list(by_row)] = list(by_row.values())
        return numbers

    def times(self) -> tuple[Ints, Ints]:
        """Returns the starts and ends. With no duration an event ends before it starts; with no time it is at 0."""
        start = nanoseconds(self._start_us)
        for first, exact in self._exact_starts.items():
            start[first : first + len(exact)] = exact
        return start, start + nanoseconds(self._length_us)
