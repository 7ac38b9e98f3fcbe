"""Refuses a timeline that is past the limits, whichever reader made it, so that the analysis need not look."""

import re

import numpy as np

from proflaunch.errors import TraceError
from proflaunch.runs import limits, marks
from proflaunch.traces.timeline import HostSpans, Ints, Timeline

_WRONG_NUMBER = re.compile(rf"^{re.escape(marks.LAYER)}(?![0-9]{{1,9}}\Z)|(seq|bytes|site|peer)=-?\d{{16}}")


def check_bounds(timeline: Timeline) -> None:
    members = (max(group.ranks, default=0) for group in timeline.groups.values())
    limits.check_ranks(max(timeline.rank or 0, timeline.world_size or 0, *timeline.stated_dims.values(), *members))
    _check_depth(timeline.host)
    for name in timeline.names:
        if name.startswith(marks.PREFIX) and _WRONG_NUMBER.search(name):
            raise TraceError(f"its range {name[:60]!r} is named as ours, with a number that we never write")


def _check_depth(host: HostSpans) -> None:
    for thread in np.flatnonzero(np.bincount(host.thread) > limits.SPAN_DEPTH):
        rows = host.thread == thread
        if _is_too_deep(host.start[rows], host.end[rows]):
            raise TraceError(f"its operators and frames are nested over the limit of {limits.SPAN_DEPTH:,} deep")


def _is_too_deep(start: Ints, end: Ints) -> bool:
    start.sort()
    end.sort()
    return bool((start[limits.SPAN_DEPTH :] < end[: -limits.SPAN_DEPTH]).any())
