"""Finds ranks that began recording late, so that the others spent their first step waiting for them."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from proflaunch.analysis.summaries import RankSummary, Step
from proflaunch.notices import Notice
from proflaunch.ranges import name_numbers

_JITTER_MS = 100.0


class LateStart(NamedTuple):
    step: int
    ranks: list[int]
    ms: float

    def warning(self, is_left_out: bool) -> Notice:
        effect = "is left out of the mean" if is_left_out else "is in the mean, which is therefore too long"
        return Notice.of(
            "late_start",
            f"{name_numbers('rank', self.ranks)} began recording {self.ms / 1000:,.1f} s late, and the others waited "
            f"for that in step {self.step}. That step {effect}.",
        )


def find_late_start(ranks: Sequence[RankSummary]) -> LateStart | None:
    """Returns the ranks that began their first step late, if any did.

    It needs no common clock: the ranks end a step together, so the one whose step is shorter began it later.
    """
    common = set.intersection(*({step.number for step in rank.steps} for rank in ranks))
    if not common:
        return None
    number = min(common)
    first = {rank.rank: step for rank in ranks for step in rank.steps if step.number == number}
    late, early = (pick(first.values(), key=lambda step: step.time) for pick in (min, max))
    later = [step.time for rank in ranks for step in rank.steps if step.number > number]
    gap, usual = early.time - late.time, median(later) if later else late.time
    if gap <= max(usual, _JITTER_MS) or early.time <= 2 * usual or _waits(early) - _waits(late) < 0.8 * gap:
        return None
    return LateStart(number, [rank for rank, step in first.items() if early.time - step.time > gap / 2], gap)


def _waits(step: Step) -> float:
    return step.time - step.own
