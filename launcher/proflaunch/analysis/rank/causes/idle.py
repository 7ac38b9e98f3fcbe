"""Names the operators, ranges and lines that the host was in while nothing was computed, and the host's syncs."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from proflaunch.analysis.causes import BETWEEN_OPERATORS, LINE, NO_OPERATOR, OWNER, SYNC
from proflaunch.analysis.intervals import IntervalSet, cover, cover_rows, length_within, union
from proflaunch.analysis.rank.causes.lines import Lines
from proflaunch.analysis.rank.causes.nesting import Outermost
from proflaunch.analysis.rank.causes.tally import Tally
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.step_parts import NS_PER_MS
from proflaunch.runs import marks
from proflaunch.traces.arrays import distinct
from proflaunch.traces.timeline import Interner, Ints, Mask, SpanKind

_PASSES = {
    "backward": f"^{marks.BACKWARD}",
    "forward": f"^{marks.FORWARD}",
    "optimizer": rf"^{marks.OPTIMIZER}|^Optimizer\.step#",
}
_AROUND_A_PASS = rf"^({marks.PREFIX}|DistributedDataParallel\.forward|Optimizer\.step#)"
_LONG_STRETCH_NS = 2_000_000  # far more than Python needs between two operators of a model


def owning_spans(host: Host) -> Mask:
    """Returns the spans that idle time may be charged to.

    In our own runs the pass is known, so the ranges that only name a pass are left out.
    """
    is_named: Mask = (host.spans.kind != SpanKind.FRAME) & ~host.named("^ProfilerStep#")
    return is_named & ~host.named(_AROUND_A_PASS) if host.has_hook_ranges else is_named


def host_places(host: Host, working: IntervalSet, times: IntervalSet, thread: Ints) -> IntervalSet:
    """Puts each interval on its thread. Where that thread is in no span, it is asleep and the step's thread works."""
    places = host.on_threads(times, thread)
    if not host.timeline.steps or (main := host.timeline.steps[0].thread) < 0:
        return places
    return union([places.intersection(working), host.on_threads(host.times(places.without(working)), main)])


class Owners:
    """Charges idle time to the outermost of some spans, and in our own runs to a pass."""

    def __init__(self, host: Host, which: Mask) -> None:
        self._host, self._outermost = host, Outermost(host, which)
        self.working = host.cover(which)
        self._passes, taken = {}, union([])
        for name, pattern in _PASSES.items() if host.has_hook_ranges else ():
            self._passes[name] = host.times(host.cover(host.named(pattern))).without(taken)
            taken = union([taken, self._passes[name]])

    def add(self, tally: Tally, times: IntervalSet, places: IntervalSet) -> None:
        """`places` are `times` on the host's threads, within the steps and as far as the host was recorded."""
        host, pieces = self._host, self._outermost.cut(places)
        unrecorded = tally.within_steps(times.without(host.recorded))
        start = np.r_[host.time(pieces.start), unrecorded.start]
        end = start + np.r_[pieces.end - pieces.start, unrecorded.end - unrecorded.start]
        names = np.r_[host.names_at(self._outermost.at(pieces.start)), np.full(len(unrecorded.start), -1)]
        step, left = tally.bounds.index_of(start), end - start
        for name, in_pass in self._passes.items():
            ns = length_within(in_pass, start, end)
            _add_owners(tally, host, name, names, np.where(ns > 0, step, -1), ns)
            left -= ns
        _add_owners(tally, host, "", names, np.where(left > 0, step, -1), left)


def _add_owners(tally: Tally, host: Host, within: str, names: Ints, step: Ints, ns: Ints) -> None:
    def key_of(name: int) -> tuple[str, str]:
        return host.timeline.names[name] if name >= 0 else BETWEEN_OPERATORS, within

    tally.add(OWNER, key_of, names, step, ns)


class IdleLines:
    """Charges idle time to lines of Python."""

    def __init__(self, host: Host, lines: Lines, busy: Callable[[], IntervalSet], known: IntervalSet) -> None:
        """`busy` gives when any thread was in an operator or a wait. In `known`, the idle time has another cause."""
        self._host, self._lines, self._busy, self._known = host, lines, busy, known

    @cached_property
    def _long_stretches(self) -> IntervalSet:
        stretches = self._host.recorded.without(union([self._busy(), self._known]))
        return stretches.rows(stretches.end - stretches.start >= _LONG_STRETCH_NS)

    def add(self, tally: Tally, places: IntervalSet) -> None:
        pieces, ids = self._lines.share(places)
        if not (ids >= 0).any():
            return
        start, ns = self._host.time(pieces.start), pieces.end - pieces.start
        in_python = length_within(self._long_stretches, start, start + ns)
        step = np.where(ids >= 0, tally.bounds.index_of(start), -1)
        unexplained = ns - length_within(self._known, start, start + ns)
        tally.add(LINE, self._lines.line, ids, step, ns, amount=in_python / NS_PER_MS, part_ns=unexplained)


def add_syncs(tally: Tally, host: Host, lines: Lines) -> None:
    syncs, names = host.timeline.syncs, host.timeline.names
    if not len(syncs):
        return
    places, ns = host.place(syncs.start, syncs.thread), syncs.end - syncs.start
    is_around = host.named("^aten::") & (host.spans.kind != SpanKind.FRAME)
    operators = host.names_at(Outermost(host, is_around & host.enclosing(places)).at(places))
    at = np.where(places >= 0, lines.during(IntervalSet(places, places + ns)), -1)
    keys = Interner()
    ids = [keys[each] for each in zip(syncs.name.tolist(), operators.tolist(), at.tolist(), strict=True)]
    texts = [(names[call], names[op] if op >= 0 else NO_OPERATOR, lines.line(line)[0]) for call, op, line in keys]
    tally.add(SYNC, texts.__getitem__, np.array(ids), tally.issued_in(syncs.start), ns)


def busy_times(host: Host) -> IntervalSet:
    spans, syncs = host.spans, host.timeline.syncs
    is_busy = (spans.kind == SpanKind.OPERATOR) | host.named(f"^({marks.CALL}|{marks.WAIT})")
    return union([cover_rows(spans.start, spans.end, is_busy), cover(syncs.start, syncs.end)])


def within_steps(tally: Tally, host: Host, places: IntervalSet) -> IntervalSet:
    threads = distinct(host.thread(places.start)).tolist()
    steps = [host.on_threads(tally.bounds, thread) for thread in threads]
    cells = IntervalSet(*(np.concatenate(each) for each in zip(union([]), *steps, strict=True)))
    return places.intersection(cells)
