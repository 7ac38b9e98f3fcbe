"""Reads a torch.profiler (Kineto) trace, in any of its past formats, into a Timeline."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from proflaunch.errors import TraceError
from proflaunch.limits import LARGEST_NUMBER
from proflaunch.notices import Notice
from proflaunch.traces.autograd_marks import mark_autograd, mark_backward_by_name
from proflaunch.traces.collective_names import C10D_OPERATOR, COMMUNICATION_KERNEL, kind_of
from proflaunch.traces.event_stream import CHUNK_BYTES, EventStream
from proflaunch.traces.kineto.categories import (
    COPY_KERNEL,
    DEVICE_CATEGORIES,
    HOST_CATEGORIES,
    IGNORED_CATEGORIES,
    LAUNCH_CATEGORIES,
    READ_CATEGORIES,
)
from proflaunch.traces.kineto.devices import MEMORY_CATEGORY, Launches, MemoryEvents, RawDeviceRecords, link_launches
from proflaunch.traces.kineto.events import Event, decode_events, largest_input, type_width
from proflaunch.traces.kineto.flops import COUNTED_OPERATORS, count_flops
from proflaunch.traces.kineto.metadata import add_group, read_metadata
from proflaunch.traces.kineto.table import EventTable
from proflaunch.traces.step_marks import find_step_marks
from proflaunch.traces.timeline import (
    Collective,
    ColumnsT,
    DeviceKind,
    HostSpans,
    Interner,
    SpanKind,
    Timeline,
    matching_names,
)

_LONGEST_TRACE_FROM_ZERO_NS = 3600 * 10**9  # a start of 0 means no timestamp, unless a trimmed trace counts from 0
_DESCRIBES_COLLECTIVE = re.compile(
    rf"^({C10D_OPERATOR.pattern}|record_param_comms|gloo:|nccl:|symm_mem::)|{COMMUNICATION_KERNEL.pattern}"
)


def read_kineto(file: IO[bytes], chunk_bytes: int = CHUNK_BYTES, detailed: bool = False) -> Timeline:
    """Reads a trace. `detailed` adds what the structure analysis needs: shapes, sequence numbers and memory."""
    stream = EventStream(file, partial(decode_events, detailed=detailed), chunk_bytes)
    builder = _Builder(detailed)
    try:
        for events in stream:
            builder.add(events)
    except OverflowError as error:
        raise TraceError("it has an id larger than any that the profiler writes") from error
    timeline = builder.timeline
    repaired = stream.repaired if read_metadata(stream.envelope, timeline) else stream.repaired + 1
    for code, count, what in (
        ("trace_repaired", repaired, "entries were not valid JSON, and were repaired"),
        ("events_skipped", stream.skipped, "events were too damaged to repair, and are left out"),
    ):
        if count:
            timeline.warnings.append(Notice.of(code, f"{count} {what}."))
    return builder.finish()


class _Message(NamedTuple):
    """A collective as one event describes it."""

    kind: str | None = None
    group: str | None = None
    elements: int = 0
    width: int | None = None


class _Builder:
    def __init__(self, detailed: bool) -> None:
        self.timeline = Timeline(detailed=detailed)
        self._shapes = Interner({b"null": 0})
        self._memory = MemoryEvents()
        self._names, self._threads, self._devices = Interner(), Interner(), Interner()
        self._collective_names: set[int] = set()
        self._counted_names: set[int] = set()
        self._counted = Interner({(): 0})  # the name and inputs of each product
        self._messages = Interner({_Message(): 0})
        self._tables: dict[str, EventTable] = defaultdict(lambda: EventTable(self._names, self._threads))
        self._untimed = self._latest = 0
        self._unread_us: dict[tuple[str, str], float] = defaultdict(float)  # by category and process

    def add(self, events: list[Event]) -> None:
        by_category = defaultdict(list)
        for event in events:
            by_category[event.cat].append(event)
        for category, members in by_category.items():
            if category in READ_CATEGORIES:
                self._add_category(category, members)
            elif category == MEMORY_CATEGORY and self.timeline.detailed:
                self._memory.add(members)
            elif category not in IGNORED_CATEGORIES:
                for event in members:
                    if event.dur > 0:
                        self._unread_us[category, str(event.pid)] += event.dur

    def finish(self) -> Timeline:
        timeline = self.timeline
        timeline.collectives = self._collectives()
        timeline.products += [count_flops(*key) for key in list(self._counted)[1:]]
        timeline.host = self._host_spans()
        mark_backward_by_name(timeline.host, timeline.names)
        for (category, process), us in self._unread_us.items():
            if process != timeline.process:  # Kineto gives each device a process of its own
                timeline.unread_ms[category] = timeline.unread_ms.get(category, 0.0) + us / 1000
        launches = Launches.joined(
            [
                self._drop_untimed(Launches(*table.times(), *map(table.column, ("name", "thread", "correlation"))))
                for _, table in self._pop_tables(LAUNCH_CATEGORIES)
            ]
        )
        timeline.device = link_launches(self._device_records(), launches, timeline)
        timeline.steps = find_step_marks(timeline)
        timeline.texts += [b"".join(shapes.split()).decode(errors="replace") for shapes in list(self._shapes)[1:]]
        timeline.memory = self._memory.memory(on_device=len(timeline.device) > 0)
        if self._untimed:
            message = f"{self._untimed} events had no usable timestamp, and are left out."
            timeline.warnings.append(Notice.of("events_without_time", message))
        return timeline

    def _add_category(self, category: str, events: list[Event]) -> None:
        table = self._tables[category]
        first_row = len(table)
        names = table.add(events)
        self._register_new_names()
        kind = HOST_CATEGORIES.get(category)
        if kind is None:
            table.extend("correlation", [event.args.correlation for event in events])
        elif not self.timeline.process:
            self.timeline.process = str(events[0].pid)
        if kind is SpanKind.OPERATOR:
            table.extend("sequence", [event.args.sequence for event in events])
            table.extend("forward_thread", [event.args.forward_thread for event in events])
            if self.timeline.detailed:
                table.extend("shapes", [self._shapes[bytes(event.args.input_dims)] for event in events])
            self._add_products(table, first_row, names, events)
        elif category in DEVICE_CATEGORIES:
            table.extend("device", [self._devices[event.pid] for event in events])
        if kind is not SpanKind.FRAME and not self._collective_names.isdisjoint(names):
            wanted = self._collective_names
            for row in [row for row, name in enumerate(names) if name in wanted]:
                table.collectives[first_row + row] = self._messages[self._message(events[row])]

    def _add_products(self, table: EventTable, first_row: int, names: list[int], events: list[Event]) -> None:
        wanted = self._counted_names
        for row in [row for row, name in enumerate(names) if name in wanted]:
            event = events[row]
            if len(event.args.input_dims) > len(b"null"):
                inputs = event.args.input_dims, event.args.input_types, event.args.input_values
                table.products[first_row + row] = self._counted[(event.name, *map(bytes, inputs))]

    def _register_new_names(self) -> None:
        known = self.timeline.names
        # Iterate from the end, to avoid walking through all the known names on each call.
        for name in reversed(list(islice(reversed(self._names), len(self._names) - len(known)))):
            if _DESCRIBES_COLLECTIVE.search(name):
                self._collective_names.add(len(known))
            if name in COUNTED_OPERATORS:
                self._counted_names.add(len(known))
            known.append(name)

    def _pop_tables(self, categories: Iterable[str]) -> Iterator[tuple[str, EventTable]]:
        return ((category, self._tables.pop(category)) for category in categories if category in self._tables)

    def _host_spans(self) -> HostSpans:
        pieces = []
        for category, table in self._pop_tables(HOST_CATEGORIES):
            kind = np.full(len(table), HOST_CATEGORIES[category], np.int8)
            name, thread, autograd = table.column("name"), table.column("thread"), np.zeros(len(table), np.int8)
            spans = HostSpans(*table.times(), name, thread, kind, autograd, table.filled(table.collectives))
            if HOST_CATEGORIES[category] is SpanKind.OPERATOR:
                mark_autograd(spans, table.column("sequence"), table.column("forward_thread"))
                if table.products:
                    spans.product = table.filled(table.products)
                if self.timeline.detailed:
                    spans.sequence, spans.shapes = table.column("sequence"), table.column("shapes")
            pieces.append(self._drop_untimed(spans))
        return HostSpans.joined(pieces)

    def _device_records(self) -> RawDeviceRecords:
        is_communication = matching_names(self.timeline.names, COMMUNICATION_KERNEL)
        is_copy = matching_names(self.timeline.names, COPY_KERNEL)
        pieces = []
        for category, table in self._pop_tables(DEVICE_CATEGORIES):
            name, device, stream, correlation = map(table.column, ("name", "device", "thread", "correlation"))
            kind = np.full(len(table), DEVICE_CATEGORIES[category], np.int8)
            kind[is_copy[name]] = DeviceKind.MEMORY
            kind[is_communication[name] & (kind == DeviceKind.COMPUTE)] = DeviceKind.COMMUNICATION
            records = RawDeviceRecords(
                *table.times(), name, kind, device, stream, correlation, table.filled(table.collectives)
            )
            pieces.append(self._drop_untimed(records))
        return RawDeviceRecords.joined(pieces)

    def _drop_untimed(self, columns: ColumnsT) -> ColumnsT:
        self._latest = max(self._latest, int(columns.start.max(initial=0)))
        untimed = (columns.start if self._latest > _LONGEST_TRACE_FROM_ZERO_NS else columns.end) == 0
        self._untimed += int(untimed.sum())
        unusable = untimed | (columns.end < columns.start)
        return columns.rows(~unusable) if unusable.any() else columns

    def _message(self, event: Event) -> _Message:
        args = event.args
        group = (
            None if args.group in (None, "") else add_group(self.timeline, str(args.group), args.group_description).name
        )
        if args.collective:
            elements = max(args.elements_in, args.elements_out)
            return _Message(kind_of(args.collective), group, elements, type_width(args.dtype))
        # A kernel's name is not used here, only as a last resort later: NCCL runs several collectives as SendRecv.
        return _Message(None if event.cat in DEVICE_CATEGORIES else kind_of(event.name), group, *largest_input(args))

    def _collectives(self) -> list[Collective]:
        # A tensor list has no recorded type, so take it from the back end's span of the same kind and size.
        widths: dict[tuple[str | None, int], set[int]] = {}
        for message in self._messages:
            if message.width:
                widths.setdefault((message.kind, message.elements), set()).add(message.width)
        collectives = []
        for kind, group, elements, width in self._messages:
            candidates = {width} if width else widths.get((kind, elements), set())
            nbytes = elements * min(candidates) if 0 < elements < LARGEST_NUMBER and len(candidates) == 1 else None
            collectives.append(Collective(kind, group, nbytes))
        return collectives
