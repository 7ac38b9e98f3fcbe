"""Reduces one rank's Timeline to its summary. `analyze_rank` runs the other modules of this package in order."""

from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.intervals import cover, union
from proflaunch.analysis.options import Options
from proflaunch.analysis.parts import COMPUTE, COPIES, IDLE, UNCLASSIFIED, Pass
from proflaunch.analysis.rank import coverage
from proflaunch.analysis.rank.axes import classify
from proflaunch.analysis.rank.calls import Call, find_device_calls
from proflaunch.analysis.rank.causes.summary import Explainer, host_pauses
from proflaunch.analysis.rank.clock_steps import correct_clock_step
from proflaunch.analysis.rank.communication_kernels import add_unknown_kernels, with_communication
from proflaunch.analysis.rank.dimensions import rank_layout
from proflaunch.analysis.rank.exchanges import add_exchanges, coordinates
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.host_calls import find_host_calls
from proflaunch.analysis.rank.optimizer_steps import cut_at_optimizer_steps
from proflaunch.analysis.rank.passes import Passes
from proflaunch.analysis.rank.step_parts import AttributedCalls, Priority, communication_priority, split_steps
from proflaunch.analysis.rank.step_spans import device_step_spans, host_step_spans
from proflaunch.analysis.rank.structure.summary import find_structure
from proflaunch.analysis.summaries import RankSummary, Step
from proflaunch.notices import is_partial
from proflaunch.runs.record import RankRecord
from proflaunch.traces.arrays import used
from proflaunch.traces.timeline import Autograd, DeviceKind, Mask, SpanKind, StepMark, Timeline

_COMPILED_CODE = "^## Call CompiledFxGraph"  # Inductor's CPU kernels have no events of their own
# Annotations, which traces from before 2022 record as operators.
_ANNOTATIONS = r"^(ProfilerStep#|Optimizer\.|enumerate\(|DistributedDataParallel\.|gloo:|nccl:)"


class RankAnalysis(NamedTuple):
    """A rank's summary, with the intervals that it was made from."""

    summary: RankSummary
    step_spans: list[StepMark]
    attributed: AttributedCalls
    priorities: list[Priority]  # highest priority first
    timeline: Timeline  # with the steps, kinds of kernel and times that the analysis used


def summarize_rank(timeline: Timeline, options: Options) -> RankSummary:
    return analyze_rank(timeline, options).summary


def analyze_rank(timeline: Timeline, options: Options) -> RankAnalysis:
    timeline = replace(timeline, warnings=list(timeline.warnings))  # a copy, since the analysis appends to it
    timeline.device = with_communication(timeline, options)
    clock_warnings = correct_clock_step(timeline)
    host = Host(timeline)
    passes = Passes(host)
    if not options.whole:
        cut_at_optimizer_steps(host, passes.backward_nodes)
    on_device = len(timeline.device) > 0
    *_, loading = pauses = list(host_pauses(host))
    if on_device:
        step_spans = device_step_spans(timeline)
        calls, compute = find_device_calls(host, passes), _device_compute(host, passes)
    else:
        step_spans = host_step_spans(timeline)
        calls, compute, is_operator = _host_work(host, passes, step_spans)
    attributed = _attribute(calls, timeline, options, passes, step_spans)
    coverage.warn_of_unused_rules(timeline, options, attributed)
    warnings = list(
        coverage.device_warnings(host, attributed, step_spans) if on_device else coverage.host_warnings(host)
    )
    timeline.warnings += clock_warnings + warnings
    if host.has_hook_ranges and not on_device and not warnings:
        coverage.warn_of_unseen_waits(timeline, attributed, step_spans)
    communication = communication_priority(attributed)
    explainer = Explainer(host, passes, step_spans, attributed, pauses)
    if on_device:
        copies = timeline.device.rows(timeline.device.kind == DeviceKind.MEMORY)
        copying = cover(copies.start, copies.end)
        priorities: list[Priority] = [compute, communication, {COPIES: copying}, loading]
        steps = split_steps(step_spans, priorities, attributed, communication)
        causes = explainer.on_device(steps, list(compute.values()), copying)
        add_unknown_kernels(steps, step_spans, timeline, options)
    else:
        priorities = [communication, *pauses, compute]
        steps = split_steps(step_spans, priorities, attributed, {})
        computing, waiting = union(list(compute.values())), union(list(communication.values()))
        causes = explainer.on_host(is_operator, computing, waiting, step_spans[0].thread)
    add_exchanges(steps, step_spans, attributed, timeline)
    record = timeline.record
    _add_starvation(steps, record)
    summary = RankSummary(
        rank=timeline.rank or 0,
        steps=steps,
        clock="device" if on_device else "host",
        world_size=timeline.world_size,
        device=record.device if record else None,
        waits_are_visible=not is_partial(clock_warnings + warnings),
        layout=rank_layout(timeline, attributed, on_device and coverage.has_unseen_waits(warnings)),
        unprofiled_step_ms=median(record.unprofiled_step_ms) if record and record.unprofiled_step_ms else None,
        warnings=timeline.warnings,
        coordinates=coordinates(timeline, attributed),
        causes=causes,
    )
    if timeline.detailed:
        paused: Priority = (
            loading if on_device else {IDLE: union([times for each in pauses for times in each.values()])}
        )
        summary.structure = find_structure(host, passes, step_spans, attributed, compute, paused, summary.layout)
    elif timeline.apportioned:
        summary.no_structure = "it has no kernel list"
    return RankAnalysis(summary, step_spans, attributed, priorities, timeline)


def _attribute(
    calls: list[Call], timeline: Timeline, options: Options, passes: Passes, step_spans: list[StepMark]
) -> AttributedCalls:
    calls = [call for call in calls if call.time < step_spans[-1].end]  # drops those of an unfinished step
    attributions = classify(calls, timeline, options, has_backward=len(passes.backward_nodes.start) > 0)
    # A query such as get_rank() counts as communication only if a rule gives it an axis.
    return [
        (call, attribution)
        for call, attribution in zip(calls, attributions, strict=True)
        if call.issued or call.waits or attribution.column != UNCLASSIFIED
    ]


def _add_starvation(steps: list[Step], record: RankRecord | None) -> None:
    """Copies in the hook's measure of how long the rank was ready to run with no CPU core free."""
    for capture in record.captures if record else ():
        for step in steps:
            if 0 <= (index := step.number - capture.first_step) < len(capture.starved_ms):
                step.starved_ms = capture.starved_ms[index]


def _host_work(host: Host, passes: Passes, step_spans: list[StepMark]) -> tuple[list[Call], Priority, Mask]:
    """Returns the collectives, the compute, and which spans are its operators."""
    spans = host.spans
    threads = [*{step.thread for step in step_spans}, *used(spans.thread[spans.autograd == Autograd.BACKWARD])]
    on_thread = np.isin(spans.thread, threads)
    is_operator = ((spans.kind == SpanKind.OPERATOR) & ~host.named(_ANNOTATIONS)) | host.named(_COMPILED_CODE)
    operators = host.cover(is_operator & on_thread)
    places = {which: operators.intersection(where) for which, where in passes.places.items()}
    places[Pass.OTHER] = operators.without(union(list(passes.places.values())))
    compute: Priority = {COMPUTE[which]: host.times(where) for which, where in places.items()}
    return find_host_calls(host, passes, operators, on_thread), compute, is_operator & on_thread


def _device_compute(host: Host, passes: Passes) -> Priority:
    device = host.timeline.device
    is_compute = device.kind == DeviceKind.COMPUTE
    chosen = {COMPUTE[each]: is_compute & (passes.of_records == each) for each in Pass}
    return {part: cover(device.start[rows], device.end[rows]) for part, rows in chosen.items()}
