"""Adds up events by step and key into the rows that a rank's summary stores."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.causes import Total
from proflaunch.analysis.intervals import IntervalSet, overlaps
from proflaunch.analysis.rank.step_parts import NS_PER_MS, bounds
from proflaunch.traces.timeline import Ints, StepMark, Timeline

Numbers = NDArray[Any]


class Tally:
    def __init__(self, timeline: Timeline, step_spans: list[StepMark]) -> None:
        self.totals: list[Total] = []
        self.bounds = bounds(step_spans)
        self.numbers = np.array([step.number for step in step_spans])
        self._host_edges = [step.start for step in timeline.steps] + [step.end for step in timeline.steps[-1:]]

    def issued_in(self, times: Ints) -> Ints:
        """Returns the index of the step that the host was in at each time, or -1."""
        if not self._host_edges:
            return np.zeros(len(times), np.int64)
        index = np.searchsorted(self._host_edges, times, side="right") - 1
        return np.where(index < len(self.numbers), index, -1)

    def within_steps(self, times: IntervalSet) -> IntervalSet:
        """Cuts intervals at the steps' edges, and drops what is outside them."""
        return IntervalSet(*overlaps(*times, *self.bounds)[:2])

    def add(
        self,
        table: str,
        key_of: Callable[[int], tuple[str, ...]],
        ids: Ints,
        step: Ints,
        ns: Numbers,
        calls: Numbers | None = None,
        amount: Numbers | None = None,
        part_ns: Numbers | None = None,
    ) -> None:
        """Each event has an id from -1, which `key_of` names, and a step's index. Without `calls`, each is one call."""
        kept, count = step >= 0, len(self.numbers)
        cells, cell = np.unique((ids[kept].astype(np.int64) + 1) * count + step[kept], return_inverse=True)

        def sums(values: Numbers | None, unit: float = 1.0) -> Numbers:
            return np.bincount(cell, None if values is None else values[kept], len(cells)) / unit

        columns = [self.numbers[cells % count], sums(calls), sums(ns, NS_PER_MS).round(6)]
        if amount is not None:
            columns += [sums(amount).round(6), sums(ns if part_ns is None else part_ns, NS_PER_MS).round(6)]
        distinct, firsts = np.unique(cells // count - 1, return_index=True)
        for each, (first, end) in zip(distinct.tolist(), pairwise([*firsts.tolist(), len(cells)]), strict=True):
            used = (
                columns
                if len(columns) > 3 and (columns[3][first:end].any() or columns[4][first:end].any())
                else columns[:3]
            )
            self.totals.append(Total(table, key_of(each), *(column[first:end].tolist() for column in used)))
