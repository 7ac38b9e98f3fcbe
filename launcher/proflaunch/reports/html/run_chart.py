"""Builds the data for the chart of every step's time, which `run.js` draws. Its size does not grow with the run."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from proflaunch.analysis.run.series import Series
from proflaunch.analysis.run.stored import Steps
from proflaunch.analysis.run.wording import MOST_STEPS_LISTED, some_steps
from proflaunch.analysis.summaries import Finding, JobSummary
from proflaunch.reports.names import finding_title
from proflaunch.runs.watch_files import KIND_NAMES, PROFILED, START_UP

_MOST_POINTS = 1000
# The width of a point in steps is one of these, times a power of ten.
_ROUND_WIDTHS = (1, 2, 5)


def run_data(job: JobSummary, findings: list[Finding]) -> dict[str, Any]:
    """Returns a point for each step, or for each stretch of a long run, and a lane for each thing that is marked."""
    series: Series = job.step_series
    end = max([len(series.ms), *(step + 1 for finding in findings for step in finding.steps[-1:])])
    width = next(w for power in range(20) for each in _ROUND_WIDTHS if (w := each * 10**power) * _MOST_POINTS >= end)
    return {
        "end": end,
        "width": width,
        "median": job.run.median_ms if job.run else None,
        "points": list(_points(series, width)),
        "lanes": list(_lanes(findings, series, width)),
    }


def lane_id(number: int) -> str:
    return f"steps-of-finding-{number}"


def _points(series: Series, width: int) -> Iterator[list[Any]]:
    """Yields the first step, the mean, least and most ms, the longest step, and its kind.

    Start-up and the profiler's own steps are left out of a stretch that has others.
    """
    is_judged = series.judged
    for first in range(0, len(series.ms), width):
        stretch = slice(first, first + width)
        chosen = np.flatnonzero(is_judged[stretch] if is_judged[stretch].any() else series.is_known[stretch]) + first
        if len(chosen):
            ms = series.ms[chosen]
            longest = int(chosen[ms.argmax()])
            figures = (round(float(each), 3) for each in (ms.mean(), ms.min(), ms.max()))
            yield [first, *figures, longest, KIND_NAMES[series.kind[longest]]]


def _lanes(findings: list[Finding], series: Series, width: int) -> Iterator[dict[str, Any]]:
    for kind, name in {START_UP: "Start-up", PROFILED: "Profiled"}.items():
        if len(steps := np.flatnonzero(series.is_known & (series.kind == kind))):
            yield {"kind": KIND_NAMES[kind], "name": name, "note": _steps_text(steps), "spans": _spans(steps, width)}
    for number, finding in enumerate(findings, 1):
        if finding.steps:
            steps, note = _marked_steps(finding, series)
            lane = {"kind": finding.kind, "name": f"{number}. {finding_title(finding.kind)}", "note": note}
            yield lane | {"spans": _spans(steps, width), "id": lane_id(number), "finding": number}


def _marked_steps(finding: Finding, series: Series) -> tuple[Steps, str]:
    steps, is_cut = np.array(finding.steps), len(finding.steps) >= MOST_STEPS_LISTED
    if finding.kind == "slowdown_over_time":
        return np.arange(steps[0], steps[-1] + 1), f"steps {steps[0]} to {steps[-1]}"
    if finding.period:
        if is_cut:  # the finding lists only its first turns, so add the later ones that are as long
            later = np.arange(steps[-1] + finding.period, len(series.ms), finding.period)
            steps = np.append(steps, later[series.ms[later] >= np.quantile(series.ms[steps], 0.25)])
        return steps, f"every {finding.period:,} steps"
    return steps, f"only its first {len(steps):,} steps are marked" if is_cut else _steps_text(steps)


def _steps_text(steps: Steps) -> str:
    is_one_stretch = len(steps) > 1 and steps[-1] - steps[0] == len(steps) - 1
    return f"steps {steps[0]} to {steps[-1]}" if is_one_stretch else some_steps(steps.tolist())


def _spans(steps: Steps, width: int) -> list[list[int]]:
    """Returns the first and last step of each stretch. Steps that the chart cannot draw apart are joined."""
    steps = np.sort(steps)
    breaks = np.flatnonzero(np.diff(steps) > width)
    return list(np.column_stack([steps[np.append(0, breaks + 1)], steps[np.append(breaks, -1)]]).tolist())
