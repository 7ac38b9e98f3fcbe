"""Finds where the host was blocked by communication, and which collective each wait was for."""

import re
from functools import cache

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, count_within, union
from proflaunch.analysis.parts import Pass
from proflaunch.analysis.rank.calls import Call, CallSites
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import Passes
from proflaunch.analysis.rules import DDP_REDUCER
from proflaunch.runs import marks
from proflaunch.traces.collective_names import C10D_OPERATOR, kind_of
from proflaunch.traces.timeline import Ints, Mask

_WAIT = r"^<built-in method wait of |c10d_functional::wait_tensor"
_C10D_FRAME = r"torch/distributed/distributed_c10d\.py\(\d+\): \w+$|^<built-in method _broadcast_coalesced"
_WHOLE_BACKWARD = rf"^{marks.BACKWARD}|^<built-in method run_backward of "
_FRAME = re.compile(r"(?P<folder>.*?)[^/]*\.py\(\d+\): (?P<function>.*)")
_TORCH_INTERNALS = re.compile(
    r"torch/(distributed/(distributed_c10d|c10d_logger|_functional_collectives)|_ops|utils/_)"
)
_BLOCKING_FRAME = re.compile("_broadcast_coalesced|monitored_barrier")
_MAX_PENDING = 256


def find_host_calls(host: Host, passes: Passes, operators: IntervalSet, on_thread: Mask) -> list[Call]:
    """Returns the collectives of a trace with no kernels. `operators` are the places where the host computes."""
    c10d = host.named(f"^({C10D_OPERATOR.pattern})") & on_thread
    if host.has_hook_ranges:
        roots, calls, places = _marked_calls(host, c10d, on_thread)
    else:
        roots, calls, places = _Pairing(host, c10d, on_thread).run()
    for call, within, around in zip(calls, passes.at(places).tolist(), passes.around(places).tolist(), strict=True):
        call.within, call.around = Pass(within), Pass(around)
    _add_reducer_waits(host, passes, union([operators, host.cover(roots)]), calls, places)
    return calls


def _times(host: Host, rows: Ints) -> list[tuple[int, int]]:
    return list(zip(host.spans.start[rows].tolist(), host.spans.end[rows].tolist(), strict=True))


def _marked_calls(host: Host, c10d: Mask, on_thread: Mask) -> tuple[Ints, list[Call], Ints]:
    """Finds calls by the hook's ranges, which link each wait to its collective. Returns rows, calls and places."""
    marked = host.named(f"^({marks.CALL}|{marks.WAIT})") & on_thread
    # Calls that the hook cannot see, such as those of DDP's reducer, are still communication.
    unmarked = (
        c10d & host.named("^c10d::") & (count_within(np.sort(host.start[marked]), host.start[:], host.end[:]) == 0)
    )
    roots = host.outermost(marked | unmarked)
    sites = CallSites(host)
    calls: dict[object, Call] = {}
    places = []
    for row, span, stack in zip(roots.tolist(), _times(host, roots), host.stacks_at(host.start[roots]), strict=True):
        name = host.name_of(row)
        mark = marks.parse_collective(name)
        is_wait = name.startswith(marks.WAIT)
        key = (mark.group, mark.sequence) if mark else row
        if key not in calls:
            calls[key] = Call(None, span[0], issued=not is_wait)
            sites.fill_in(calls[key], stack, mark)
            places.append(host.start[row])
        calls[key].spans.append(span)
        if is_wait:
            calls[key].waits += 1
    return roots, list(calls.values()), np.array(places, np.int64)


class _Pairing:
    """Finds calls in a trace recorded without the hook, by pairing each wait with an earlier call still pending."""

    def __init__(self, host: Host, c10d: Mask, on_thread: Mask) -> None:
        self._host = host
        self._is_wait = host.named(_WAIT) & on_thread
        self._roots = host.outermost(c10d | self._is_wait | (host.named(_C10D_FRAME) & on_thread))
        issuing = np.flatnonzero(c10d & (host.spans.collective > 0))
        has_kind = np.array([bool(each.kind) for each in host.timeline.collectives])
        issuing = issuing[has_kind[host.spans.collective[issuing]]]
        self._issuing = issuing[np.lexsort((-host.end[issuing], host.start[issuing]))]
        self._pending: list[Call] = []
        self._pending_tensors: list[Call] = []

    def run(self) -> tuple[Ints, list[Call], Ints]:
        host, roots = self._host, self._roots
        start, end = host.start[roots], host.end[roots]
        first = np.searchsorted(host.start[self._issuing], start).tolist()
        last = np.searchsorted(host.start[self._issuing], np.maximum(end, start + 1)).tolist()
        waits_inside = count_within(np.sort(host.start[self._is_wait]), start, end).tolist()
        sites = CallSites(host)
        calls, places = [], []
        for index, (row, span, stack) in enumerate(
            zip(roots.tolist(), _times(host, roots), host.stacks_at(start), strict=True)
        ):
            name, is_wait = host.name_of(row), bool(self._is_wait[row])
            call = Call(None, span[0], spans=[span], waits=int(is_wait), issued=False)
            for operator in () if is_wait else self._issuing[first[index] : last[index]].tolist():
                recorded = host.timeline.collectives[host.spans.collective[operator]]
                call.kind, call.issued = call.kind or recorded.kind, True
                call.nbytes = max(call.nbytes or 0, recorded.nbytes or 0) or None
            if call.issued and "batch_isend_irecv" in name:
                call.kind = kind_of("batch_isend_irecv")
            sites.fill_in(call, stack if row in stack else [row, *stack])
            if is_wait and (awaited := self._awaited_by(call, name)):
                awaited.spans.append(span)
                awaited.waits += 1
                continue
            if call.issued and not waits_inside[index] and DDP_REDUCER not in call.frames[:1]:
                self._note_pending(call, name, last[index] - first[index])
            calls.append(call)
            places.append(start[index])
        return roots, calls, np.array(places, np.int64)

    def _note_pending(self, call: Call, name: str, operators: int) -> None:
        if "c10d_functional" in name:
            self._pending_tensors.append(call)
        elif not _BLOCKING_FRAME.search(name):
            self._pending += [call] * (operators if call.kind == "send_recv" else 1)
        # Bound the lists, because some calls are never waited for in Python.
        del self._pending[:-_MAX_PENDING], self._pending_tensors[:-_MAX_PENDING]

    def _awaited_by(self, wait: Call, name: str) -> Call | None:
        if "wait_tensor" in name:
            # Functional collectives wait where the result is first used, so the wait's frames do not identify the call.
            return self._pending_tensors.pop(0) if self._pending_tensors else None
        folder, function = _issuer(wait.frames)
        similarity = [
            (2 if other_function == function else 1) if other_folder == folder else 0
            for other_folder, other_function in (_issuer(call.frames) for call in self._pending)
        ]
        if not similarity or (max(similarity) == 0 and len({call.frames for call in self._pending}) > 1):
            return None
        return self._pending.pop(similarity.index(max(similarity)))


@cache
def _issuer(frames: tuple[str, ...]) -> tuple[str, str]:
    """Returns the folder and function of the innermost Python frame that is not torch.distributed's own."""
    for frame in frames:
        if (match := _FRAME.fullmatch(frame)) and not _TORCH_INTERNALS.search(frame):
            return match["folder"], match["function"]
    return "", ""


def _add_reducer_waits(host: Host, passes: Passes, busy: IntervalSet, calls: list[Call], places: Ints) -> None:
    """Adds DDP's wait, which is in C++ and has no event: the time after the last backward node with no operator."""
    by_reducer = [index for index, call in enumerate(calls) if DDP_REDUCER in call.frames[:1]]
    backward = host.cover(host.named(_WHOLE_BACKWARD))
    last_call = dict(zip(backward.index_of(places[by_reducer]).tolist(), by_reducer, strict=True))
    last_call.pop(-1, None)
    if not last_call:
        return
    end = backward.end[list(last_call)]
    tails = IntervalSet(passes.backward_nodes.end[np.searchsorted(passes.backward_nodes.start, end) - 1], end).without(
        busy
    )
    owners = backward.index_of(tails.start).tolist()
    for owner, *span in zip(owners, host.time(tails.start).tolist(), host.time(tails.end).tolist(), strict=True):
        call = calls[last_call[owner]]
        call.spans.append((span[0], span[1]))
        call.waits = 1
