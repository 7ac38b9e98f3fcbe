"""The device's side of a Kineto trace: kernels and copies linked to their launches, and the allocator's events."""

import re
from dataclasses import dataclass

import numpy as np

from proflaunch.errors import counted
from proflaunch.notices import Notice
from proflaunch.traces.arrays import order_by
from proflaunch.traces.timeline import (
    BEFORE_THE_TRACE,
    KERNEL_LAUNCH,
    NO_THREAD,
    Columns,
    DeviceKind,
    DeviceRecords,
    Ints,
    Memory,
    Syncs,
    Timeline,
    column,
    matching_names,
)

_GRAPH_LAUNCH = re.compile("GraphLaunch")
_SYNC = re.compile(r"^(cuda|hip)((Stream|Device|Event)Synchronize|Memcpy$|MemcpyWithStream)")
_BLOCKING_COPY = re.compile("DtoH.*Pageable")  # its call waits, even if it is named Async
_ROCM_CALL = re.compile("^hip")
# A kernel may overlap the next on its stream, but one that outlasts this many has a wrong duration (seen on ROCm).
_OUTLASTED_KERNELS = 3
_MIB = 2**20
_CPU_DEVICE_TYPE = 0  # c10::DeviceType::CPU


@dataclass
class Launches(Columns):
    thread: Ints = column()
    correlation: Ints = column()


@dataclass
class RawDeviceRecords(Columns):
    kind: Ints = column()
    device: Ints = column()
    stream: Ints = column()
    correlation: Ints = column()
    collective: Ints = column()


def memory_use(events: Ints, on_device: bool) -> Memory | None:
    """Builds the device's or the host's memory use from the allocator's events, as a Batch has them."""
    times, device_type, change, allocated, reserved = events.reshape(-1, 5).T
    rows = np.flatnonzero((device_type != _CPU_DEVICE_TYPE) == on_device)
    if not len(rows):
        return None
    rows = rows[np.argsort(times[rows], kind="stable")]
    first_level = int(allocated[rows[0]] - change[rows[0]])
    return Memory(times[rows], allocated[rows] / _MIB, first_level / _MIB, int(reserved[rows].max()) / _MIB or None)


def link_launches(records: RawDeviceRecords, launches: Launches, timeline: Timeline) -> DeviceRecords:
    """Links each device record to its launch by correlation id, and warns of missing or overlong kernels.

    Sorts `launches` in place.
    """
    if (records.kind == DeviceKind.MEMORY).all():
        records = records.rows(np.zeros(len(records), np.bool_))  # only copies, so treat it as a CPU job
    order = order_by(launches.correlation, launches.start)
    launches.keep(order[np.count_nonzero(launches.correlation < 0) :])
    del order
    launch_time = records.start.copy()
    launch_thread = np.full(len(records), NO_THREAD, np.int32)
    in_graph = np.zeros(len(records), np.int8)
    if len(launches) and len(records):
        row = np.searchsorted(launches.correlation, records.correlation).clip(max=len(launches) - 1)
        found = launches.correlation[row] == records.correlation
        launch_time[found] = launches.start[row[found]]
        launch_thread[found] = launches.thread[row[found]]
        in_graph[found] = matching_names(timeline.names, _GRAPH_LAUNCH)[launches.name[row[found]]]
        # Work left over from the warm-up has an id below that of every recorded call.
        launch_time[(records.correlation >= 0) & (records.correlation < launches.correlation[0])] = BEFORE_THE_TRACE
        _warn_of_missing_kernels(launches, row[found], timeline)
        is_sync = matching_names(timeline.names, _SYNC)[launches.name]
        is_sync[row[found & matching_names(timeline.names, _BLOCKING_COPY)[records.name]]] = True
        syncs = launches.rows(is_sync)
        timeline.syncs = Syncs(syncs.start, syncs.end, syncs.name, syncs.thread)
        if matching_names(timeline.names, _ROCM_CALL)[launches.name].any():
            _cut_overlong_kernels(records, in_graph, timeline)
            _cut_overlong_copies(records, in_graph, timeline)
    _warn_of_several_devices(records, timeline)
    return DeviceRecords(
        records.start,
        records.end,
        records.name,
        records.kind,
        launch_time,
        launch_thread,
        in_graph,
        records.collective,
    )


def _warn_of_missing_kernels(launches: Launches, linked: Ints, timeline: Timeline) -> None:
    """`linked` has the first row of each correlation id that has a record."""
    unlinked = matching_names(timeline.names, KERNEL_LAUNCH)[launches.name]
    unlinked[linked] = False
    ids = launches.correlation[unlinked]
    if missing := np.count_nonzero(~np.isin(np.searchsorted(launches.correlation, ids), linked)):
        message = f"{missing} launched kernels or graphs are not in the trace, so their time counts as idle."
        timeline.warnings.append(Notice.of("kernels_missing", message))


def _cut_overlong_kernels(records: RawDeviceRecords, in_graph: Ints, timeline: Timeline) -> None:
    rows = np.flatnonzero((records.kind != DeviceKind.MEMORY) & (in_graph == 0))
    rows = rows[np.lexsort((records.start[rows], records.stream[rows], records.device[rows]))]
    first, later = rows[:-_OUTLASTED_KERNELS], rows[_OUTLASTED_KERNELS:]
    same_stream = (records.stream[first] == records.stream[later]) & (records.device[first] == records.device[later])
    overlong = np.flatnonzero(same_stream & (records.end[first] > records.end[later]))
    if len(overlong):
        records.end[rows[overlong]] = records.start[rows[overlong + 1]]
        cut = counted(
            len(overlong),
            "kernel outlasted later ones on its stream, and was",
            "kernels outlasted later ones on their stream, and were",
        )
        message = f"{cut} cut where the next starts."
        timeline.warnings.append(Notice.of("kernels_cut", message))


def _cut_overlong_copies(records: RawDeviceRecords, in_graph: Ints, timeline: Timeline) -> None:
    """Shortens copies that outlast later kernels. Later copies prove nothing: engines may share a stream's number."""
    rows = np.flatnonzero(in_graph == 0)
    is_kernel = records.kind[rows] != DeviceKind.MEMORY
    order = np.lexsort((is_kernel, records.start[rows], records.stream[rows], records.device[rows]))
    rows, is_kernel = rows[order], is_kernel[order]
    kernels, following = rows[is_kernel], np.cumsum(is_kernel)[~is_kernel]
    has_enough = following + _OUTLASTED_KERNELS <= len(kernels)
    copies, following = rows[~is_kernel][has_enough], following[has_enough]
    later = kernels[following + _OUTLASTED_KERNELS - 1]
    same_stream = (records.stream[copies] == records.stream[later]) & (records.device[copies] == records.device[later])
    overlong = same_stream & (records.end[copies] > records.end[later])
    if count := int(overlong.sum()):
        records.end[copies[overlong]] = records.start[kernels[following[overlong]]]
        cut = counted(
            count,
            "copy outlasted later kernels on its stream, and was",
            "copies outlasted later kernels on their stream, and were",
        )
        message = f"{cut} cut where the next starts."
        timeline.warnings.append(Notice.of("kernels_cut", message))


def _warn_of_several_devices(records: RawDeviceRecords, timeline: Timeline) -> None:
    devices = np.count_nonzero(np.bincount(records.device[records.kind == DeviceKind.COMPUTE]))
    if devices > 1:
        message = f"one process used {devices} devices; an instant counts as compute if any of them computes."
        timeline.warnings.append(Notice.of("several_devices", message))
