"""Finds each step's window: its start and end, on the device's clock or the host's."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from proflaunch.analysis.intervals import cover
from proflaunch.errors import NotATraceError
from proflaunch.notices import Notice
from proflaunch.traces.timeline import WHOLE_TRACE, DeviceRecords, HostSpans, Ints, SpanKind, StepMark, Timeline

_STUB_SHARE = 0.02  # a last step shorter than this share of the step before it may be a stub


def device_step_spans(timeline: Timeline) -> list[StepMark]:
    """Returns spans that end once the host has left the step and the device has finished the work launched in it."""
    device, steps = timeline.device, timeline.steps
    if not steps:
        return [_whole_trace(timeline, int(device.start.min()), int(device.end.max()))]
    if timeline.steps_are_device_spans:
        return steps
    host_edges = np.array([*(step.start for step in steps), steps[-1].end])
    edges = on_device_clock(device, host_edges).tolist()
    step_spans = [replace(step, start=edges[index], end=edges[index + 1]) for index, step in enumerate(steps)]
    in_last = (device.launch_time >= host_edges[-2]) & (device.launch_time < host_edges[-1])
    return _without_stub(timeline, step_spans, last_is_empty=not in_last.any())


def on_device_clock(device: DeviceRecords, host_times: Ints) -> Ints:
    """Returns when the host had reached each time, and the device had finished all that was launched before it."""
    order = np.argsort(device.launch_time, kind="stable")
    finished = np.r_[np.iinfo(np.int64).min, np.maximum.accumulate(device.end[order])]
    return np.asarray(np.maximum(host_times, finished[np.searchsorted(device.launch_time[order], host_times)]))


def host_step_spans(timeline: Timeline) -> list[StepMark]:
    host, steps = timeline.host, timeline.steps
    if not len(host):
        raise NotATraceError("it has no operators or kernels; record with CPU or device activity on")
    if not steps:
        busiest = int(np.bincount(host.thread).argmax())
        return [replace(_whole_trace(timeline, int(host.start.min()), int(host.end.max())), thread=busiest)]
    ends = [min(step.end, following.start) for step, following in pairwise(steps)]
    step_spans = [replace(step, end=end) for step, end in zip(steps, [*ends, steps[-1].end], strict=True)]
    lengths = [step.end - step.start for step in step_spans[-2:]]
    is_empty = lengths[-1] < _STUB_SHARE * lengths[0] and not _is_mostly_operators(host, step_spans[-1])
    return _without_stub(timeline, step_spans, last_is_empty=is_empty)


def _is_mostly_operators(host: HostSpans, step: StepMark) -> bool:
    """Tells a real step from a stub. Length is not enough, since any step looks short after a checkpoint save."""
    is_own_mark = (host.start == step.start) & (host.end == step.end)  # an operator, in files from before 2022
    inside = host.rows((host.kind == SpanKind.OPERATOR) & (host.start >= step.start) & ~is_own_mark)
    busy = cover(inside.start, inside.end.clip(max=step.end))
    return bool(2 * (busy.end - busy.start).sum() > step.end - step.start)


def _whole_trace(timeline: Timeline, start: int, end: int) -> StepMark:
    message = (
        "the trace has no ProfilerStep marks, so all of it is reported as one step. "
        "To get them, give the profiler a schedule and call its step()."
    )
    timeline.warnings.append(Notice.of("no_step_marks", message))
    return StepMark(0, WHOLE_TRACE, start, end)


def _without_stub(timeline: Timeline, step_spans: list[StepMark], last_is_empty: bool) -> list[StepMark]:
    """Drops a stub: the empty last step that is left when the profiler stops right after its step()."""
    if len(step_spans) < 2 or not last_is_empty or timeline.record:
        return step_spans
    timeline.warnings.append(Notice.of("stub_step", f"{step_spans[-1].label} did no work, and is left out."))
    return step_spans[:-1]
