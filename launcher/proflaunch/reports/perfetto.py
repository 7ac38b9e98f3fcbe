"""Writes several ranks as one trace in the Trace Event format, which Perfetto opens."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import msgspec

from proflaunch.analysis.intervals import IntervalSet
from proflaunch.analysis.job.clocks import Alignment
from proflaunch.analysis.rank.summary import RankAnalysis
from proflaunch.notices import Notice
from proflaunch.reports.tracks import Slice, Track, rank_tracks
from proflaunch.traces.timeline import Timeline

_FILE_PREFIX = b'{"proflaunch":'
_CLOCK_KEYS = ("anchor", "shift_ns", "collectives", "doubt_ns")  # the released names of Alignment's fields, in order
_NS_PER_US = 1000
_IDS_PER_RANK = 1000  # keeps thread ids unique: viewers treat one id in two processes as a thread that moved


class RankTrace(NamedTuple):
    """One trace of one rank."""

    timeline: Timeline
    analysis: RankAnalysis
    steps: IntervalSet | None = None  # the intervals to show; None shows all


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
    file: IO[bytes], traces: dict[int, list[RankTrace]], alignments: dict[int, Alignment], warnings: list[Notice]
) -> None:
    # Times start at the first event, because a double holds the microseconds since 1970 only to 0.25 us.
    origin = min(_start_ns(trace) + alignments[rank].shift_ns for rank in traces for trace in traces[rank])
    clocks = {str(rank): dict(zip(_CLOCK_KEYS, each, strict=True)) for rank, each in alignments.items()}
    metadata = {"origin_ns": str(origin), "clocks": clocks, "warnings": warnings}
    file.write(_FILE_PREFIX + msgspec.json.encode(metadata) + b',\n"traceEvents":[')
    separator = b""
    for index, (rank, alignment) in enumerate(alignments.items(), 1):
        clock_note = "" if alignment.anchor == min(alignments) else f" (clock not aligned with rank {min(alignments)})"
        tracks = _joined_tracks(traces[rank], alignment.shift_ns - origin)
        for events in _rank_events(index * _IDS_PER_RANK, f"rank {rank}{clock_note}", tracks):
            file.write(separator + msgspec.json.encode(events)[1:-1])
            separator = b",\n"
    file.write(b"]}\n")


def opens_as_timeline(file: IO[bytes]) -> bool:
    return file.read(len(_FILE_PREFIX)) == _FILE_PREFIX


def _start_ns(trace: RankTrace) -> int:
    timeline, step_start = trace.timeline, trace.analysis.step_spans[0].start
    if trace.steps is not None:
        return timeline.epoch_ns + int(trace.steps.start[0])
    return timeline.epoch_ns + int(min(each.start.min(initial=step_start) for each in (timeline.host, timeline.device)))


def _joined_tracks(traces: list[RankTrace], shift_ns: int) -> list[Track]:
    joined: dict[str, Track] = {}
    for trace in traces:
        shift = trace.timeline.epoch_ns + shift_ns
        for track in rank_tracks(trace.timeline, trace.analysis):
            shown = track.slices if trace.steps is None else _clipped(track.slices, trace.steps)
            slices = joined.setdefault(track.name, track._replace(slices=[])).slices
            slices += [Slice(start + shift, end + shift, name, args) for start, end, name, args in shown]
    return list(joined.values())


def _clipped(slices: list[Slice], steps: IntervalSet) -> list[Slice]:
    return [
        each._replace(start=max(each.start, start), end=min(each.end, end))
        for start, end in zip(steps.start.tolist(), steps.end.tolist(), strict=True)
        for each in slices
        if each.start < end and each.end > start
    ]


def _rank_events(process: int, title: str, tracks: list[Track]) -> Iterator[list[_Event]]:
    yield _name_events("process", title, process, process)
    thread = process
    for track in tracks:
        for lane in _lanes(track):
            thread += 1
            yield _name_events("thread", track.name, process, thread) + [
                _Event("X", name, process, thread, track.category, start / _NS_PER_US, (end - start) / _NS_PER_US, args)
                for start, end, name, args in lane
            ]


def _name_events(level: str, name: str, process: int, thread: int) -> list[_Event]:
    return [
        _Event("M", f"{level}_name", process, thread, args={"name": name}),
        _Event("M", f"{level}_sort_index", process, thread, args={"sort_index": thread}),
    ]


def _lanes(track: Track) -> list[list[Slice]]:
    """Splits a track into lanes, because Perfetto drops a slice that partly overlaps another on the same track."""
    lanes: list[tuple[list[Slice], list[int]]] = []  # each lane's slices, and the end times of its open slices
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
