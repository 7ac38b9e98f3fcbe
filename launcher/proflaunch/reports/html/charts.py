"""Builds the data for the page's charts, which its script draws."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from proflaunch.analysis.parts import COMPUTE, IDLE
from proflaunch.analysis.summaries import JobSummary, Step, mean_parts
from proflaunch.reports.part_names import PART_NAMES

# A figure takes about 8 bytes. Above this limit the page has only the means by rank and by step; detail.csv has all.
_MAX_FIGURES = 300_000


def chart_data(job: JobSummary, places: dict[int, str]) -> dict[str, Any]:
    """Returns the JSON that `charts.js` reads. A bar is a list: the step's time, then the time of each of `parts`."""
    by_number = defaultdict(list)
    for rank in job.ranks:
        for step in rank.steps:
            by_number[step.number].append(step)
    every_step = [step for steps in by_number.values() for step in steps]
    parts = [part for part in PART_NAMES if any(round(step.parts.get(part, 0), 3) for step in every_step)]
    fits = len(every_step) * (len(parts) + 2) <= _MAX_FIGURES
    slow_ranks = {rank for finding in job.findings if finding.kind == "slow_rank" for rank in finding.ranks}
    return {
        "parts": [{"key": part, "name": PART_NAMES[part], "kind": _kind(part)} for part in parts],
        "averaged": job.averaged_steps,
        "steps": {number: _mean_bar(steps, parts) for number, steps in by_number.items()},
        "ranks": [
            {
                "rank": rank.rank,
                "place": places[rank.rank],
                "slow": rank.rank in slow_ranks,
                "mean": _mean_bar(steps, parts),
                "steps": {step.number: _bar(step.time, step.parts, parts) for step in rank.steps} if fits else None,
            }
            for rank in job.ranks
            if (steps := job.averaged(rank))
        ],
    }


def _kind(part: str) -> str:
    return "compute" if part in COMPUTE else "idle" if part == IDLE else "wait"


def _mean_bar(steps: Sequence[Step], parts: list[str]) -> list[float]:
    mean = mean_parts(steps)
    return _bar(mean["time"], mean, parts)


def _bar(time: float, figures: dict[str, float], parts: list[str]) -> list[float]:
    return [round(time, 3), *(round(figures.get(part, 0.0), 3) for part in parts)]
