"""Reads a torch.profiler (Kineto) trace of any year into a Timeline."""

import re
from collections.abc import Iterable
from itertools import islice
from operator import attrgetter
from typing import IO, Any, NamedTuple

import numpy as np

from proflaunch.errors import Notice, TraceError
from proflaunch.traces.autograd_marks import drop_idle_marks
from proflaunch.traces.collective_names import C10D_OPERATOR, COMMUNICATION_KERNEL, kind_of
from proflaunch.traces.event_stream import CHUNK_BYTES, EventStream
from proflaunch.traces.kineto_devices import Launches, RawDeviceRecords, link_launches
from proflaunch.traces.kineto_events import ABSENT, Event, decode_events, largest_input, nanoseconds, type_width
from proflaunch.traces.kineto_metadata import add_group, read_metadata
from proflaunch.traces.step_marks import find_step_marks
from proflaunch.traces.timeline import (
    Autograd,
    Collective,
    ColumnsT,
    DeviceKind,
    HostSpans,
    Interner,
    Ints,
    SpanKind,
    Timeline,
    matching_names,
)

# Other categories, such as gpu_user_annotation and cuda_sync, are not work.
_HOST_CATEGORIES = {
    "cpu_op": SpanKind.OPERATOR,
    "Operator": SpanKind.OPERATOR,
    "user_annotation": SpanKind.ANNOTATION,
    "python_function": SpanKind.FRAME,
}
_LAUNCH_CATEGORIES = ("cuda_runtime", "cuda_driver", "Runtime")
_DEVICE_CATEGORIES = {
    "kernel": DeviceKind.COMPUTE,
    "Kernel": DeviceKind.COMPUTE,
    "gpu_memcpy": DeviceKind.MEMORY,
    "gpu_memset": DeviceKind.MEMORY,
    "Memcpy": DeviceKind.MEMORY,
    "Memset": DeviceKind.MEMORY,
}
_DESCRIBES_COLLECTIVE = re.compile(
    rf"^({C10D_OPERATOR.pattern}|record_param_comms|gloo:|nccl:|symm_mem::)|{COMMUNICATION_KERNEL.pattern}"
)


def read_kineto(file: IO[bytes], chunk_bytes: int = CHUNK_BYTES) -> Timeline:
    stream = EventStream(file, decode_events, chunk_bytes)
    builder = _Builder()
    try:
        for events in stream:
            builder.add(events)
    except OverflowError as error:
        raise TraceError("it holds an id too large to be the profiler's") from error
    timeline = builder.timeline
    repaired = stream.repaired + (not read_metadata(stream.envelope, timeline))
    for code, count, what in (
        ("trace_repaired", repaired, "entries were not valid JSON, and were repaired"),
        ("events_skipped", stream.skipped, "events were damaged past repair, and are left out"),
        ("events_without_time", builder.timeless, "events had no usable timestamp, and are left out"),
    ):
        if count:
            timeline.warnings.append(Notice(code, f"{count} {what}.", partial=code == "events_skipped"))
    return builder.finish()


class _Message(NamedTuple):
    """A collective as one event describes it."""

    kind: str | None = None
    group: str | None = None
    elements: int = 0
    width: int | None = None


class _Builder:
    def __init__(self) -> None:
        self.timeline = Timeline()
        self.timeless = 0
        self._names = Interner()
        self._describes_collective = np.empty(0, np.bool_)
        self._threads = Interner()
        self._devices = Interner()
        self._messages = Interner({_Message(): 0})
        self._host: list[HostSpans] = []
        self._sequences: list[Ints] = [np.empty(0, np.int64)]
        self._launches: list[Launches] = []
        self._device: list[RawDeviceRecords] = []

    def add(self, events: list[Event]) -> None:
        by_category: dict[str, list[Event]] = {
            category: [] for category in (*_HOST_CATEGORIES, *_LAUNCH_CATEGORIES, *_DEVICE_CATEGORIES)
        }
        for event in events:
            if event.dur >= 0 and event.cat in by_category:
                by_category[event.cat].append(event)
        for category, members in by_category.items():
            if not members:
                continue
            if category in _HOST_CATEGORIES:
                self._add_host(members, _HOST_CATEGORIES[category])
            elif category in _DEVICE_CATEGORIES:
                self._add_device(members, _DEVICE_CATEGORIES[category])
            else:
                spans = self._spans(members)
                self._launches.append(Launches(*spans, self._thread_column(members), _correlations(members)))

    def finish(self) -> Timeline:
        timeline = self.timeline
        timeline.collectives = self._collectives()
        timeline.host = HostSpans.joined(self._host)
        self._host.clear()
        drop_idle_marks(timeline.host, np.concatenate(self._sequences))
        records = RawDeviceRecords.joined(self._device)
        is_communication = matching_names(timeline.names, COMMUNICATION_KERNEL)[records.name]
        records.kind[is_communication & (records.kind == DeviceKind.COMPUTE)] = DeviceKind.COMMUNICATION
        timeline.device = link_launches(records, Launches.joined(self._launches), timeline)
        timeline.steps = find_step_marks(timeline)
        return timeline

    def _add_host(self, events: list[Event], kind: SpanKind) -> None:
        self.timeline.process = self.timeline.process or str(events[0].pid)
        start, end, name = self._spans(events)
        autograd = np.zeros(len(events), np.int8)
        sequence = np.full(len(events), ABSENT, np.int64)
        if kind == SpanKind.OPERATOR:
            sequence[:] = [event.args.sequence for event in events]
            numbered = np.flatnonzero(sequence >= 0)
            is_node = [events[row].args.forward_thread != 0 for row in numbered.tolist()]
            autograd[numbered] = np.where(is_node, Autograd.BACKWARD, Autograd.FORWARD)
        self._sequences.append(sequence[end != 0])
        kinds = np.full(len(events), kind, np.int8)
        spans = HostSpans(start, end, name, self._thread_column(events), kinds, autograd, self._describe(events, name))
        self._host.append(self._timed(spans))

    def _add_device(self, events: list[Event], kind: DeviceKind) -> None:
        start, end, name = self._spans(events)
        records = RawDeviceRecords(
            start,
            end,
            name,
            np.full(len(events), kind, np.int8),
            _interned(self._devices, map(attrgetter("pid"), events)),
            self._thread_column(events),
            _correlations(events),
            self._describe(events, name),
        )
        self._device.append(self._timed(records))

    def _timed(self, columns: ColumnsT) -> ColumnsT:
        timeless = columns.end == 0
        self.timeless += int(timeless.sum())
        return columns.rows(~timeless) if timeless.any() else columns

    def _spans(self, events: list[Event]) -> tuple[Ints, Ints, Ints]:
        start = nanoseconds([event.ts for event in events])
        end = start + nanoseconds([event.dur for event in events])
        name = _interned(self._names, map(attrgetter("name"), events))
        if new := len(self._names) - len(self.timeline.names):
            names = list(islice(reversed(self._names), new))[::-1]
            self.timeline.names += names
            describes = matching_names(names, _DESCRIBES_COLLECTIVE)
            self._describes_collective = np.concatenate((self._describes_collective, describes))
        return start, end, name

    def _thread_column(self, events: list[Event]) -> Ints:
        return _interned(self._threads, map(attrgetter("tid"), events))

    def _describe(self, events: list[Event], name: Ints) -> Ints:
        numbers = np.zeros(len(events), np.int32)
        for row in np.flatnonzero(self._describes_collective[name]).tolist():
            numbers[row] = self._messages[self._message(events[row])]
        return numbers

    def _message(self, event: Event) -> _Message:
        args = event.args
        group = (
            None if args.group in (None, "") else add_group(self.timeline, str(args.group), args.group_description).name
        )
        if args.collective:
            elements = max(args.elements_in, args.elements_out)
            return _Message(kind_of(args.collective), group, elements, type_width(args.dtype))
        # A kernel's own name is the last resort: NCCL runs several collectives as SendRecv.
        return _Message(None if event.cat in _DEVICE_CATEGORIES else kind_of(event.name), group, *largest_input(args))

    def _collectives(self) -> list[Collective]:
        # A list of tensors has no recorded type, but the back end's own span of that size has.
        widths: dict[tuple[str | None, int], set[int]] = {}
        for message in self._messages:
            if message.width:
                widths.setdefault((message.kind, message.elements), set()).add(message.width)
        collectives = []
        for kind, group, elements, width in self._messages:
            candidates = {width} if width else widths.get((kind, elements), set())
            nbytes = elements * min(candidates) if elements and len(candidates) == 1 else None
            collectives.append(Collective(kind, group, nbytes))
        return collectives


def _interned(interner: Interner, values: Iterable[Any]) -> Ints:
    return np.fromiter(map(interner.__getitem__, values), np.int32)


def _correlations(events: list[Event]) -> Ints:
    return np.array([event.args.correlation for event in events], np.int64)
