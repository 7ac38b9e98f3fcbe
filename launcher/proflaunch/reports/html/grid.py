"""Arranges the ranks by their parallel axes, for the heat map."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat, starmap

from proflaunch.analysis.summaries import JobSummary

# If two axes group the ranks in the same way, the one listed first is shown.
_AXES = {"pp": "PP", "mp": "TP", "sp": "SP", "cp": "CP", "op": "FSDP", "dp": "DP", "ep": "EP"}
_IN_ORDER = "ranks in order"
_MOST_RANKS_IN_NARROW_PANELS, _NARROW_COLUMNS, _WIDE_COLUMNS = 2048, 64, 160
_FEW_RANKS, _COLUMNS_OF_FEW = 64, 8

Axis = dict[int, int]  # each rank's coordinate


@dataclass
class Panel:
    title: str
    columns: list[str]
    rows: list[tuple[str, list[int | None]]]  # each with its label; None where no rank was profiled


@dataclass
class Grid:
    across: str
    down: str
    panels: list[Panel]
    places: dict[int, str]  # each rank's coordinates as text, such as "PP 0, DP 3"


def rank_grid(job: JobSummary, ranks: list[int]) -> Grid:
    axes = _independent_axes(job, ranks)
    place_text = ", ".join(f"{name} {{}}" for name in axes).format
    places = dict(zip(ranks, starmap(place_text, _coordinates([*axes.values()], ranks)), strict=True))
    if len(set(places.values())) < len(ranks):
        axes[_IN_ORDER] = _index_within_place(places)
    if len(axes) < 2:
        ordered = sorted(ranks, key=lambda rank: [axis[rank] for axis in axes.values()])
        return Grid(next(iter(axes), ""), "", [_wrapped_panel(ordered)], places)
    across, down, *outer = sorted(axes, key=lambda name: (name == "PP", -_size(axes[name])))
    column_of = {value: index for index, value in enumerate(sorted(set(axes[across].values())))}
    members, width = defaultdict(list), _most_columns(ranks)
    for rank, (column, *place) in zip(
        ranks, _coordinates([axes[name] for name in (across, *outer)], ranks), strict=True
    ):
        members[tuple(place), column_of[column] // width].append(rank)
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
    cells_so_far = 1
    for name, abbreviation in _AXES.items():
        if all(map(known[name].__contains__, ranks)):
            axes = [*chosen.values(), known[name]]
            cells = len(set(_coordinates(axes, ranks)))
            if cells > cells_so_far and math.prod(map(_size, axes)) < 2 * cells:
                chosen[abbreviation], cells_so_far = known[name], cells
    return chosen


def _coordinates(axes: list[Axis], ranks: list[int]) -> Iterator[tuple[int, ...]]:
    return zip(*(map(axis.__getitem__, ranks) for axis in axes), strict=True) if axes else repeat((), len(ranks))


def _most_columns(ranks: list[int]) -> int:
    return _NARROW_COLUMNS if len(ranks) <= _MOST_RANKS_IN_NARROW_PANELS else _WIDE_COLUMNS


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
    length = _COLUMNS_OF_FEW if len(ranks) <= _FEW_RANKS else _most_columns(ranks)
    rows = [ranks[first : first + length] for first in range(0, len(ranks), length)]
    return Panel("", [], [(str(row[0]), [*row]) for row in rows])


def _panel(title: str, ranks: list[int], across: Axis, down: Axis) -> Panel:
    rank_at = {(down[rank], across[rank]): rank for rank in ranks}
    rows, columns = sorted({row for row, _ in rank_at}), sorted({column for _, column in rank_at})
    return Panel(title, [*map(str, columns)], [(str(y), [rank_at.get((y, x)) for x in columns]) for y in rows])
