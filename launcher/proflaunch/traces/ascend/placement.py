"""Puts the kernels on the timeline: each with its launch, its step and, for a collective, its group."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from proflaunch.traces.arrays import distinct
from proflaunch.traces.ascend.groups import GroupTable
from proflaunch.traces.ascend.host import Flows, HostSide
from proflaunch.traces.ascend.kernels import NO_STEP, Kernels, KernelTable
from proflaunch.traces.ascend.operators import Operator, OperatorIndex, split_name
from proflaunch.traces.ascend.step_totals import StepTotals
from proflaunch.traces.timeline import (
    BEFORE_THE_TRACE,
    NO_THREAD,
    WHOLE_TRACE,
    Collective,
    Columns,
    DeviceKind,
    DeviceRecords,
    Interner,
    Ints,
    StepMark,
    Timeline,
)

_SAME_START_NS = 500  # the files round a start time differently, and those from 2023 round it to a float64


def link(tasks: Columns, kind: Ints, host: HostSide) -> DeviceRecords:
    """Links each device task to its launch by start time, since a flow ends at that time and names no kernel."""
    launch_time, launch_thread = _follow(tasks, host.flows, tasks.start)
    in_graph, collective = np.zeros(len(tasks), np.int8), np.zeros(len(tasks), np.int32)
    records = DeviceRecords(tasks.start, tasks.end, tasks.name, kind, launch_time, launch_thread, in_graph, collective)
    if len(host.submissions.time):
        records.submit_time = _follow(tasks, host.submissions, launch_time)[0]
    return records


def _follow(tasks: Columns, flows: Flows, otherwise: Ints) -> tuple[Ints, Ints]:
    """Returns the time and the thread at which each task's flow begins."""
    time, thread = otherwise.copy(), np.full(len(tasks), NO_THREAD, np.int32)
    if len(flows.time):
        order = np.argsort(flows.device_start, kind="stable")
        arrivals = flows.device_start[order]
        nearest = order[np.searchsorted(arrivals[:-1] + np.diff(arrivals) // 2, tasks.start)]
        found = np.abs(flows.device_start[nearest] - tasks.start) <= _SAME_START_NS
        time[found], thread[found] = flows.time[nearest[found]], flows.thread[nearest[found]]
    return time, thread


def reconcile_steps(kernels: Kernels, records: DeviceRecords, steps: list[StepMark]) -> None:
    """Sets each kernel's step from its launch if the table has no steps, or else clips unknown launches to steps."""
    unlinked = records.launch_thread == NO_THREAD
    has_steps = (kernels.step != NO_STEP).any()
    for step in steps:
        if has_steps:
            rows = unlinked & (kernels.step == step.number)
            records.launch_time[rows] = records.launch_time[rows].clip(step.start, step.end - 1)
        else:
            kernels.step[(records.launch_time >= step.start) & (records.launch_time < step.end)] = step.number
    if steps and has_steps:
        records.launch_time[unlinked & (kernels.start < kernels.start[kernels.step != NO_STEP].min())] = (
            BEFORE_THE_TRACE
        )


def put_on_timeline(
    timeline: Timeline,
    table: KernelTable,
    records: DeviceRecords,
    host: HostSide,
    operators: list[Operator],
    groups: GroupTable,
) -> None:
    kernels, index = table.kernels, OperatorIndex(operators)
    rows = np.flatnonzero(kernels.kind == DeviceKind.COMMUNICATION)
    collectives, names = Interner({Collective(): 0}), list(table.names)
    described = []
    for name, step, start in zip(
        *(each[rows].tolist() for each in (kernels.name, kernels.step, kernels.start)), strict=True
    ):
        described.append(collectives[groups.describe(index.find(table.names[name], step, start))])
        names[name] = split_name(table.names[name])[0]  # so that all its calls are classified once
    records.collective[rows] = described
    records.name = np.array([host.names[name] for name in names], np.int32)[records.name]
    if len(host.copies) and timeline.steps:
        copies = link(host.copies, np.full(len(host.copies), DeviceKind.MEMORY, np.int8), host)
        records = DeviceRecords.joined([records, copies])
    timeline.device, timeline.host, timeline.syncs = (
        records,
        host.spans,
        host.syncs.rows(host.syncs.end >= host.syncs.start),
    )
    timeline.names, timeline.collectives = list(host.names), list(collectives)


def device_spans(kernels: Kernels, totals: Sequence[StepTotals]) -> list[StepMark]:
    """Returns steps measured on the device: from the first kernel, for the profiler's span or to the last kernel."""
    stated = {each.step: each.span for each in totals}
    steps: dict[int | None, np.ndarray | slice] = {
        number: kernels.step == number for number in distinct(kernels.step).tolist() if number != NO_STEP
    } or {totals[0].step if len(totals) == 1 else None: slice(None)}
    spans = []
    for number, rows in steps.items():
        start = int(kernels.start[rows].min())
        spans.append((start, max(int(kernels.end[rows].max()), start + stated.get(number, 0)), number))
    spans.sort(key=lambda span: span[0])
    ends = [min(span[1], following[0]) for span, following in pairwise(spans)] + [spans[-1][1]]
    return [span_mark(number, start, end) for (start, _, number), end in zip(spans, ends, strict=True)]


def span_mark(number: int | None, start: int, end: int) -> StepMark:
    return StepMark(number or 0, WHOLE_TRACE if number is None else f"step{number}", start, end)
