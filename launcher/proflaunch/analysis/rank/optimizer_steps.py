"""Cuts a trace that has no step marks into steps, each of which ends with the optimizer's update."""

from itertools import pairwise

import numpy as np

from proflaunch.analysis.intervals import IntervalSet
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import OPTIMIZER_STEP
from proflaunch.limits import MOST_STEPS
from proflaunch.notices import Notice
from proflaunch.traces.timeline import CUT_STEP, NO_THREAD, WHOLE_TRACE, Ints, StepMark, Timeline

_ABOUT_MISSING_MARKS = ("no_step_marks", "ascend_device_span")


def cut_at_optimizer_steps(host: Host, backward: IntervalSet) -> None:
    """Sets the timeline's steps, if it has none and shows several updates. What precedes the first is start-up."""
    timeline = host.timeline
    if not _can_be_cut(timeline):
        return
    rows = host.outermost(host.named(OPTIMIZER_STEP))
    rows = rows[~backward.contains(host.start[rows])]  # an optimizer for each parameter, run by its gradient's hook
    rows = _last_of_each_update(host, rows[np.argsort(host.spans.end[rows], kind="stable")], backward)
    ends = np.unique(host.spans.end[rows]).tolist()
    if not 1 < len(ends) <= MOST_STEPS:
        return
    thread = int(np.bincount(host.spans.thread[rows]).argmax())
    timeline.steps = [
        StepMark(number, f"{CUT_STEP}{number}", start, end, thread)
        for number, (start, end) in enumerate(pairwise(ends), 1)
    ]
    timeline.steps_are_device_spans = False
    message = (
        f"the trace has no ProfilerStep marks, so it was cut at its {len(ends)} optimizer steps. What precedes the "
        "first is left out as start-up, and so is what follows the last. To read it as one step, use --whole."
    )
    timeline.warnings = [each for each in timeline.warnings if each.code not in _ABOUT_MISSING_MARKS]
    timeline.warnings.append(Notice.of("no_step_marks", message))


def _can_be_cut(timeline: Timeline) -> bool:
    if timeline.record or timeline.apportioned or any(step.label != WHOLE_TRACE for step in timeline.steps):
        return False
    # Ascend's one step is the device's span. The host can divide it only if its launches are known.
    return not timeline.steps or bool((timeline.device.launch_thread != NO_THREAD).any())


def _last_of_each_update(host: Host, rows: Ints, backward: IntervalSet) -> Ints:
    """Optimizers that step one after the other, with no backward pass between them, make one update."""
    if len(rows) < 2:
        return rows
    if not len(backward.start):
        names = host.spans.name[rows]
        counts = np.bincount(names)[names]
        return np.compress(names == names[counts == counts.max()][-1], rows)
    nodes_before = np.searchsorted(np.sort(host.time(backward.start)), host.spans.end[rows])
    lasts = np.flatnonzero(np.r_[np.diff(nodes_before) > 0, True])
    sizes = np.diff(lasts)
    is_cut_short = len(sizes) > 1 and sizes[-1] < sizes[:-1].min()  # the recording ended between two optimizers
    return rows[lasts[:-1] if is_cut_short else lasts]
