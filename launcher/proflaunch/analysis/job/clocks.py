"""Puts ranks on one clock, through the collectives that their members finish together."""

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
    """When a rank began and finished its collectives by its own wall clock, in order, by step and group."""

    calls: dict[tuple[int, str], list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    machine: str | None = None  # where all the times are the host's own

    def add(self, timeline: Timeline, analysis: RankAnalysis) -> None:
        for window, attributed in zip(
            analysis.windows, calls_by_step(analysis.windows, analysis.attributed), strict=True
        ):
            for call, _ in attributed:
                if group := shared_group(call, timeline):
                    times = call.time + timeline.epoch_ns, call.done + timeline.epoch_ns
                    self.calls[window.number, group].append(times)
        if timeline.record and analysis.summary.clock == "host":
            self.machine = timeline.record.host


class _Link(NamedTuple):
    is_one_clock: bool
    collectives: int
    shift_ns: int
    residual_ns: int

    @property
    def quality(self) -> tuple[bool, int]:
        return self.is_one_clock, self.collectives


class Alignment(NamedTuple):
    anchor: int  # the rank whose clock this one is on; itself if nothing ties it to a lower rank
    shift_ns: int = 0  # add it to the rank's wall clock
    collectives: int = 0  # 0 where the two ranks read one clock
    residual_ns: int = 0  # how far apart the ends of a collective typically remain


def align(clocks: dict[int, RankClock]) -> dict[int, Alignment]:
    """Grows outward from the lowest rank, by the best link each time."""
    placed: dict[int, Alignment] = {}
    offers: dict[int, tuple[_Link, int]] = {}
    while waiting := sorted(set(clocks) - set(placed)):
        rank = max(offers, key=lambda each: offers[each][0].quality, default=waiting[0])
        placed[rank] = _through(*offers.pop(rank), placed) if offers else Alignment(rank)
        for other in waiting:
            link = _link(clocks[rank], clocks[other]) if other != rank else None
            if link and (other not in offers or link.quality > offers[other][0].quality):
                offers[other] = link, rank
    return dict(sorted(placed.items()))


def _through(link: _Link, rank: int, placed: dict[int, Alignment]) -> Alignment:
    known = placed[rank]
    collectives = link.collectives or known.collectives
    return Alignment(known.anchor, known.shift_ns + link.shift_ns, collectives, known.residual_ns + link.residual_ns)


def _link(known: RankClock, other: RankClock) -> _Link | None:
    pairs = [
        pair
        for key, calls in known.calls.items()
        if len(calls) == len(other.calls.get(key, ()))  # or one crossed the step's edge, and order tells nothing
        for pair in zip(calls, other.calls[key], strict=True)
    ]
    # Neither rank can finish a collective before the other has begun it.
    least = max((start - its_end for (start, _), (_, its_end) in pairs), default=0)
    most = min((end - its_start for (_, end), (its_start, _) in pairs), default=0)
    if known.machine and known.machine == other.machine and least <= 0 <= most:
        return _Link(True, 0, 0, 0)
    if not pairs:
        return None
    gaps = [end - its_end for (_, end), (_, its_end) in pairs]
    shift = median_low(gaps)
    if least <= most:  # a host may wait for a collective long after it has ended
        shift = min(max(shift, least), most)
    return _Link(False, len(pairs), shift, median_low(abs(gap - shift) for gap in gaps))
