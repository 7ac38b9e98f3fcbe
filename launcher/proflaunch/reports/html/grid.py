"""Arranges the ranks by their parallel axes, for the heat map."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from proflaunch.analysis.summaries import JobSummary

# If two axes group the ranks in the same way, the one listed first is shown.
_AXES = ("pp", "mp", "sp", "cp", "op", "dp", "ep")
_MAX_COLUMNS = 64
# With at most this many ranks, in rows of about this length, the cells are large enough to hold text.
_LABELLED_MAX_RANKS = 64
_LABELLED_COLUMNS = 8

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
    places: dict[int, str]  # each rank's coordinates as text, such as "pp 0, dp 3"

    @property
    def has_cell_labels(self) -> bool:
        widest = max(len(panel.columns) for panel in self.panels)
        return len(self.places) <= _LABELLED_MAX_RANKS and widest <= 2 * _LABELLED_COLUMNS


def rank_grid(job: JobSummary) -> Grid:
    ranks = [rank.rank for rank in job.ranks if job.averaged(rank)]
    axes = _independent_axes(job, ranks)
    places = {rank: ", ".join(f"{name} {axis[rank]}" for name, axis in axes.items()) for rank in ranks}
    if len(set(places.values())) < len(ranks):
        axes["ranks in order"] = _index_within_place(places)
    if len(axes) < 2:
        ordered = sorted(ranks, key=lambda rank: [axis[rank] for axis in axes.values()])
        return Grid(next(iter(axes), ""), "", [_wrapped_panel(ordered)], places)
    across, down, *outer = sorted(axes, key=lambda name: (name == "pp", -_size(axes[name])))
    column_of = {value: index for index, value in enumerate(sorted(set(axes[across].values())))}
    members = defaultdict(list)
    for rank in ranks:
        members[tuple(axes[name][rank] for name in outer), column_of[axes[across][rank]] // _MAX_COLUMNS].append(rank)
    panels = [
        _panel(", ".join(map("{} {}".format, outer, key[0])), members[key], axes[across], axes[down])
        for key in sorted(members)
    ]
    return Grid(across, down, panels, places)


def _independent_axes(job: JobSummary, ranks: list[int]) -> dict[str, Axis]:
    """Returns the axes that form a grid, without any that repeats the others or overlaps them, as `ep` does."""
    known: dict[str, Axis] = defaultdict(dict)
    for summary in job.ranks:
        for name, coordinate in summary.coordinates.items():
            known[name][summary.rank] = coordinate
    known["pp"] |= job.stages
    chosen: dict[str, Axis] = {}
    for name in _AXES:
        if all(rank in known[name] for rank in ranks):
            axes = [*chosen.values(), known[name]]
            cells = _occupied_cells(axes, ranks)
            if cells > _occupied_cells(axes[:-1], ranks) and math.prod(map(_size, axes)) < 2 * cells:
                chosen[name] = known[name]
    return chosen


def _occupied_cells(axes: list[Axis], ranks: list[int]) -> int:
    return len({tuple(axis[rank] for axis in axes) for rank in ranks})


def _size(axis: Axis) -> int:
    return len(set(axis.values()))


def _index_within_place(places: dict[int, str]) -> Axis:
    seen: Counter[str] = Counter()
    order = {}
    for rank, place in places.items():
        order[rank] = seen[place]
        seen[place] += 1
    return order


def _wrapped_panel(ranks: list[int]) -> Panel:
    length = _LABELLED_COLUMNS if len(ranks) <= _LABELLED_MAX_RANKS else _MAX_COLUMNS
    rows = [ranks[first : first + length] for first in range(0, len(ranks), length)]
    return Panel("", [], {f"from rank {row[0]}" if len(rows) > 1 else "": [*row] for row in rows})


def _panel(title: str, ranks: list[int], across: Axis, down: Axis) -> Panel:
    rank_at = {(down[rank], across[rank]): rank for rank in ranks}
    rows, columns = sorted({row for row, _ in rank_at}), sorted({column for _, column in rank_at})
    return Panel(title, [*map(str, columns)], {str(row): [rank_at.get((row, x)) for x in columns] for row in rows})
