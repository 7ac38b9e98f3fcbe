"""What the findings of the profiled steps, and their advice, are drawn from."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.causes import Explanation
from proflaunch.analysis.job.causes.tables import by_function, explain
from proflaunch.analysis.job.reduced.ranks import ReducedRanks
from proflaunch.analysis.job.workload import Matrix, Workload
from proflaunch.analysis.parts import QUEUED, TAIL
from proflaunch.analysis.summaries import JobSummary

MIN_SHARE = 0.1  # of the step; a part that is larger always gets a finding
NEARLY_ALL = 0.95  # of a finding's cost
_NOTABLE_LINE_SHARE, _LINES_SHOWN = 0.1, 3
_ALIKE, _ALIKE_OF_STEP = 0.15, 0.01


@dataclass
class Evidence:
    """Covers the steps of `work`, which leaves out those with a stall."""

    job: JobSummary
    reduced: ReducedRanks
    work: Workload
    peak_tflops: float | None = None

    @cached_property
    def step_ms(self) -> float:
        return float(self.work.time.mean())

    @cached_property
    def tables(self) -> Explanation:
        usual = self.job.without_slow_steps()
        is_same = self.work.numbers == usual.averaged_steps
        return usual.explanation if is_same else explain(self.job, self.reduced, self.work.numbers, self.peak_tflops)

    @cached_property
    def facts(self) -> set[str]:
        return {fact for rank in self.job.ranks for fact in rank.causes.facts}

    @cached_property
    def typical_row(self) -> int:
        """The row of `work` of the rank whose own host time is the lower median. A slower one is a slow rank."""
        ms = self.work.host_delay.mean(axis=1)
        return int(np.argsort(ms, kind="stable")[(len(ms) - 1) // 2])

    @cached_property
    def ranks_idle_alike(self) -> bool:
        """Whether the typical rank is idle for about the mean time. The findings then give the summary's means."""
        work = self.work
        return all(
            abs(ms.mean() - ms[self.typical_row].mean()) <= max(_ALIKE * ms.mean(), _ALIKE_OF_STEP * self.step_ms)
            for ms in (work.host_delay, work.idle_cause(QUEUED) + work.idle_cause(TAIL))
        )

    @cached_property
    def typical(self) -> Explanation:
        return self.of_rank(int(self.work.ranks[self.typical_row]))

    @property
    def idle_tables(self) -> Explanation:
        """The tables that go with `typical_ms`."""
        return self.tables if self.ranks_idle_alike else self.typical

    def of_rank(self, number: int) -> Explanation:
        return explain(self.job, ReducedRanks.of([self.reduced.whole(number)]), self.work.numbers)

    def typical_ms(self, values: Matrix) -> float:
        return float((values if self.ranks_idle_alike else values[self.typical_row]).mean())

    def part(self, name: str) -> float:
        return float(self.work.part(name).mean())

    def share(self, ms: float) -> str:
        return f"{ms / self.step_ms:.0%}" if ms >= 0.01 * self.step_ms else "under 1%"


def notable_lines(lines: list[tuple[str, float]], total_ms: float) -> list[str]:
    return [line for line, ms in by_function(lines)[:_LINES_SHOWN] if ms >= _NOTABLE_LINE_SHARE * total_ms]


class Case(NamedTuple):
    """What a rule of advice looks at."""

    evidence: Evidence
    cost_ms: float  # of the finding
    column: str  # of a wait
    kind: str  # of the finding


Suggestion = tuple[str, float] | None  # a change, and the most that it saves a step; 0 if it only gathers evidence
