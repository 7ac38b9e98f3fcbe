"""Several ranks as one trace in the Trace Event format, which Perfetto opens."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import msgspec

from proflaunch.analysis.intervals import IntervalSet
from proflaunch.analysis.job.clocks import Alignment
from proflaunch.analysis.rank.summary import RankAnalysis
from proflaunch.notices import Notice
from proflaunch.reports.tracks import Slice, Track, rank_tracks
from proflaunch.traces.timeline import Timeline

_OPENING = b'{"proflaunch":'
_NS_PER_US = 1000
_IDS_PER_RANK = 1000  # a viewer takes one thread id in two processes for one thread that moved


class RankTrace(NamedTuple):
    """One trace of one rank."""

    timeline: Timeline
    analysis: RankAnalysis
    steps: IntervalSet | None = None  # the stretches to show, if not all


class _Event(msgspec.Struct, omit_defaults=True):
    ph: str
    name: str
    pid: int
    tid: int
    cat: str | None = None
    ts: float | None = None
    dur: float | None = None
    args: dict[str, object] | None = None


def write_timeline(
    file: IO[bytes], cycles: dict[int, list[RankTrace]], alignments: dict[int, Alignment], warnings: list[Notice]
) -> None:
    # A double holds the microseconds since 1970 only to a quarter of one, so time starts with the first event.
    origin = min(
        _first_time(cycle) + cycle.timeline.epoch_ns + alignments[rank].shift_ns
        for rank in cycles
        for cycle in cycles[rank]
    )
    about = {
        "origin_ns": str(origin),
        "clocks": {str(rank): each._asdict() for rank, each in alignments.items()},
        "warnings": warnings,
    }
    file.write(_OPENING + msgspec.json.encode(about) + b',\n"traceEvents":[')
    separator = b""
    for index, (rank, alignment) in enumerate(alignments.items(), 1):
        own_clock = "" if alignment.anchor == min(alignments) else f" (clock not aligned with rank {min(alignments)})"
        tracks = _joined_tracks(cycles[rank], alignment.shift_ns - origin)
        for events in _rank_events(index * _IDS_PER_RANK, f"rank {rank}{own_clock}", tracks):
            file.write(separator + msgspec.json.encode(events)[1:-1])
            separator = b",\n"
    file.write(b"]}\n")


def opens_as_timeline(file: IO[bytes]) -> bool:
    return file.read(len(_OPENING)) == _OPENING


def _first_time(cycle: RankTrace) -> int:
    if cycle.steps is not None:
        return int(cycle.steps.start[0])
    first = cycle.analysis.windows[0].start
    return int(min(cycle.timeline.host.start.min(initial=first), cycle.timeline.device.start.min(initial=first)))


def _joined_tracks(cycles: list[RankTrace], shift_ns: int) -> list[Track]:
    joined: dict[str, Track] = {}
    for cycle in cycles:
        shift = cycle.timeline.epoch_ns + shift_ns
        for track in rank_tracks(cycle.timeline, cycle.analysis):
            shown = track.slices if cycle.steps is None else _cut(track.slices, cycle.steps)
            slices = joined.setdefault(track.name, track._replace(slices=[])).slices
            slices += [Slice(start + shift, end + shift, name, args) for start, end, name, args in shown]
    return list(joined.values())


def _cut(slices: list[Slice], steps: IntervalSet) -> list[Slice]:
    return [
        each._replace(start=max(each.start, start), end=min(each.end, end))
        for start, end in zip(steps.start.tolist(), steps.end.tolist(), strict=True)
        for each in slices
        if each.start < end and each.end > start
    ]


def _rank_events(process: int, title: str, tracks: list[Track]) -> Iterator[list[_Event]]:
    yield _heading("process", title, process, process)
    thread = process
    for track in tracks:
        for lane in _lanes(track):
            thread += 1
            yield _heading("thread", track.name, process, thread) + [
                _Event("X", name, process, thread, track.category, start / _NS_PER_US, (end - start) / _NS_PER_US, args)
                for start, end, name, args in lane
            ]


def _heading(level: str, name: str, process: int, thread: int) -> list[_Event]:
    return [
        _Event("M", f"{level}_name", process, thread, args={"name": name}),
        _Event("M", f"{level}_sort_index", process, thread, args={"sort_index": thread}),
    ]


def _lanes(track: Track) -> list[list[Slice]]:
    """Perfetto drops a slice that only partly overlaps another on its track, so such a one gets a further track."""
    lanes: list[tuple[list[Slice], list[int]]] = []  # each with the ends of its open slices
    for each in sorted(track.slices, key=lambda each: (each.start, -each.end)):
        for slices, ends in lanes:
            while ends and ends[-1] <= each.start:
                ends.pop()
            if not ends or (track.nests and each.end <= ends[-1]):
                slices.append(each)
                ends.append(each.end)
                break
        else:
            lanes.append(([each], [each.end]))
    return [slices for slices, _ in lanes]
