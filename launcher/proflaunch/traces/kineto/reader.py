"""Reads a torch.profiler (Kineto) trace, in any of its past formats, into a Timeline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

import numpy as np

from proflaunch.errors import TraceError, counted
from proflaunch.limits import LARGEST_NUMBER
from proflaunch.notices import Notice
from proflaunch.traces.autograd_marks import mark_autograd, mark_backward_by_name
from proflaunch.traces.collective_names import COMMUNICATION_KERNEL
from proflaunch.traces.event_stream import CHUNK_BYTES, EventStream
from proflaunch.traces.kineto.batch import Batch, Message, to_batch
from proflaunch.traces.kineto.categories import COPY_KERNEL, DEVICE_CATEGORIES, HOST_CATEGORIES, LAUNCH_CATEGORIES
from proflaunch.traces.kineto.devices import Launches, RawDeviceRecords, link_launches, memory_use
from proflaunch.traces.kineto.events import decode_events
from proflaunch.traces.kineto.flops import count_flops
from proflaunch.traces.kineto.metadata import add_group, read_metadata
from proflaunch.traces.kineto.table import EventTable
from proflaunch.traces.step_marks import find_step_marks
from proflaunch.traces.timeline import (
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
from proflaunch.traces.times import ABSENT
from proflaunch.traces.workers import ONE_CORE, Cores

_LONGEST_TRACE_FROM_ZERO_NS = 3600 * 10**9  # a start of 0 means no timestamp, unless a trimmed trace counts from 0


def read_kineto(
    file: IO[bytes], chunk_bytes: int = CHUNK_BYTES, detailed: bool = False, cores: Cores = ONE_CORE
) -> Timeline:
    """Reads a trace. `detailed` adds what the structure analysis needs: shapes, sequence numbers and memory."""
    stream = EventStream(
        file, partial(decode_events, detailed=detailed), partial(to_batch, detailed=detailed), chunk_bytes, cores
    )
    builder = _Builder(detailed)
    try:
        stream.read(builder.add)
    except OverflowError as error:
        raise TraceError("it has an id larger than any that the profiler writes") from error
    timeline = builder.timeline
    repaired = stream.repaired if read_metadata(stream.envelope, timeline) else stream.repaired + 1
    if repaired:
        message = f"{counted(repaired, 'entry was', 'entries were')} not valid JSON, and had to be repaired."
        timeline.warnings.append(Notice.of("trace_repaired", message))
    if stream.skipped:
        message = f"{counted(stream.skipped, 'event was', 'events were')} too damaged to repair, and left out."
        timeline.warnings.append(Notice.of("events_skipped", message))
    return builder.finish()


class _Builder:
    """Joins the batches, and gives their names, threads and other values numbers that hold for the whole trace."""

    def __init__(self, detailed: bool) -> None:
        self.timeline = Timeline(detailed=detailed)
        self._values = defaultdict(
            Interner, shapes=Interner({b"null": 0}), product=Interner({(): 0}), collective=Interner({Message(): 0})
        )
        self._tables: dict[str, EventTable] = defaultdict(EventTable)
        self._memory: list[Ints] = [np.empty(0, np.int64)]
        self._untimed = self._latest = 0
        self._unread_us: dict[tuple[str, str], float] = defaultdict(float)

    def add(self, batch: Batch) -> None:
        numbers = {column: self._values[column].numbers(values) for column, values in batch.values.items()}
        for category, table in batch.tables.items():
            self._tables[category].extend(table, numbers)
        for name, description in batch.groups:
            add_group(self.timeline, name, description)
        for key, us in batch.unread_us.items():
            self._unread_us[key] += us
        self._memory += batch.memory
        self.timeline.process = self.timeline.process or batch.process

    def finish(self) -> Timeline:
        timeline = self.timeline
        timeline.names = list(self._values["name"])
        timeline.collectives = self._collectives()
        timeline.products += [count_flops(*key) for key in list(self._values["product"])[1:]]
        timeline.host = self._host_spans()
        mark_backward_by_name(timeline.host, timeline.names)
        for (category, process), us in self._unread_us.items():
            if process != timeline.process:  # Kineto gives each device a process of its own
                timeline.unread_ms[category] = timeline.unread_ms.get(category, 0.0) + us / 1000
        launches = Launches.joined(
            [
                self._drop_untimed(Launches(*map(table.take, ("start", "end", "name", "thread", "correlation"))))
                for _, table in self._pop_tables(LAUNCH_CATEGORIES)
            ]
        )
        timeline.device = link_launches(self._device_records(), launches, timeline)
        timeline.steps = find_step_marks(timeline)
        timeline.texts += [
            b"".join(shapes.split()).decode(errors="replace") for shapes in list(self._values["shapes"])[1:]
        ]
        timeline.memory = memory_use(np.concatenate(self._memory), on_device=len(timeline.device) > 0)
        if self._untimed:
            message = f"{counted(self._untimed, 'event was', 'events were')} left out, with no usable timestamp."
            timeline.warnings.append(Notice.of("events_without_time", message))
        return timeline

    def _pop_tables(self, categories: Iterable[str]) -> Iterator[tuple[str, EventTable]]:
        return ((category, self._tables.pop(category)) for category in categories if category in self._tables)

    def _host_spans(self) -> HostSpans:
        pieces = []
        for category, table in self._pop_tables(HOST_CATEGORIES):
            spans = HostSpans(table.take("start"), table.take("end"), collective=table.filled("collective"))
            spans.name, spans.thread = table.take_indices("name"), table.take_indices("thread")
            spans.kind = np.full(len(spans), HOST_CATEGORIES[category], np.int8)
            spans.autograd = np.zeros(len(spans), np.int8)
            if HOST_CATEGORIES[category] is SpanKind.OPERATOR:
                numbered, sequence = table.take_sparse("sequence")
                mark_autograd(spans, numbered, sequence, table.take_sparse("is_node")[1])
                if table.has("product"):
                    spans.product = table.filled("product")
                if self.timeline.detailed:
                    spans.sequence, spans.shapes = np.full(len(spans), ABSENT), table.take("shapes")
                    spans.sequence[numbered] = sequence
            pieces.append(self._drop_untimed(spans))
        return HostSpans.joined(pieces)

    def _device_records(self) -> RawDeviceRecords:
        is_communication = matching_names(self.timeline.names, COMMUNICATION_KERNEL)
        is_copy = matching_names(self.timeline.names, COPY_KERNEL)
        pieces = []
        for category, table in self._pop_tables(DEVICE_CATEGORIES):
            start, end, name = map(table.take, ("start", "end", "name"))
            kind = np.full(len(name), DEVICE_CATEGORIES[category], np.int8)
            kind[is_copy[name]] = DeviceKind.MEMORY
            kind[is_communication[name] & (kind == DeviceKind.COMPUTE)] = DeviceKind.COMMUNICATION
            device, stream, correlation = map(table.take, ("device", "thread", "correlation"))
            records = RawDeviceRecords(start, end, name, kind, device, stream, correlation, table.filled("collective"))
            pieces.append(self._drop_untimed(records))
        return RawDeviceRecords.joined(pieces)

    def _drop_untimed(self, columns: ColumnsT) -> ColumnsT:
        self._latest = max(self._latest, int(columns.start.max(initial=0)))
        untimed = (columns.start if self._latest > _LONGEST_TRACE_FROM_ZERO_NS else columns.end) == 0
        self._untimed += int(untimed.sum())
        unusable = untimed | (columns.end < columns.start)
        if unusable.any():
            columns.keep(~unusable)
        return columns

    def _collectives(self) -> list[Collective]:
        # A tensor list has no recorded type, so take it from the back end's span of the same kind and size.
        widths: dict[tuple[str | None, int], set[int]] = {}
        for message in self._values["collective"]:
            if message.width:
                widths.setdefault((message.kind, message.elements), set()).add(message.width)
        collectives = []
        for kind, group, elements, width in self._values["collective"]:
            candidates = {width} if width else widths.get((kind, elements), set())
            nbytes = elements * min(candidates) if 0 < elements < LARGEST_NUMBER and len(candidates) == 1 else None
            collectives.append(Collective(kind, group, nbytes))
        return collectives
