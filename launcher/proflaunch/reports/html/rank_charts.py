"""Builds the data for the charts of ranks and of profiled steps, which `ranks.js` draws."""

from typing import Any

import numpy as np

from proflaunch.analysis.parts import COMPUTE, IDLE
from proflaunch.analysis.run.stored import Floats, Steps
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.html.grid import rank_grid
from proflaunch.reports.names import PART_NAMES, part_names

OWN_WORK, ALL_COMPUTE = "own", "comp"
# A figure takes about 7 bytes. Above this many, only the ranks that stand out keep their steps; detail.csv has all.
_MOST_STEP_FIGURES = 300_000
_EXTREME_RANKS = 10  # as many as the list of ranks shows


class RankFigures:
    """Every step of every rank as a row of `steps`: its time, and then that of each of `parts`."""

    def __init__(self, job: JobSummary) -> None:
        chosen = set(job.averaged_steps)
        self.ranks = [rank for rank in job.ranks if not chosen.isdisjoint([step.number for step in rank.steps])]
        steps = [step for rank in self.ranks for step in rank.steps]
        self.numbers = np.array([step.number for step in steps])
        is_averaged = np.isin(self.numbers, job.averaged_steps)[:, None].astype(np.float64)
        of_steps = [step.parts for step in steps]
        columns = {
            part: np.array([each.get(part, 0.0) for each in of_steps])
            for part in PART_NAMES
            if job.mean[part] or not is_averaged.all()
        }
        self.parts = [part for part, ms in columns.items() if ms.max() >= 0.0005]
        self.steps = np.column_stack([[step.time for step in steps], *(columns[part] for part in self.parts)])
        self.edges = np.cumsum([0, *(len(rank.steps) for rank in self.ranks)])
        self.means: Floats = np.add.reduceat(self.steps * is_averaged, self.edges[:-1])
        self.means /= np.add.reduceat(is_averaged, self.edges[:-1])


def chart_data(job: JobSummary, figures: RankFigures) -> dict[str, Any]:
    """Returns the JSON that `ranks.js` reads.

    A bar is a row of `figures`, in whole microseconds. Lists of bars are flat, as they are then far quicker to build.
    """
    ranks, names = [rank.rank for rank in figures.ranks], part_names(job.clock)
    grid, measures = rank_grid(job, ranks), _measures(figures.parts, names)
    numbers, which, counts = np.unique(figures.numbers, return_inverse=True, return_counts=True)
    step_means = np.stack([np.bincount(which, column) / counts for column in figures.steps.T], axis=1)
    has_steps = np.isin(np.arange(len(ranks)), _rows_with_steps(job, figures, measures) if ranks[1:] else [])
    is_kept = np.repeat(has_steps, np.diff(figures.edges))
    return {
        "parts": [{"key": part, "name": names[part]} for part in figures.parts],
        "measures": measures,
        "averaged": job.averaged_steps,
        "meanSteps": _numbered_bars(numbers, step_means),
        "rankMeans": _numbered_bars(np.array(ranks), figures.means),
        "places": list(grid.places.values()),
        "slow": [rank for finding in job.findings if finding.kind == "slow_rank" for rank in finding.ranks],
        "stepCounts": (np.diff(figures.edges) * has_steps).tolist(),
        "rankSteps": _numbered_bars(figures.numbers[is_kept], figures.steps[is_kept]),
        "grid": {"across": grid.across, "down": grid.down, "panels": grid.panels},
    }


def _numbered_bars(numbers: Steps, ms: Floats) -> list[int]:
    return list(np.column_stack([numbers, _microseconds(ms)]).ravel().tolist())


def _measures(parts: list[str], names: dict[str, str]) -> list[dict[str, Any]]:
    """Returns what ranks can be compared by, each with the columns of a bar that add up to it."""
    waits = [part for part in parts if part not in (*COMPUTE, IDLE)]
    sums = {
        OWN_WORK: ("time apart from communication", [part for part in parts if part not in waits]),
        ALL_COMPUTE: ("all compute", [part for part in parts if part in COMPUTE]),
        "waits": ("all communication waits", waits),
        **{part: (names[part], [part]) for part in parts},
    }
    return [
        *({"key": key, "name": name, "columns": [parts.index(p) + 1 for p in of]} for key, (name, of) in sums.items()),
        {"key": "time", "name": "step time", "columns": [0]},
    ]


def _rows_with_steps(job: JobSummary, figures: RankFigures, measures: list[dict[str, Any]]) -> list[int]:
    """Returns the ranks whose steps fit on the page, as rows of `figures.means`."""
    most = _MOST_STEP_FIGURES // (int(np.diff(figures.edges).max()) * (len(figures.parts) + 2))
    if most >= len(figures.ranks):
        return list(range(len(figures.ranks)))
    row_of = {rank.rank: row for row, rank in enumerate(figures.ranks)}
    named = [row_of[rank] for finding in job.findings for rank in finding.ranks[:_EXTREME_RANKS] if rank in row_of]
    means = _microseconds(figures.means)  # as the page has them, so that ties fall the same way
    orders = np.array([np.argsort(-means[:, each["columns"]].sum(axis=1), kind="stable") for each in measures])
    extremes = np.column_stack([orders[:, :_EXTREME_RANKS], orders[:, -1], orders[:, len(figures.ranks) // 2]])
    return list(dict.fromkeys([*named, *extremes.T.ravel().tolist()]))[:most]


def _microseconds(ms: Floats) -> Steps:
    """Rounds as the CSVs do. Python's `round` is slow, so it decides only the ties."""
    us = np.rint(ms * 1000)
    is_tie = np.abs(ms * 1000 - us) > 0.4999
    us[is_tie] = [round(round(each, 3) * 1000) for each in ms[is_tie].tolist()]
    return us.astype(np.int64)
