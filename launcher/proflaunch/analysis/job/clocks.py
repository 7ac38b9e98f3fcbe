"""Aligns the ranks' clocks, using collectives that all members of a group finish at about the same time."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from proflaunch.analysis.rank.exchanges import shared_group
from proflaunch.analysis.rank.step_parts import calls_by_step
from proflaunch.analysis.rank.summary import RankAnalysis
from proflaunch.traces.timeline import Timeline


@dataclass
class RankClock:
    """The start and end of a rank's collectives on its own wall clock, in order, keyed by step and group."""

    calls: dict[tuple[int, str], list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    machine: str | None = None  # the host name; None if the times come from a device

    def add(self, timeline: Timeline, analysis: RankAnalysis) -> None:
        by_step = calls_by_step(analysis.step_spans, analysis.attributed)
        for window, attributed in zip(analysis.step_spans, by_step, strict=True):
            for call, _ in attributed:
                if group := shared_group(call, timeline):
                    times = call.time + timeline.epoch_ns, call.done + timeline.epoch_ns
                    self.calls[window.number, group].append(times)
        if timeline.record and analysis.summary.clock == "host":
            self.machine = timeline.record.host


class _Link(NamedTuple):
    """The measured offset between two ranks' clocks."""

    is_same_clock: bool
    collectives: int
    shift_ns: int
    residual_ns: int

    @property
    def quality(self) -> tuple[bool, int]:
        return self.is_same_clock, self.collectives


class Alignment(NamedTuple):
    anchor: int  # the rank whose clock this one is aligned to; itself if it has no link to a lower rank
    shift_ns: int = 0  # add it to the rank's wall clock
    collectives: int = 0  # how many the shift was measured on; 0 if the two ranks share a clock
    residual_ns: int = 0  # the typical gap between a collective's end times after the shift


def align(clocks: dict[int, RankClock]) -> dict[int, Alignment]:
    """Aligns every rank. Starts from the lowest, then repeatedly adds the rank with the best link to those done."""
    aligned: dict[int, Alignment] = {}
    best_links: dict[int, tuple[_Link, int]] = {}
    while remaining := sorted(set(clocks) - set(aligned)):
        rank = max(best_links, key=lambda each: best_links[each][0].quality, default=remaining[0])
        aligned[rank] = _align_via(*best_links.pop(rank), aligned) if best_links else Alignment(rank)
        for other in remaining:
            link = _link(clocks[rank], clocks[other]) if other != rank else None
            if link and (other not in best_links or link.quality > best_links[other][0].quality):
                best_links[other] = link, rank
    return dict(sorted(aligned.items()))


def _align_via(link: _Link, rank: int, aligned: dict[int, Alignment]) -> Alignment:
    known = aligned[rank]
    collectives = link.collectives or known.collectives
    return Alignment(known.anchor, known.shift_ns + link.shift_ns, collectives, known.residual_ns + link.residual_ns)


def _link(known: RankClock, other: RankClock) -> _Link | None:
    pairs = [
        pair
        for key, calls in known.calls.items()
        if len(calls) == len(other.calls.get(key, ()))  # else one crossed a step boundary, so order is no guide
        for pair in zip(calls, other.calls[key], strict=True)
    ]
    # Neither rank can finish a collective before the other has begun it.
    least = max((start - other_end for (start, _), (_, other_end) in pairs), default=0)
    most = min((end - other_start for (_, end), (other_start, _) in pairs), default=0)
    if known.machine and known.machine == other.machine and least <= 0 <= most:
        return _Link(True, 0, 0, 0)
    if not pairs:
        return None
    gaps = [end - other_end for (_, end), (_, other_end) in pairs]
    shift = median_low(gaps)
    if least <= most:  # a host may wait for a collective long after it has ended
        shift = min(max(shift, least), most)
    return _Link(False, len(pairs), shift, median_low(abs(gap - shift) for gap in gaps))
