"""The host's side of a capture: its operators and frames, and the flows from them to the device."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import IO

import msgspec
import numpy as np

from proflaunch.runs import marks
from proflaunch.traces.ascend.table import epoch_nanoseconds
from proflaunch.traces.autograd_marks import mark_autograd
from proflaunch.traces.blocks import Text
from proflaunch.traces.event_stream import EventStream
from proflaunch.traces.timeline import Columns, HostSpans, Interner, Ints, SpanKind, Syncs, column, matching_names
from proflaunch.traces.times import ABSENT, nanoseconds
from proflaunch.traces.workers import ONE_CORE, Cores

COPY = "MEMCPY_ASYNC"
SYNC = "aclrtSynchronize"

_KINDS = {"cpu_op": SpanKind.OPERATOR, "python_function": SpanKind.FRAME}
_FLOW, _SUBMISSION = "async_npu", "HostToDevice"  # from torch's operator, and from the call to CANN
# torch_npu records ranges, and its own wrappers around HCCL calls, as operators. These names tell them apart.
_RANGES = re.compile(rf"^({marks.PREFIX}|ProfilerStep#|Optimizer\.|enumerate\(|DistributedDataParallel\.|Hccl)")


@dataclass
class Flows:
    """For each task on the device, when it started there, and when and where the host launched it."""

    device_start: Ints = column()
    time: Ints = column()
    thread: Ints = column()


@dataclass
class RawSpans(Columns):
    thread: Ints = column()
    kind: Ints = column()
    sequence: Ints = column()
    is_node: Ints = column()  # whether it is a node of the backward graph


@dataclass
class HostSide:
    names: Interner = field(default_factory=Interner)
    spans: HostSpans = field(default_factory=HostSpans)
    flows: Flows = field(default_factory=Flows)
    submissions: Flows = field(default_factory=Flows)
    syncs: Syncs = field(default_factory=Syncs)
    copies: Columns = field(default_factory=Columns)
    skipped: int = 0

    def set_spans(self, raw: RawSpans) -> None:
        raw = raw.rows((raw.start > 0) & (raw.end >= raw.start))
        is_range = matching_names(list(self.names), _RANGES)[raw.name] & (raw.kind == SpanKind.OPERATOR)
        kind = np.where(is_range, SpanKind.ANNOTATION, raw.kind).astype(np.int8)
        autograd, collective = np.zeros((2, len(raw)), np.int8)
        self.spans = HostSpans(raw.start, raw.end, raw.name, raw.thread, kind, autograd, collective, raw.sequence)
        marked = np.flatnonzero((raw.sequence >= 0) & ~is_range)
        mark_autograd(self.spans, marked, raw.sequence[marked], raw.is_node[marked])


class _Arguments(msgspec.Struct, gc=False, frozen=True):
    sequence: int = msgspec.field(name="Sequence number", default=ABSENT)
    forward_thread: int = msgspec.field(name="Fwd thread id", default=0)


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str | None = ""
    tid: int | str | None = 0
    id: int | float | str | None = None
    ts: str | float = 0.0  # a number in captures from 2023, text since
    dur: float = 0.0
    args: _Arguments | None = None


_decode = msgspec.json.Decoder(list[_Event], strict=False).decode
_NO_ARGUMENTS = _Arguments()


@dataclass
class _Batch:
    """What is used of one piece of the file. Its `name` and `thread` columns index its own lists."""

    names: list[str]
    threads: list[int | str | None]
    spans: RawSpans
    copies: Columns
    syncs: Syncs
    launches: dict[str, tuple[list[object], Ints, Ints]]  # for each kind of flow: the ids, times and threads
    arrivals: dict[str, tuple[list[object], Ints]]


def read_trace_view(file: IO[bytes], cores: Cores = ONE_CORE) -> HostSide:
    host, threads = HostSide(), Interner()
    spans, copies, syncs = [], [], []
    launches: dict[str, dict[object, tuple[int, int]]] = {_FLOW: {}, _SUBMISSION: {}}
    arrivals: dict[str, dict[object, int]] = {_FLOW: {}, _SUBMISSION: {}}

    def add(batch: _Batch) -> None:
        name, thread = host.names.numbers(batch.names), threads.numbers(batch.threads)
        spans.append(replace(batch.spans, name=name[batch.spans.name], thread=thread[batch.spans.thread]))
        copies.append(replace(batch.copies, name=name[batch.copies.name]))
        syncs.append(replace(batch.syncs, name=name[batch.syncs.name], thread=thread[batch.syncs.thread]))
        for kind, (ids, times, on) in batch.launches.items():
            launches[kind].update(zip(ids, zip(times.tolist(), thread[on].tolist(), strict=True), strict=True))
        for kind, (ids, times) in batch.arrivals.items():
            arrivals[kind].update(zip(ids, times.tolist(), strict=True))

    stream = EventStream(file, _decode_events, _to_batch, cores=cores)
    stream.read(add)
    host.set_spans(RawSpans.joined(spans))
    host.copies, host.skipped = Columns.joined(copies), stream.skipped
    host.syncs = Syncs.joined(syncs)
    host.flows, host.submissions = (_flows(launches[kind], arrivals[kind]) for kind in (_FLOW, _SUBMISSION))
    return host


def _decode_events(piece: Text) -> list[_Event]:
    """A function of this module, since a spawned process cannot be sent a decoder."""
    return _decode(piece)


def _to_batch(events: list[_Event]) -> _Batch:
    names, threads = Interner(), Interner()
    spans = _spans([each for each in events if each.cat in _KINDS and each.ph == "X"], names, threads)
    copies = Columns(*_start_end_name([each for each in events if each.name == COPY and each.ph == "X"], names))
    waits = [each for each in events if each.cat is None and each.ph == "X" and SYNC in (each.name or "")]
    for each in waits:
        each.name = str(each.name).rpartition("@")[2]
    syncs = Syncs(*_start_end_name(waits, names), threads.numbers([each.tid for each in waits]))
    launches, arrivals = {}, {}
    for kind in (_FLOW, _SUBMISSION):
        flows = [each for each in events if each.cat == kind]
        begun, ended = [each for each in flows if each.ph == "s"], [each for each in flows if each.ph != "s"]
        launches[kind] = _ids(begun), _starts(begun), threads.numbers([each.tid for each in begun])
        arrivals[kind] = _ids(ended), _starts(ended)
    return _Batch(list(names), list(threads), spans, copies, syncs, launches, arrivals)


def _ids(flows: list[_Event]) -> list[object]:
    return [each.id for each in flows]


def _flows(launches: dict[object, tuple[int, int]], arrivals: dict[object, int]) -> Flows:
    linked = [(time, *launches[key]) for key, time in arrivals.items() if key in launches]
    return Flows(*np.array(linked, np.int64).reshape(-1, 3).T)


def _spans(events: list[_Event], names: Interner, threads: Interner) -> RawSpans:
    arguments = [each.args or _NO_ARGUMENTS for each in events]
    return RawSpans(
        *_start_end_name(events, names),
        np.array([threads[each.tid] for each in events], np.int32),
        np.array([_KINDS[str(each.cat)] for each in events], np.int8),
        np.array([each.sequence if 0 <= each.sequence < 2**63 else ABSENT for each in arguments], np.int64),
        np.array([each.forward_thread > 0 for each in arguments], np.int8),
    )


def _start_end_name(events: list[_Event], names: Interner) -> tuple[Ints, Ints, Ints]:
    start = _starts(events)
    name = np.array([names[each.name or ""] for each in events], np.int32)
    return start, start + nanoseconds([each.dur for each in events]), name


def _starts(events: Sequence[_Event]) -> Ints:
    return epoch_nanoseconds([each.ts if isinstance(each.ts, str) else f"{each.ts:.3f}" for each in events], "ts")
