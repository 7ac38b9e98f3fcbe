"""A rank's collectives before they are given an axis.

`find_device_calls` builds them from communication kernels. For a trace with no kernels, host_calls.py builds them from
host spans. Both use `CallSites` to fill in the details.
"""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from proflaunch.analysis.parts import Pass
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import BACKWARD_NODE, Passes
from proflaunch.analysis.rules import DDP_REDUCER
from proflaunch.runs import marks
from proflaunch.runs.window_samples import Line
from proflaunch.traces.arrays import used
from proflaunch.traces.collective_names import C10D_OPERATOR, kind_of
from proflaunch.traces.timeline import NO_THREAD, DeviceKind, DeviceRecords, Ints, SpanKind

_NUMBERED_MARKS = ("ProfilerStep#", marks.STEP, marks.CALL)
_COLLECTIVE_RANGE = rf"^({C10D_OPERATOR.pattern}|nccl:|record_param_comms|{marks.CALL})"
_PASSES = {int(each): each for each in Pass}  # ten times as fast as calling Pass
SMALL_BYTES = 1024  # up to this size, a tensor is a loss, norm, count or flag, not a parameter or activation


@dataclass(slots=True)
class Call:
    """One collective, and the time that the rank spent on it."""

    kind: str | None
    time: int
    group: str | None = None
    nbytes: int | None = None
    peer: int | None = None  # the other end of a send or receive, as a rank within the group
    frames: tuple[str, ...] = ()  # the names that enclose the call, innermost first
    caller: Line | None = None  # as the hook recorded it
    elapsed_ns: int | None = None  # set only where `spans` were laid out from totals
    within: Pass = Pass.OTHER  # the pass whose own code made the call
    around: Pass = Pass.OTHER  # the same, or forward for a call between two pieces of the model
    spans: list[tuple[int, int]] = field(default_factory=list)  # blocked on the host, or running on the device
    waits: int = 0
    issued: bool = True  # False for a wait whose collective is not in the trace, or a query such as get_rank

    @property
    def is_small(self) -> bool:
        return self.nbytes is not None and self.nbytes <= SMALL_BYTES

    @property
    def length(self) -> int:
        return sum(end - start for start, end in self.spans)

    @property
    def done(self) -> int:
        return max((end for _, end in self.spans), default=self.time)


def find_device_calls(host: Host, passes: Passes) -> list[Call]:
    """Returns one Call for each communication kernel, in time order."""
    timeline = host.timeline
    kernels = timeline.device.rows(timeline.device.kind == DeviceKind.COMMUNICATION)
    kernels = kernels.rows(np.lexsort((kernels.end, kernels.start)))
    places = host.place(kernels.launch_time, _calling_threads(host, kernels))
    within = np.where(places < 0, Pass.UNSPLIT, passes.at(places)).tolist()
    around = np.where(places < 0, Pass.UNSPLIT, passes.around(places)).tolist()
    sites = CallSites(host)
    calls = []
    names, collectives = kernels.name.tolist(), kernels.collective.tolist()
    spans = list(zip(kernels.start.tolist(), kernels.end.tolist(), strict=True))
    for row, stack in enumerate(host.stacks_at(places)):
        name, recorded, span = timeline.names[names[row]], timeline.collectives[collectives[row]], spans[row]
        call = Call(recorded.kind, span[0], recorded.group, recorded.nbytes, frames=(name,), spans=[span])
        call.within, call.around, call.elapsed_ns = _PASSES[within[row]], _PASSES[around[row]], recorded.elapsed_ns
        sites.fill_in(call, stack)
        call.kind = call.kind or kind_of(name)
        calls.append(call)
    return calls


def _calling_threads(host: Host, kernels: DeviceRecords) -> Ints:
    """Returns the thread that asked for each kernel.

    Non-blocking NCCL launches from a thread of its own, which has no operators. The caller is then the thread that
    is inside a collective at that moment, if there is only one.
    """
    threads = kernels.launch_thread.copy()
    rows = np.flatnonzero((threads != NO_THREAD) & ~np.isin(threads, used(host.spans.thread)))
    if not len(rows):
        return threads
    is_collective = host.named(_COLLECTIVE_RANGE)
    ranges, found = host.cover(is_collective), np.zeros(len(rows), np.int64)
    for thread in used(host.spans.thread[is_collective]):
        is_open = ranges.contains(host.place(kernels.launch_time[rows], np.full(len(rows), thread)))
        threads[rows[is_open]] = thread
        found += is_open
    threads[rows[found > 1]] = NO_THREAD
    return threads


class CallSites:
    """Reads a call's details from the host spans that enclose it."""

    def __init__(self, host: Host) -> None:
        self._host = host
        timeline = host.timeline
        self._record = timeline.record
        self._has_ddp = any("DistributedDataParallel" in name or "reducer::" in name for name in timeline.names)
        self._has_ddp |= bool(self._record and self._record.ddp_groups)

    def fill_in(self, call: Call, stack: list[int], mark: marks.CollectiveMark | None = None) -> None:
        """Adds the call's frames, and its kind, group and size, from `stack`: the enclosing rows, innermost first."""
        spans, timeline = self._host.spans, self._host.timeline
        frames = tuple(map(timeline.names.__getitem__, map(spans.name.item, stack)))
        if mark is None and self._host.has_hook_ranges:
            mark = next(filter(None, map(marks.parse_collective, frames)), None)
        if mark:
            call.kind, call.group, call.nbytes = mark.kind, mark.group, call.nbytes or mark.nbytes
            call.peer = None if mark.peer == marks.NO_PEER else mark.peer
            if self._record and mark.site < len(self._record.call_sites):
                frames = (*self._record.call_sites[mark.site], *frames)
            if self._record and len(self._record.callers) == len(self._record.call_sites) > mark.site:
                call.caller = self._record.callers[mark.site]
        for number in filter(None, map(spans.collective.item, stack)):
            recorded = timeline.collectives[number]
            call.kind, call.group = call.kind or recorded.kind, call.group or recorded.group
            call.nbytes = call.nbytes or recorded.nbytes
        if call.kind == "all_reduce" and self._has_ddp and self._is_post_hook(stack):
            frames = (DDP_REDUCER, *frames)
            if self._record and len(self._record.ddp_groups) == 1:
                call.group = call.group or self._record.ddp_groups[0]
        if call.group is None and len(timeline.groups) == 1:
            (call.group,) = timeline.groups
        # Drop the numbered marks, so that a call site has the same frames in every step.
        if frames:
            call.frames += tuple(frame for frame in frames if not frame.startswith(_NUMBERED_MARKS))

    def _is_post_hook(self, stack: list[int]) -> bool:
        """Returns whether a backward node's post-hook made the call, which is where DDP's reducer runs."""
        for name in map(self._host.name_of, compress(stack, self._host.spans.kind[stack] == SpanKind.OPERATOR)):
            if not (C10D_OPERATOR.match(name) or name.startswith(("record_param_comms", "nccl:"))):
                return name.startswith(BACKWARD_NODE[1:])
        return False
