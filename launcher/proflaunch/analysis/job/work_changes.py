"""Joins two runs' kernels, operators and copies by name, to show which changed."""

from collections.abc import Sequence

import msgspec

from proflaunch.analysis.causes import LEVELS, OPERATOR
from proflaunch.analysis.job.causes.tables import work_of_step
from proflaunch.analysis.summaries import JobSummary


class WorkChange(msgspec.Struct):
    """Per step. A row that one side does not have has no calls there."""

    level: str
    name: str
    calls_before: float = 0.0
    calls_after: float = 0.0
    ms_before: float = 0.0
    ms_after: float = 0.0

    @property
    def ms(self) -> float:
        return self.ms_after - self.ms_before


def work_changes(before: Sequence[JobSummary], after: Sequence[JobSummary]) -> list[WorkChange]:
    """Returns every row, the largest change first; or none, if a run has no such table."""
    if not all(job.explanation.kernels for job in (*before, *after)):
        return []
    rows: dict[tuple[str, str], WorkChange] = {}
    for side, jobs in {"before": before, "after": after}.items():
        for work in (work for job in jobs for level in LEVELS for work in work_of_step(job.explanation, level)):
            row = rows.setdefault((work.level, work.name), WorkChange(work.level, work.name))
            for field, value in {f"calls_{side}": work.calls, f"ms_{side}": work.ms}.items():
                setattr(row, field, getattr(row, field) + value / len(jobs))
    return sorted(rows.values(), key=lambda row: (-round(abs(row.ms), 6), row.level != OPERATOR, row.name))
