"""Synthesizes device records from the profiler's totals, so that the usual analysis works with no kernel list.

Each collective gets a share of the exposed and of the overlapped time in proportion to its elapsed time.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from proflaunch.traces.ascend.groups import GroupTable
from proflaunch.traces.ascend.operators import Operator, split_name
from proflaunch.traces.ascend.placement import span_mark
from proflaunch.traces.ascend.step_totals import StepTotals
from proflaunch.traces.timeline import NO_THREAD, Collective, DeviceKind, DeviceRecords, Interner, Timeline

_COMPUTING = "Computing"
_RECEIVES, _UNLISTED = Operator("hcom_receive"), Operator("communication")

_Record = tuple[int, int, DeviceKind, Operator | None]


def lay_out_totals(timeline: Timeline, steps: list[StepTotals], operators: list[Operator], groups: GroupTable) -> None:
    records: list[_Record] = []
    time = 0
    for totals in steps:
        records += _lay_out_step(time, totals, [each for each in operators if totals.step in (each.step, None)])
        timeline.steps.append(span_mark(totals.step, time, time + totals.span))
        time += totals.span
    names, collectives = Interner(), Interner({Collective(): 0})
    rows = [
        (start, end, names[split_name(each.name)[0] if each else _COMPUTING], kind, start, NO_THREAD, 0, described)
        for start, end, kind, each in records
        for described in [collectives[replace(groups.describe(each), elapsed_ns=each.elapse)] if each else 0]
    ]
    timeline.device = DeviceRecords(*np.array(rows, np.int64).T)
    timeline.names, timeline.collectives = list(names), list(collectives)
    timeline.apportioned = timeline.steps_are_device_spans = True


def _lay_out_step(time: int, totals: StepTotals, operators: list[Operator]) -> Iterator[_Record]:
    overlapped = min(max(totals.overlapped, 0), totals.compute)
    for operator, exposed, hidden in _shares(totals, overlapped, operators):
        yield time, time + hidden + exposed, DeviceKind.COMMUNICATION, operator
        if hidden:
            yield time, time + hidden, DeviceKind.COMPUTE, None
        time += hidden + exposed
    yield time, time + totals.compute - overlapped, DeviceKind.COMPUTE, None


def _shares(totals: StepTotals, overlapped: int, operators: list[Operator]) -> list[tuple[Operator, int, int]]:
    """Returns each collective with its exposed and its overlapped time."""
    if any(durations := [each.elapse for each in operators]):
        return list(zip(operators, _divide(totals.exposed, durations), _divide(overlapped, durations), strict=True))
    receiving = min(totals.bubble, totals.exposed)
    shares = [(_RECEIVES, receiving, 0), (_UNLISTED, totals.exposed - receiving, overlapped)]
    return [share for share in shares if any(share[1:])]


def _divide(total: int, weights: list[int]) -> list[int]:
    """Divides `total` in proportion to the weights, into integers that add up to it exactly."""
    whole = sum(weights)
    edges = [total * part // whole for part in accumulate(weights, initial=0)]
    return [high - low for low, high in pairwise(edges)]
