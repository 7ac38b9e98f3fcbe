"""Lays the ranks out by their parallel axes, for the heat map."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from proflaunch.analysis.summaries import JobSummary

# Of two axes that run over the same ranks, the earlier is shown.
_AXES = ("pp", "mp", "sp", "cp", "op", "dp", "ep")
_WIDEST = 64  # cells
# So few ranks, in lines so short, leave room to write in each cell.
_ROOMY_RANKS = 64
_ROOMY_LINE = 8

Axis = dict[int, int]  # each rank's coordinate


@dataclass
class Panel:
    title: str
    columns: list[str]
    rows: dict[str, list[int | None]]  # None where no rank was profiled


@dataclass
class Grid:
    across: str
    down: str
    panels: list[Panel]
    places: dict[int, str]  # by rank, in words

    @property
    def is_roomy(self) -> bool:
        widest = max(len(panel.columns) for panel in self.panels)
        return len(self.places) <= _ROOMY_RANKS and widest <= 2 * _ROOMY_LINE


def rank_grid(job: JobSummary) -> Grid:
    ranks = [rank.rank for rank in job.ranks if job.averaged(rank)]
    axes = _independent_axes(job, ranks)
    places = {rank: ", ".join(f"{name} {axis[rank]}" for name, axis in axes.items()) for rank in ranks}
    if len(set(places.values())) < len(ranks):
        axes["ranks in order"] = _order_within(places)
    if len(axes) < 2:
        ordered = sorted(ranks, key=lambda rank: [axis[rank] for axis in axes.values()])
        return Grid(next(iter(axes), ""), "", [_folded(ordered)], places)
    across, down, *outer = sorted(axes, key=lambda name: (name == "pp", -_size(axes[name])))
    column_of = {value: index for index, value in enumerate(sorted(set(axes[across].values())))}
    members = defaultdict(list)
    for rank in ranks:
        members[tuple(axes[name][rank] for name in outer), column_of[axes[across][rank]] // _WIDEST].append(rank)
    panels = [
        _panel(", ".join(map("{} {}".format, outer, key[0])), members[key], axes[across], axes[down])
        for key in sorted(members)
    ]
    return Grid(across, down, panels, places)


def _independent_axes(job: JobSummary, ranks: list[int]) -> dict[str, Axis]:
    """Leaves out an axis that repeats the others, or cuts across them as the experts' does."""
    known: dict[str, Axis] = defaultdict(dict)
    for summary in job.ranks:
        for name, coordinate in summary.coordinates.items():
            known[name][summary.rank] = coordinate
    known["pp"] |= job.stages
    chosen: dict[str, Axis] = {}
    for name in _AXES:
        if all(rank in known[name] for rank in ranks):
            axes = [*chosen.values(), known[name]]
            filled = _filled(axes, ranks)
            if filled > _filled(axes[:-1], ranks) and math.prod(map(_size, axes)) < 2 * filled:
                chosen[name] = known[name]
    return chosen


def _filled(axes: list[Axis], ranks: list[int]) -> int:
    return len({tuple(axis[rank] for axis in axes) for rank in ranks})


def _size(axis: Axis) -> int:
    return len(set(axis.values()))


def _order_within(places: dict[int, str]) -> Axis:
    seen: Counter[str] = Counter()
    order = {}
    for rank, place in places.items():
        order[rank] = seen[place]
        seen[place] += 1
    return order


def _folded(ranks: list[int]) -> Panel:
    length = _ROOMY_LINE if len(ranks) <= _ROOMY_RANKS else _WIDEST
    lines = [ranks[first : first + length] for first in range(0, len(ranks), length)]
    return Panel("", [], {f"from rank {line[0]}" if len(lines) > 1 else "": [*line] for line in lines})


def _panel(title: str, ranks: list[int], across: Axis, down: Axis) -> Panel:
    at = {(down[rank], across[rank]): rank for rank in ranks}
    rows, columns = sorted({row for row, _ in at}), sorted({column for _, column in at})
    return Panel(title, [*map(str, columns)], {str(row): [at.get((row, column)) for column in columns] for row in rows})
