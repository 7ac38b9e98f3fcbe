"""Combines the ranks' layouts into the job's ND dimensions, fills in the missing ones and checks them."""

from dataclasses import dataclass, field

from proflaunch.analysis.job.arithmetic import implied_degrees
from proflaunch.analysis.rank.dimensions import COLUMN_DEGREE, MODEL_DEGREES
from proflaunch.analysis.summaries import RankSummary
from proflaunch.dimension_names import DIMENSIONS, WORLD_FACTORS, dims_option, fits, ranks_needed
from proflaunch.notices import Notice

_DEGREES = ("MP", "PP", "CP", "EP", "OP")


@dataclass
class JobLayout:
    dims: dict[str, int] = field(default_factory=dict)
    inferred: set[str] = field(default_factory=set)
    stages: dict[int, int] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)


def job_layout(
    ranks: list[RankSummary],
    world_size: int | None,
    given: dict[str, int],
    exactly: bool,
    has_waiting_kernels: bool = False,
) -> JobLayout:
    """Returns the layout. `given` overrides the dimensions found; with `exactly` it replaces them, in its order."""
    layout = _combine(ranks)
    stated = {name: value for name, value in layout.dims.items() if name not in layout.inferred}
    if "PP" in layout.inferred:
        _follow_pipeline_peers(layout, ranks, world_size)
    elif not layout.stages and len(set((stages := _stages_by_peers(ranks)).values())) == layout.dims.get("PP"):
        layout.stages = stages
    dims = layout.dims
    in_doubt = has_waiting_kernels or any(rank.layout.has_unknown_traffic for rank in ranks)
    if world_size and all(rank.waits_are_visible for rank in ranks):
        left_open = {name for rank in ranks for name in rank.layout.unknown} | set(MODEL_DEGREES if in_doubt else ())
        # A degree is 1 if no rank has any collective that could belong to it.
        shown = {name for rank in ranks for name in rank.layout.inferred}
        dims.update({name: 1 for name in _DEGREES if name not in dims and name not in left_open | shown})
    dims.update(given)
    layout.inferred -= set(given)
    if world_size:
        _add_implied(layout, ranks, world_size, in_doubt)
    if dims.get("PP") == 1 and "VPP" not in given:
        dims.pop("VPP", None)
    layout.dims = dict(given) if exactly else {name: dims[name] for name in DIMENSIONS if name in dims}
    layout.inferred &= set(layout.dims)
    _check_dims(layout, dims, world_size, exactly)
    layout.warnings += [
        Notice.of("dims_mismatch", f"{name}={value} was given, but the traces show {name}={stated[name]}.")
        for name, value in given.items()
        if stated.get(name, value) != value
    ]
    return layout


def _add_implied(layout: JobLayout, ranks: list[RankSummary], world_size: int, in_doubt: bool) -> None:
    """Adds the degrees that follow by arithmetic. They count as inferred unless the stated factors alone give them."""
    columns = {source.column for rank in ranks for step in rank.steps for source in step.sources}
    in_use = {degree for column, degree in COLUMN_DEGREE.items() if column in columns}
    stated = {name: layout.dims[name] for name in WORLD_FACTORS if name in layout.dims.keys() - layout.inferred}
    implied, certain = implied_degrees(layout.dims, world_size, in_use), implied_degrees(stated, world_size, ())
    if in_doubt:  # an inferred OP that spans all ranks would otherwise rule out the axis of the unknown traffic
        implied = certain
    layout.dims.update({name: value for name, value in implied.items() if name not in layout.dims})
    layout.inferred |= implied.keys() - certain.keys()


def _combine(ranks: list[RankSummary]) -> JobLayout:
    layout = JobLayout()
    for name in DIMENSIONS:
        stated = [rank.layout.stated[name] for rank in ranks if name in rank.layout.stated]
        inferred = [rank.layout.inferred[name] for rank in ranks if name in rank.layout.inferred]
        if stated:
            layout.dims[name] = max(stated)
        elif inferred:
            # Only the first pipeline stage gets the input batch, so MBS is taken from the lowest rank.
            layout.dims[name] = inferred[0] if name == "MBS" else max(inferred)
            layout.inferred.add(name)
    layout.stages = {rank.rank: rank.layout.stage for rank in ranks if rank.layout.stage is not None}
    return layout


def _follow_pipeline_peers(layout: JobLayout, ranks: list[RankSummary], world_size: int | None) -> None:
    """Finds PP and the stages from send/recv peers, since a custom pipeline may use the world group or pairs."""
    if stages := _stages_by_peers(ranks):
        layout.dims["PP"], layout.stages = max(stages.values()) + 1, stages
    elif layout.dims["PP"] == world_size != 2:
        del layout.dims["PP"]
        layout.stages = {}


def _stages_by_peers(ranks: list[RankSummary]) -> dict[int, int]:
    peers = {rank.rank: rank.layout.pipeline_peers for rank in ranks if rank.layout.pipeline_peers}
    stages: dict[int, int] = {}
    for first in peers:
        if first in stages:
            continue
        chain, frontier = {first}, [first]
        while frontier:
            new = set(peers.get(frontier.pop(), ())) - chain
            chain |= new
            frontier += new
        if chain <= set(peers):
            stages.update({rank: stage for stage, rank in enumerate(sorted(chain))})
    return stages


def _check_dims(layout: JobLayout, dims: dict[str, int], world_size: int | None, exactly: bool) -> None:
    wanted = [name for name in DIMENSIONS if name != "VPP" or dims.get("PP", 1) > 1]
    if not exactly and (missing := [name for name in wanted if name not in dims]):
        message = (
            f"{', '.join(missing)} could not be found, so ND will use the values in its YAML file. "
            f"Give them as dims.{missing[0]}=N at launch, or with analyze {dims_option(layout.dims, missing)}"
        )
        layout.warnings.append(Notice.of("dims_unknown", message))
    shown = layout.dims
    if dropped := {name: dims[name] for name in DIMENSIONS if name in dims and name not in shown}:
        message = (
            f"--dims leaves out {', '.join(dropped)}, which the traces show, so ND will use the values in its YAML "
            f"file. To keep them, give {dims_option(shown | dropped)}"
        )
        layout.warnings.append(Notice.of("dims_left_out", message))
    if {"DP", "OP"} <= set(shown) and shown["DP"] * shown.get("CP", 1) % shown["OP"]:
        message = f"OP {shown['OP']} does not divide DP {shown['DP']}, as it must. Check the dimensions."
        layout.warnings.append(Notice.of("dims_mismatch", message))
    if world_size and not fits(shown, world_size):
        product = " x ".join(f"{name} {shown[name]}" for name in WORLD_FACTORS if name in shown)
        message = f"{product} = {ranks_needed(shown)} does not fit the job's {world_size} ranks. Check the dimensions."
        layout.warnings.append(Notice.of("dims_mismatch", message))
