"""One rank's trace as the tracks of a timeline: steps, work by pass, waits by axis, then the trace's own events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, overlaps, union
from proflaunch.analysis.parts import COMPUTE, DATA_LOADING
from proflaunch.analysis.rank.step_parts import Priority, cover_of
from proflaunch.analysis.rank.summary import RankAnalysis
from proflaunch.reports.part_names import PART_NAMES
from proflaunch.traces.timeline import Columns, DeviceKind, Timeline

_WORK_NAMES = {part: PART_NAMES[part] for part in COMPUTE} | {DATA_LOADING: "data loading"}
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
    nests: bool = False  # a slice within another is its child, and not just at the same time


def rank_tracks(timeline: Timeline, analysis: RankAnalysis) -> Iterator[Track]:
    on_device = analysis.summary.clock == "device"
    compute = union([layer[part] for layer in analysis.layers for part in COMPUTE if part in layer])
    yield Track("steps", "step", [Slice(each.start, each.end, each.label) for each in analysis.windows])
    yield Track("work", "work", list(_work(analysis.layers)))
    yield from _waits(analysis, compute if on_device else cover_of([]))
    for kind, name in _DEVICE_TRACKS.items():
        yield Track(name, "device", _slices(timeline.device.rows(timeline.device.kind == kind), timeline.names))
    threads = timeline.host.thread
    for number, thread in enumerate(np.unique(threads).tolist()):
        spans = timeline.host.rows(threads == thread)
        yield Track(f"host: thread {number}", "host", _slices(spans, timeline.names), nests=True)


def _work(layers: list[Priority]) -> Iterator[Slice]:
    """Less the instants that an earlier layer has claimed."""
    taken = union([])
    for layer in layers:
        for label in (label for label in _WORK_NAMES if label in layer):
            spans = zip(*(each.tolist() for each in layer[label].without(taken)), strict=True)
            yield from (Slice(start, end, _WORK_NAMES[label]) for start, end in spans if end > start)
        taken = union([taken, *layer.values()])


def _waits(analysis: RankAnalysis, hiding: IntervalSet) -> Iterator[Track]:
    """A collective is a wait only while no kernel computes; the rest of it is hidden."""
    owners = [pair for pair in analysis.attributed for _ in pair[0].spans]
    start, end = np.array([span for call, _ in analysis.attributed for span in call.spans], np.int64).reshape(-1, 2).T
    exposing = cover_of([(int(start.min(initial=0)), int(end.max(initial=0)))]).without(hiding)
    by_column = defaultdict(list)
    for word, cells in {"wait": exposing, "hidden": hiding}.items():
        for first, last, owner, _ in zip(*(each.tolist() for each in overlaps(start, end, *cells)), strict=True):
            call, attribution = owners[owner]
            args = {
                "source": attribution.label,
                "axis from": attribution.evidence,
                "group": call.group,
                "bytes": call.nbytes,
            }
            name = PART_NAMES[attribution.column].replace("wait", word)
            by_column[attribution.column].append(
                Slice(first, last, name, {key: value for key, value in args.items() if value})
            )
    for column, name in PART_NAMES.items():
        yield Track(name, column, by_column[column])


def _slices(rows: Columns, names: list[str]) -> list[Slice]:
    return list(map(Slice, rows.start.tolist(), rows.end.tolist(), map(names.__getitem__, rows.name.tolist())))
