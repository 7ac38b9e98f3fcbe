"""Tells which line of Python was running: from the hook's stack samples, or else from the trace's frames."""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, overlaps
from proflaunch.analysis.rank.causes.nesting import Nesting
from proflaunch.analysis.rank.host import Host
from proflaunch.runs.window_samples import Line
from proflaunch.traces.timeline import Ints, SpanKind

NO_LINE: Line = ("", "")
_FRAME = re.compile(r"(?P<file>.*\.py)\((?P<line>\d+)\): (?P<function>.*)", re.DOTALL)
_NOT_THE_USERS = re.compile(r"(^|/)(torch|torch_npu|proflaunch/hook)/|/lib/python3\.\d+/(?!(site|dist)-packages/)")
_FOLDERS = re.compile(r".*/(site|dist)-packages/|^/.*/(?=[^/]+/)")
_REACH = 2  # sampling intervals, beyond which a sample says nothing of a gap that it is not in


@lru_cache(1 << 14)
def line_of_frame(frame: str) -> str:
    """Turns the profiler's `train.py(41): save` into `train.py:41 in save`, or into nothing if it is torch's."""
    match = _FRAME.fullmatch(frame)
    if not match or _NOT_THE_USERS.search(match["file"]):
        return ""
    return f"{_FOLDERS.sub('', match['file'], 1)}:{match['line']} in {match['function']}"


def innermost_line(frames: Iterable[str]) -> Line:
    return next(filter(None, map(line_of_frame, frames)), ""), ""


class FrameLines:
    """Methods return ids that `line` names, with -1 for none."""

    def __init__(self, host: Host) -> None:
        self._host = host
        is_frame = host.spans.kind == SpanKind.FRAME
        names = host.timeline.names if host.has_frames else []
        is_users = np.array([bool(line_of_frame(name)) for name in names], np.bool_)
        self._frames = Nesting(host, is_frame & is_users[host.spans.name] if names else is_frame)

    def line(self, number: int) -> Line:
        return (line_of_frame(self._host.timeline.names[number]), "") if number >= 0 else NO_LINE

    def share(self, places: IntervalSet) -> tuple[IntervalSet, Ints]:
        """Cuts intervals into pieces with one line each."""
        pieces = self._frames.cut(places)
        return pieces, self.during(pieces)

    def during(self, places: IntervalSet) -> Ints:
        return self._host.names_at(self._frames.innermost(places.start))


class SampledLines:
    """Has the methods of FrameLines. Samples are of the training thread, whatever thread a place is on."""

    def __init__(self, host: Host) -> None:
        stored = host.timeline.samples
        assert stored
        self._host, self._lines, self._interval = host, stored.lines, round(stored.interval_s * 1e9)
        times, self._ids = np.array(sorted(stored.samples), np.int64).reshape(-1, 2).T
        self._times = times - host.timeline.epoch_ns
        # A late sample was held up by code that kept the GIL, and is taken as that code returns.
        self._edges = self._times[:-1] + np.minimum(np.diff(self._times) // 2, self._interval)

    def line(self, number: int) -> Line:
        return self._lines[number] if number >= 0 else NO_LINE

    def share(self, places: IntervalSet) -> tuple[IntervalSet, Ints]:
        """Each instant goes to the nearest sample; in an interval that has samples, to the nearest of those."""
        start = self._host.time(places.start)
        end = start + (places.end - places.start)
        cells = np.r_[np.iinfo(np.int64).min, self._edges], np.r_[self._edges, np.iinfo(np.int64).max]
        begin, until, source, sample = overlaps(start, end, *cells)
        first, after = np.searchsorted(self._times, start)[source], np.searchsorted(self._times, end)[source]
        is_held_up = self._times[sample] - begin > _REACH * self._interval
        has_own = (after > first) & ~is_held_up
        sample = np.where(has_own, sample.clip(first, after - 1), sample)
        distance = np.maximum(self._times[sample] - until, begin - self._times[sample])
        offset = (places.start - start)[source]
        ids = np.where(has_own | (distance < _REACH * self._interval), self._ids[sample], -1)
        return IntervalSet(begin + offset, until + offset), ids

    def during(self, places: IntervalSet) -> Ints:
        """Returns the line of the middle sample within each interval."""
        start = self._host.time(places.start)
        first, after = (np.searchsorted(self._times, each) for each in (start, start + places.end - places.start))
        return np.where(after > first, self._ids[((first + after) // 2).clip(max=len(self._ids) - 1)], -1)


Lines = FrameLines | SampledLines


def find_lines(host: Host) -> Lines:
    stored = host.timeline.samples
    has_lines = stored and stored.samples and any(line for line, _ in stored.lines)
    return SampledLines(host) if has_lines else FrameLines(host)
