"""Turns labelled intervals into each step's parts and its communication rows."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, cover
from proflaunch.analysis.parts import COMPUTE, IDLE, PARTS
from proflaunch.analysis.rank.axes import Attribution
from proflaunch.analysis.rank.calls import Call
from proflaunch.analysis.rank.splitter import PerStep, split
from proflaunch.analysis.summaries import CommunicationRow, Step
from proflaunch.traces.timeline import StepMark

NS_PER_MS = 1e6

Priority = dict[Hashable, IntervalSet]  # labelled intervals of equal priority; see splitter.split
AttributedCalls = list[tuple[Call, Attribution]]


class _Channel(NamedTuple):
    """The label of a collective's intervals. Channels that are active at the same time share that time equally."""

    attribution: Attribution
    kind: str | None
    group: str | None


def communication_priority(attributed: AttributedCalls) -> Priority:
    spans: dict[_Channel, list[tuple[int, int]]] = defaultdict(list)
    for call, attribution in attributed:
        spans[_Channel(attribution, call.kind, call.group)] += call.spans
    return {channel: cover_of(each) for channel, each in spans.items()}


def cover_of(spans: list[tuple[int, int]]) -> IntervalSet:
    return cover(*np.array(spans, np.int64).reshape(-1, 2).T)


def bounds(step_spans: list[StepMark]) -> IntervalSet:
    """Returns the steps' spans as intervals, one per step even where they touch."""
    return IntervalSet(*np.array([(window.start, window.end) for window in step_spans], np.int64).T)


def calls_by_step(step_spans: list[StepMark], attributed: AttributedCalls) -> list[AttributedCalls]:
    """Returns, for each step, the calls that start in it."""
    found: list[AttributedCalls] = [[] for _ in range(len(step_spans) + 1)]  # the extra list is for calls in no step
    times = np.array([call.time for call, _ in attributed], np.int64)
    for pair, index in zip(attributed, bounds(step_spans).index_of(times).tolist(), strict=True):
        found[index].append(pair)
    return found[:-1]


def split_steps(
    step_spans: list[StepMark], priorities: list[Priority], attributed: AttributedCalls, in_flight: Priority
) -> list[Step]:
    """Splits each step into parts. `in_flight` is all communication, hidden or not; it is empty on a host's clock."""
    totals, unlabelled = split(*bounds(step_spans), priorities)
    in_flight_ns, _ = split(*bounds(step_spans), [in_flight])
    steps = []
    for index, (window, calls) in enumerate(zip(step_spans, calls_by_step(step_spans, attributed), strict=True)):
        step = Step(window.number, window.label, (window.end - window.start) / NS_PER_MS, dict.fromkeys(PARTS, 0.0))
        step.parts[IDLE] = float(unlabelled[index]) / NS_PER_MS
        _fill(step, _ms_in(totals, index), _ms_in(in_flight_ns, index), calls)
        steps.append(step)
    return steps


def _ms_in(totals: dict[Hashable, PerStep], index: int) -> dict[Hashable, float]:
    return {label: float(per_step[index]) / NS_PER_MS for label, per_step in totals.items()}


def _fill(step: Step, totals: dict[Hashable, float], in_flight: dict[Hashable, float], calls: AttributedCalls) -> None:
    rows: dict[Attribution, CommunicationRow] = {}
    for label, ms in totals.items():
        if isinstance(label, _Channel):
            row = rows.setdefault(label.attribution, CommunicationRow(*label.attribution))
            row.ms += ms
            row.hidden_ms += max(0.0, in_flight.get(label, 0.0) - ms)
            step.parts[row.column] += ms
        elif label in COMPUTE:
            step.parts[str(label)] += ms
        else:
            step.idle_causes[str(label)] = ms
            step.parts[IDLE] += ms
    for call, attribution in calls:
        row = rows[attribution]
        row.waits += call.waits
        if call.issued:
            row.calls += 1
            row.nbytes += call.nbytes or 0
            row.shortest_ms = min(call.length / NS_PER_MS, row.shortest_ms or float("inf"))
    step.sources = [each for _, each in sorted(rows.items()) if each.ms or each.calls or each.hidden_ms]
