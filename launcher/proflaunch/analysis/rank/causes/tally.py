"""Adds up events by step and key into the rows that a rank's summary stores."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from proflaunch.analysis.causes import Total
from proflaunch.analysis.intervals import IntervalSet, overlaps
from proflaunch.analysis.rank.step_parts import NS_PER_MS, bounds
from proflaunch.traces.timeline import Ints, StepMark, Timeline

Numbers = NDArray[Any]
_DENSE_CELLS = 1 << 16  # up to this many pairs of key and step, counting in all of them is faster than sorting


class Tally:
    def __init__(self, timeline: Timeline, step_spans: list[StepMark]) -> None:
        self._rows: dict[tuple[object, ...], Total] = {}
        self.bounds = bounds(step_spans)
        self.numbers = np.array([step.number for step in step_spans])
        self._host_edges = [step.start for step in timeline.steps] + [step.end for step in timeline.steps[-1:]]

    @property
    def totals(self) -> list[Total]:
        return list(self._rows.values())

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
        count = len(self.numbers)
        cell = np.add(ids, 2, dtype=np.int64)
        cell *= count
        cell += step
        cell[step < 0] = 0  # the first `count` cells are dropped
        if cell.max(initial=0) <= _DENSE_CELLS + len(cell):
            cells = np.flatnonzero(np.bincount(cell))
            kept: Ints = cells[cells >= count]
        else:
            cells, cell = np.unique(cell, return_inverse=True)
            kept = np.flatnonzero(cells >= count)
        cells = cells[cells >= count]

        def sums(values: Numbers | None, unit: float = 1.0) -> Numbers:
            return np.bincount(cell, values)[kept] / unit

        columns = [self.numbers[cells % count], sums(calls), sums(ns, NS_PER_MS).round(6)]
        if amount is not None:
            columns += [sums(amount).round(6), sums(ns if part_ns is None else part_ns, NS_PER_MS).round(6)]
        distinct, firsts = np.unique(cells // count - 2, return_index=True)
        for each, (first, end) in zip(distinct.tolist(), pairwise([*firsts.tolist(), len(cells)]), strict=True):
            used = (
                columns
                if len(columns) > 3 and (columns[3][first:end].any() or columns[4][first:end].any())
                else columns[:3]
            )
            self._append(each, Total(table, key_of(each), *(column[first:end].tolist() for column in used)))

    def _append(self, number: int, new: Total) -> None:
        """Continues the key's row, if earlier events began one. Those must have been of earlier times."""
        row = self._rows.setdefault((new.table, number, new.key), new)
        if row is new:
            return
        if row.amount or new.amount:
            for each in (row, new):
                if not each.amount:
                    each.amount, each.part_ms = [0.0] * len(each.steps), [0.0] * len(each.steps)
        shares_step = row.steps[-1] == new.steps[0]
        row.steps += new.steps[shares_step:]
        for values, more in zip(astuple(row)[3:], astuple(new)[3:], strict=True):
            if shares_step and more:
                values[-1] = round(values[-1] + more[0], 6)
            values += more[shares_step:]
