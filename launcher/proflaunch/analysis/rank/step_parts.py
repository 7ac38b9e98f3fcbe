"""Turns layers of intervals into each step's parts, and its communication by source."""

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

Priority = dict[Hashable, IntervalSet]
AttributedCalls = list[tuple[Call, Attribution]]


class _Channel(NamedTuple):
    """Collectives in flight at once share an instant equally, per channel."""

    attribution: Attribution
    kind: str | None
    group: str | None


def communication_layer(attributed: AttributedCalls) -> Priority:
    spans: dict[_Channel, list[tuple[int, int]]] = defaultdict(list)
    for call, attribution in attributed:
        spans[_Channel(attribution, call.kind, call.group)] += call.spans
    return {channel: cover_of(each) for channel, each in spans.items()}


def cover_of(spans: list[tuple[int, int]]) -> IntervalSet:
    return cover(*np.array(spans, np.int64).reshape(-1, 2).T)


def bounds(windows: list[StepMark]) -> IntervalSet:
    return IntervalSet(*np.array([(window.start, window.end) for window in windows], np.int64).T)


def calls_by_step(windows: list[StepMark], attributed: AttributedCalls) -> list[AttributedCalls]:
    found: list[AttributedCalls] = [[] for _ in range(len(windows) + 1)]  # the last takes those outside all steps
    times = np.array([call.time for call, _ in attributed], np.int64)
    for pair, index in zip(attributed, bounds(windows).index_of(times).tolist(), strict=True):
        found[index].append(pair)
    return found[:-1]


def split_steps(
    windows: list[StepMark], layers: list[Priority], attributed: AttributedCalls, in_flight: Priority
) -> list[Step]:
    """`in_flight` is all communication, hidden or not, on a clock that can show it."""
    totals, unclaimed = split(*bounds(windows), layers)
    flying, _ = split(*bounds(windows), [in_flight])
    steps = []
    for index, (window, calls) in enumerate(zip(windows, calls_by_step(windows, attributed), strict=True)):
        step = Step(window.number, window.label, (window.end - window.start) / NS_PER_MS, dict.fromkeys(PARTS, 0.0))
        step.parts[IDLE] = float(unclaimed[index]) / NS_PER_MS
        _fill(step, _ms_in(totals, index), _ms_in(flying, index), calls)
        steps.append(step)
    return steps


def _ms_in(totals: dict[Hashable, PerStep], index: int) -> dict[Hashable, float]:
    return {label: float(per_step[index]) / NS_PER_MS for label, per_step in totals.items()}


def _fill(step: Step, totals: dict[Hashable, float], flying: dict[Hashable, float], calls: AttributedCalls) -> None:
    sources: dict[Attribution, CommunicationRow] = {}
    for label, ms in totals.items():
        if isinstance(label, _Channel):
            source = sources.setdefault(label.attribution, CommunicationRow(*label.attribution))
            source.ms += ms
            source.hidden_ms += max(0.0, flying.get(label, 0.0) - ms)
            step.parts[source.column] += ms
        elif label in COMPUTE:
            step.parts[str(label)] += ms
        else:
            step.idle_causes[str(label)] = ms
            step.parts[IDLE] += ms
    for call, attribution in calls:
        source = sources[attribution]
        source.waits += call.waits
        if call.issued:
            source.calls += 1
            source.nbytes += call.nbytes or 0
            source.shortest_ms = min(call.length / NS_PER_MS, source.shortest_ms or float("inf"))
    step.sources = [each for _, each in sorted(sources.items()) if each.ms or each.calls or each.hidden_ms]
