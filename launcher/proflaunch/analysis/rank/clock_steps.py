"""Handles a wall clock that was set during the window, as by NTP. torch then stretches or shrinks the whole trace."""

from dataclasses import replace

import numpy as np

from proflaunch.analysis.rank.step_parts import NS_PER_MS
from proflaunch.notices import Notice
from proflaunch.runs.record import Capture
from proflaunch.traces.timeline import Ints, Timeline

_NOTABLE_SHARE = 0.01  # of the window
_UNIFORM_SHARE = 0.05  # how far a corrected step may be from the hook's time


def correct_clock_step(timeline: Timeline) -> list[Notice]:
    """Rescales the timeline to the hook's monotonic times where that is sure to be right, and returns a warning."""
    capture = _capture_of(timeline)
    if not (capture and capture.step_ms) or abs(capture.clock_step_ms) <= _NOTABLE_SHARE * sum(capture.step_ms):
        return []
    timed = dict(enumerate(capture.step_ms, capture.first_step))
    pairs = [
        (timed[each.number], (each.end - each.start) / NS_PER_MS) for each in timeline.steps if each.number in timed
    ]
    true_ms, traced_ms = np.array(pairs).reshape(-1, 2).T
    if len(pairs) and np.allclose(traced_ms, true_ms, rtol=_NOTABLE_SHARE):
        return []
    cause = f"the wall clock was set by {capture.clock_step_ms / 1000:+,.3f} s during the window"
    scale = float(true_ms.sum() / traced_ms.sum()) if traced_ms.sum() > 0 else 0.0
    # A device's records come from another clock, which may or may not have been stretched alike.
    if scale > 0 and not len(timeline.device) and np.allclose(traced_ms * scale, true_ms, rtol=_UNIFORM_SHARE):
        _rescale(timeline, scale)
        return [Notice.of("clock_stepped", f"{cause}, so the trace's times were rescaled to the steps' true length.")]
    message = f"{cause}, so the trace's times are wrong. A step took {np.mean(capture.step_ms):,.1f} ms. Profile again."
    return [Notice.of("clock_stepped", message, partial=True)]


def _capture_of(timeline: Timeline) -> Capture | None:
    captures = timeline.record.captures if timeline.record else []
    if not timeline.steps:  # a clock that was set far back gives every range a negative length
        return next((each for each in captures if each.clock_step_ms < -sum(each.step_ms)), None)
    number = timeline.steps[0].number
    return next((each for each in captures if 0 <= number - each.first_step < each.whole_steps), None)


def _rescale(timeline: Timeline, scale: float) -> None:
    origin = timeline.steps[0].start

    def scaled(times: Ints) -> Ints:
        return np.asarray(origin + np.rint((times - origin) * scale).astype(np.int64))

    timeline.host = replace(timeline.host, start=scaled(timeline.host.start), end=scaled(timeline.host.end))
    edges = scaled(np.array([(step.start, step.end) for step in timeline.steps])).tolist()
    timeline.steps = [
        replace(step, start=start, end=end) for step, (start, end) in zip(timeline.steps, edges, strict=True)
    ]
    if timeline.memory:
        timeline.memory = replace(timeline.memory, time=scaled(timeline.memory.time))
    timeline.samples = None  # their times are the wall clock's, which fits neither scale
