"""Finds the training steps in a trace, from the step ranges on the host."""

import re

import numpy as np

from proflaunch.errors import TraceError
from proflaunch.limits import check_steps
from proflaunch.runs import marks
from proflaunch.traces.timeline import StepMark, Timeline, matching_names

# The hook's ranges are preferred, because a script's own profiler adds ProfilerStep ranges even while it is idle.
_STEP_NAMES = [re.compile(rf"^{prefix}\d{{1,15}}$") for prefix in (marks.STEP, "ProfilerStep#")]


def find_step_marks(timeline: Timeline) -> list[StepMark]:
    host = timeline.host
    for pattern in _STEP_NAMES:
        steps: dict[int, StepMark] = {}
        rows = np.flatnonzero(matching_names(timeline.names, pattern)[host.name])
        for row in rows[np.argsort(host.start[rows])]:
            number = int(timeline.names[host.name[row]].partition("#")[2])
            start, end, thread = int(host.start[row]), int(host.end[row]), int(host.thread[row])
            first = steps.setdefault(number, StepMark(number, f"ProfilerStep#{number}", start, end, thread))
            if start > first.start and start >= first.end:
                raise TraceError(f"it has step {number} twice, as if two traces were joined. Analyze each separately")
        if steps:
            check_steps(len(steps))
            return list(steps.values())
    return []
