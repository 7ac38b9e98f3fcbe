"""The one splitter: gives every instant of every step to exactly one part."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.intervals import IntervalSet, joined, overlaps, union
from proflaunch.traces.timeline import Ints

Label = TypeVar("Label", bound=Hashable)
PerStep = NDArray[np.float64]


def split(
    step_start: Ints, step_end: Ints, layers: Sequence[Mapping[Label, IntervalSet]]
) -> tuple[dict[Label, PerStep], PerStep]:
    """Nanoseconds per step for each label, and those that no label claims.

    An instant goes to the first layer that is busy then. That layer's busy labels share it equally.
    """
    totals: dict[Label, PerStep] = {}
    # Steps may touch, so unlike a IntervalSet's intervals they keep their own numbers through every cut.
    free = IntervalSet(step_start, step_end)
    for layer in layers:
        covers = list(layer.values())
        if not any(len(each.start) for each in covers):
            totals.update({label: np.zeros(len(step_start)) for label in layer})
            continue
        start, end = joined([each.start for each in covers]), joined([each.end for each in covers])
        label = np.repeat(np.arange(len(covers)), [len(each.start) for each in covers])
        start, end, source, _ = overlaps(start, end, *free)
        # A last step of no length leaves pieces of no length at its end.
        step = np.searchsorted(step_end, start, side="right").clip(max=len(step_start) - 1)
        cell = label[source] * len(step_start) + step
        sums = np.bincount(cell, _shares(start, end), len(covers) * len(step_start)).astype(np.float64)
        totals.update(zip(layer, sums.reshape(len(covers), len(step_start)), strict=True))
        free = free.without(union(covers))
    step = np.searchsorted(step_end, free.start, side="right")
    lengths = free.end - free.start
    return totals, np.bincount(step[lengths > 0], lengths[lengths > 0], len(step_start)).astype(np.float64)


def _shares(start: Ints, end: Ints) -> PerStep:
    """Each interval's length, with the instants that several hold divided among them."""
    if (start[1:] >= end[:-1]).all():
        return (end - start).astype(np.float64)
    edges = np.concatenate((start, end))
    order = np.argsort(edges, kind="stable")
    busy = np.cumsum(np.where(order < len(start), 1, -1))[:-1]
    earned = np.empty(len(edges))
    earned[order] = np.r_[0.0, np.cumsum(np.diff(edges[order]) * (busy > 0) / busy.clip(min=1))][: len(edges)]
    return earned[len(start) :] - earned[: len(start)]
