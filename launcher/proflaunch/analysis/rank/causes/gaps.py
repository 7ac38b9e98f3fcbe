"""Finds the stretches in which a device ran nothing, and whether the host had launched the next record in time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proflaunch.analysis import parts
from proflaunch.analysis.intervals import IntervalSet, blocks
from proflaunch.traces.arrays import order_by
from proflaunch.traces.timeline import BEFORE_THE_TRACE, NO_THREAD, DeviceKind, Ints, Mask, Timeline

_SHORT_NS = 30_000  # a device needs up to this long between two kernels


class Gaps(NamedTuple):
    causes: dict[str, IntervalSet]
    before_launch: IntervalSet  # of each late gap, the part before the host launched the record that ends it
    thread: Ints  # which did so


def find_gaps(timeline: Timeline, first: int, last: int) -> Iterator[Gaps]:
    """Yields the gaps between these two times in order, for one block of records at a time."""
    records = timeline.device
    is_counted = records.end > records.start
    if timeline.is_ascend:  # not every capture has its copies, and all must give the same gaps
        is_counted &= records.kind != DeviceKind.MEMORY
    launched = records.submit_time if len(records.submit_time) else records.launch_time
    order = order_by(records.start, launched).astype(np.int32)
    order, reached = order[is_counted[order]], np.array([first])
    for block in blocks(len(order)):
        rows = order[block]
        reached = np.maximum.accumulate(np.r_[reached[-1], records.end[rows]])
        ends_gap = (records.start[rows] > reached[:-1]) & (reached[:-1] < last)
        has_tail = (reached[-1:] < last) & (block.stop >= len(order))
        tail = IntervalSet(reached[-1:], np.array([last])).rows(has_tail)
        yield _gaps(timeline, rows[ends_gap], reached[:-1][ends_gap], last, launched, tail)


def _gaps(timeline: Timeline, rows: Ints, start: Ints, last: int, launched: Ints, tail: IntervalSet) -> Gaps:
    """`rows` are the records that end the gaps."""
    records = timeline.device
    end, thread, launch = records.start[rows].clip(max=last), records.launch_thread[rows], launched[rows]
    has_call = thread != NO_THREAD
    is_late = has_call & (launch > start)
    launch = np.minimum(launch, end)
    is_short = ~is_late & (end - start < _SHORT_NS)
    is_long = ~is_late & ~is_short

    def chosen(which: Mask, begin: Ints = start, until: Ints = end) -> IntervalSet:
        which = which & (until > begin)
        return IntervalSet(begin[which], until[which])

    causes = {
        parts.LATE: chosen(is_late),
        parts.QUEUED: chosen(~is_late),
        parts.TAIL: tail,
        parts.LATE_IN_LAUNCH: chosen(is_late, begin=launch),
        parts.QUEUED_SHORT: chosen(is_short),
        parts.QUEUED_GRAPH: chosen(is_long & (records.in_graph[rows] > 0)),
        parts.QUEUED_UNKNOWN: chosen(is_long & ~has_call & (launch != BEFORE_THE_TRACE)),
    }
    if timeline.apportioned:  # where its gaps lie is made up
        whole = IntervalSet(np.r_[start, tail.start], np.r_[end, tail.end])
        causes = dict.fromkeys(causes, chosen(is_late)) | {parts.QUEUED: whole, parts.QUEUED_UNKNOWN: whole}
    return Gaps(causes, chosen(is_late, until=launch), thread[is_late])
