"""Turns one rank's trace into timeline tracks: steps, work by pass, waits by axis, then the trace's own events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, overlaps, union
from proflaunch.analysis.parts import COMPUTE, PAUSES
from proflaunch.analysis.rank.step_parts import Priority, cover_of
from proflaunch.analysis.rank.summary import RankAnalysis
from proflaunch.reports.names import PART_NAMES
from proflaunch.traces.timeline import Columns, DeviceKind, Timeline

_WORK_NAMES = {part: PART_NAMES[part] for part in COMPUTE} | {cause: cause.replace("_", " ") for cause in PAUSES}
_DEVICE_TRACKS = {
    DeviceKind.COMPUTE: "device: kernels",
    DeviceKind.COMMUNICATION: "device: collectives",
    DeviceKind.MEMORY: "device: copies",
}


class Slice(NamedTuple):
    start: int
    end: int
    name: str
    args: dict[str, object] | None = None


class Track(NamedTuple):
    name: str
    category: str
    slices: list[Slice]
    nests: bool = False  # whether a slice inside another is its child, and not merely concurrent with it


def rank_tracks(timeline: Timeline, analysis: RankAnalysis) -> Iterator[Track]:
    on_device = analysis.summary.clock == "device"
    compute = union([level[part] for level in analysis.priorities for part in COMPUTE if part in level])
    yield Track("steps", "step", [Slice(each.start, each.end, each.label) for each in analysis.step_spans])
    yield Track("work", "work", list(_work(analysis.priorities)))
    yield from _waits(analysis, compute if on_device else cover_of([]))
    for kind, name in _DEVICE_TRACKS.items():
        yield Track(name, "device", _slices(timeline.device.rows(timeline.device.kind == kind), timeline.names))
    threads = timeline.host.thread
    for number, thread in enumerate(np.unique(threads).tolist()):
        spans = timeline.host.rows(threads == thread)
        yield Track(f"host: thread {number}", "host", _slices(spans, timeline.names), nests=True)


def _work(priorities: list[Priority]) -> Iterator[Slice]:
    """Yields the slices of compute and of the host's pauses, without the time that a higher priority covers."""
    covered = union([])
    for level in priorities:
        for label in (label for label in _WORK_NAMES if label in level):
            spans = zip(*(each.tolist() for each in level[label].without(covered)), strict=True)
            yield from (Slice(start, end, _WORK_NAMES[label]) for start, end in spans if end > start)
        covered = union([covered, *level.values()])


def _waits(analysis: RankAnalysis, compute: IntervalSet) -> Iterator[Track]:
    """Yields a track for each axis. A collective is drawn as overlapped during `compute`, else as a wait."""
    calls = [(call, attribution) for call, attribution in analysis.attributed for _ in call.spans]  # one for each span
    start, end = np.array([span for call, _ in analysis.attributed for span in call.spans], np.int64).reshape(-1, 2).T
    no_compute = cover_of([(int(start.min(initial=0)), int(end.max(initial=0)))]).without(compute)
    by_column = defaultdict(list)
    for state, intervals in {"wait": no_compute, "overlapped": compute}.items():
        for first, last, index, _ in zip(*(each.tolist() for each in overlaps(start, end, *intervals)), strict=True):
            call, source = calls[index]
            args = {"source": source.label, "axis from": source.evidence, "group": call.group, "bytes": call.nbytes}
            known: dict[str, object] = {key: value for key, value in args.items() if value}
            name = PART_NAMES[source.column].replace("wait", state)
            by_column[source.column].append(Slice(first, last, name, known))
    for column, name in PART_NAMES.items():
        yield Track(name, column, by_column[column])


def _slices(rows: Columns, names: list[str]) -> list[Slice]:
    return list(map(Slice, rows.start.tolist(), rows.end.tolist(), map(names.__getitem__, rows.name.tolist())))
