"""Assigns every instant of every step to exactly one label. All splitting of step time goes through here."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.intervals import ROWS_AT_ONCE, IntervalSet, joined, overlaps, union
from proflaunch.traces.timeline import Ints

Label = TypeVar("Label", bound=Hashable)
PerStep = NDArray[np.float64]


def split(
    step_start: Ints, step_end: Ints, priorities: Sequence[Mapping[Label, IntervalSet]]
) -> tuple[dict[Label, PerStep], PerStep]:
    """Returns the nanoseconds per step of each label, and the nanoseconds per step that have no label.

    `priorities` is ordered highest first. An instant goes to the first that covers it, and is shared equally among
    that priority's labels that cover it.
    """
    totals = {label: np.zeros(len(step_start)) for priority in priorities for label in priority}
    unlabelled = np.zeros(len(step_start))
    for first, last in _stretches(
        step_start, step_end, [each for priority in priorities for each in priority.values()]
    ):
        near = [{label: each.near(first, last) for label, each in priority.items()} for priority in priorities]
        steps = slice(np.searchsorted(step_end, first), np.searchsorted(step_start, last, side="right"))
        if steps.start < steps.stop:
            by_label, rest = _split_stretch(
                step_start[steps].clip(first, last), step_end[steps].clip(first, last), near
            )
            unlabelled[steps] += rest
            for label, ns in by_label.items():
                totals[label][steps] += ns
    return totals, unlabelled


def _stretches(step_start: Ints, step_end: Ints, sets: list[IntervalSet]) -> Iterator[tuple[int, int]]:
    """Divides the steps' time so that no stretch has more than a block of any set."""
    first, last = int(step_start.min()), int(step_end.max())
    cuts = {time for each in sets for time in each.start[ROWS_AT_ONCE::ROWS_AT_ONCE].tolist() if first < time < last}
    return pairwise([first, *sorted(cuts), last])


def _split_stretch(
    step_start: Ints, step_end: Ints, priorities: Sequence[Mapping[Label, IntervalSet]]
) -> tuple[dict[Label, PerStep], PerStep]:
    totals: dict[Label, PerStep] = {}
    # Built directly, since cover() would merge steps that touch, and each piece must stay within one step.
    free = IntervalSet(step_start, step_end)
    for priority in priorities:
        sets = list(priority.values())
        if not any(len(each.start) for each in sets):
            continue
        start, end = joined([each.start for each in sets]), joined([each.end for each in sets])
        label = np.repeat(np.arange(len(sets)), [len(each.start) for each in sets])
        start, end, source, _ = overlaps(start, end, *free)
        # Clipped, because a zero-length last step leaves zero-length pieces at its end.
        step = np.searchsorted(step_end, start, side="right").clip(max=len(step_start) - 1)
        cell = label[source] * len(step_start) + step
        sums = np.bincount(cell, _shares(start, end), len(sets) * len(step_start)).astype(np.float64)
        totals.update(zip(priority, sums.reshape(len(sets), len(step_start)), strict=True))
        free = free.without(union(sets))
    step = np.searchsorted(step_end, free.start, side="right")
    lengths = free.end - free.start
    return totals, np.bincount(step[lengths > 0], lengths[lengths > 0], len(step_start)).astype(np.float64)


def _shares(start: Ints, end: Ints) -> PerStep:
    """Returns each interval's length, dividing any overlap equally among the intervals that share it."""
    if (start[1:] >= end[:-1]).all():
        return (end - start).astype(np.float64)
    edges = np.concatenate((start, end))
    order = np.argsort(edges, kind="stable")
    busy = np.cumsum(np.where(order < len(start), 1, -1))[:-1]
    accrued = np.empty(len(edges))
    accrued[order] = np.r_[0.0, np.cumsum(np.where(busy > 0, np.diff(edges[order]), 0) / busy.clip(min=1))][
        : len(edges)
    ]
    return accrued[len(start) :] - accrued[: len(start)]
