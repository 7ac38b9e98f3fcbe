"""Cuts a trace that has no step marks into steps, each of which ends with the optimizer's update."""

from itertools import groupby, pairwise

import numpy as np

from proflaunch.analysis.intervals import IntervalSet
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import OPTIMIZER_STEP
from proflaunch.errors import first_few
from proflaunch.limits import MOST_STEPS
from proflaunch.notices import Notice
from proflaunch.traces.arrays import distinct
from proflaunch.traces.timeline import CUT_STEP, NO_THREAD, WHOLE_TRACE, Ints, SpanKind, StepMark, Timeline

_MOST_OPTIMIZERS = 64  # kinds of optimizer among which a cycle is looked for
_ABOUT_MISSING_MARKS = ("no_step_marks", "ascend_device_span")


def cut_at_optimizer_steps(host: Host, backward: IntervalSet) -> None:
    """Sets the timeline's steps, if it has none and shows several updates. What precedes the first is start-up."""
    timeline = host.timeline
    if not _can_be_cut(timeline):
        return
    rows = host.outermost(host.named(OPTIMIZER_STEP))
    rows = rows[~backward.contains(host.start[rows])]  # an optimizer for each parameter, run by its gradient's hook
    updates = _updates(host, rows[np.argsort(host.spans.end[rows], kind="stable")], backward)
    names = [[host.name_of(row) for row in update.tolist()] for update in updates]
    rows = np.array([updates[index][-1] for index in _cycle_ends(names)], np.int64)
    ends = distinct(host.spans.end[rows]).tolist()
    if not 1 < len(ends) <= MOST_STEPS:
        return
    thread = int(np.bincount(host.spans.thread[rows]).argmax())
    timeline.steps = [
        StepMark(number, f"{CUT_STEP}{number}", start, end, thread)
        for number, (start, end) in enumerate(pairwise(ends), 1)
    ]
    timeline.steps_are_device_spans = False
    optimizers = sorted({name.partition("#")[2].removesuffix(".step") or name for each in names for name in each})
    where = "optimizer steps" if len(rows) == len(updates) else "rounds of optimizers that take turns"
    message = (
        f"the trace has no ProfilerStep marks, so it was cut at its {len(ends)} {where} ({first_few(optimizers)}). "
        "What precedes the first is left out as start-up, and so is what follows the last. To read it as one step, "
        "use --whole."
    )
    timeline.warnings = [each for each in timeline.warnings if each.code not in _ABOUT_MISSING_MARKS]
    timeline.warnings.append(Notice.of("no_step_marks", message))


def _can_be_cut(timeline: Timeline) -> bool:
    if timeline.record or timeline.apportioned or any(step.label != WHOLE_TRACE for step in timeline.steps):
        return False
    # Ascend's one step is the device's span. The host can divide it only if its launches are known.
    return not timeline.steps or bool((timeline.device.launch_thread != NO_THREAD).any())


def _updates(host: Host, rows: Ints, backward: IntervalSet) -> list[Ints]:
    """Optimizers that step one after the other, with no work between them, make one update."""
    if len(rows) < 2:
        return [rows] if len(rows) else []
    if len(backward.start):
        work = host.time(backward.start)
    else:
        inside = host.cover(host.named(r"^Optimizer\.")).contains(host.start[:])
        work = host.spans.start[(host.spans.kind == SpanKind.OPERATOR) & ~inside]
    is_apart = np.diff(np.searchsorted(np.sort(work), host.spans.end[rows])) > 0
    if not len(backward.start) and not is_apart.any():  # the trace does not record the work
        is_apart[:] = True
    updates = np.split(rows, np.flatnonzero(is_apart) + 1)
    # The recording may have ended between two optimizers.
    is_cut_short = len(updates) > 2 and len(updates[-1]) < min(map(len, updates[1:-1]))
    return updates[:-1] if is_cut_short else updates


def _cycle_ends(updates: list[list[str]]) -> list[int]:
    """Returns the updates that end a step: all, or the last of each round if optimizers take turns, as in a GAN."""
    every = list(range(len(updates)))
    names = dict.fromkeys(name for update in updates for name in update)
    if len(names) > _MOST_OPTIMIZERS:
        return every
    candidates = []
    for name in names:
        turns = [list(turn) for steps, turn in groupby(every, [name in each for each in updates].__getitem__) if steps]
        if len(turns[0]) == len(updates):
            return every
        if len(turns) > 1 and turns[-1][-1] == every[-1] and len(turns[-1]) < len(turns[-2]):
            turns.pop()  # the recording ended within it
        if len(turns) > 1:
            candidates.append([turn[-1] for turn in turns])
    return min(candidates, key=lambda ends: (len(ends), -ends[0]), default=every)
