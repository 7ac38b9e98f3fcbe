"""Finds ND's dimensions on one rank: from what the job declares, and otherwise from its collectives."""

import re

from proflaunch.analysis.parts import UNCLASSIFIED
from proflaunch.analysis.rank.axes import CALL_SITE, INFERRED, Attribution
from proflaunch.analysis.rank.calls import Call
from proflaunch.analysis.rules import ALL_TO_ALL, POINT_TO_POINT, SHARDING, group_names
from proflaunch.analysis.summaries import RankLayout
from proflaunch.traces.collective_names import is_communication_kernel
from proflaunch.traces.timeline import Timeline

COLUMN_DEGREE = {"mp_wait": "MP", "sp_wait": "MP", "pp_wait": "PP", "cp_wait": "CP", "ep_wait": "EP", "op_wait": "OP"}
_THROUGH_BACK_END = re.compile(r"[nr]ccl\w*Kernel|mscclKernel|^hcom|(Aicpu|Aiv)Kernel|^c10d::\w+$|^record_param_comms")
MODEL_DEGREES = ("MP", "PP", "CP", "EP")  # those that a kernel of unknown purpose might belong to
# The degrees that an unclassified collective of each kind might belong to.
_POSSIBLE_DEGREES = {
    "all_reduce": ("MP",),
    "reduce": ("MP", "OP"),
    "broadcast": ("OP",),  # each rank hands out the parameters that it has updated
    **dict.fromkeys(("gather", "scatter"), ("MP", "CP", "EP", "OP")),  # gloo's stand-ins for the collectives below
    **dict.fromkeys(SHARDING, ("MP", "CP", "OP")),
    **dict.fromkeys(ALL_TO_ALL, ("EP", "CP")),
    **dict.fromkeys(POINT_TO_POINT, ("PP", "CP")),
}


def rank_layout(timeline: Timeline, attributed: list[tuple[Call, Attribution]], has_unseen_waits: bool) -> RankLayout:
    layout = RankLayout(inferred=dict(timeline.record.inferred_dims) if timeline.record else {})
    pipeline: list[int] = []
    for group in timeline.groups.values():
        for row in group_names(group.labels) if group.ranks else ():
            if row.dimension:
                layout.stated[row.dimension] = max(len(group.ranks), layout.stated.get(row.dimension, 1))
            if row.dimension == "PP":
                pipeline = group.ranks
    unknown: set[str] = set()
    peers: set[int] = set()
    named = set(layout.stated)
    of_other_size = {
        name for name, group in timeline.groups.items() if any(row.size_differs for row in group_names(group.labels))
    }
    for call, attribution in attributed:
        ranks = timeline.groups[call.group].ranks if call.group in timeline.groups else []
        degree = COLUMN_DEGREE.get(attribution.column)
        if attribution.column == UNCLASSIFIED and not call.is_small:
            unknown.update(_POSSIBLE_DEGREES.get(call.kind or "", ()))
        if not degree or degree in named or (degree == "PP" and call.kind not in POINT_TO_POINT):
            continue
        if degree == "PP":
            pipeline = ranks
            peers.update(ranks[call.peer : call.peer + 1] if call.peer is not None else ())
        if call.group in of_other_size and degree != "OP":
            unknown.update([degree] if len(ranks) != 1 else [])
        elif ranks:
            # A call site shows that a send belongs to a pipeline, but not that its group is exactly one pipeline.
            is_guess = attribution.evidence == INFERRED or (degree, attribution.evidence) == ("PP", CALL_SITE)
            found = layout.inferred if is_guess else layout.stated
            found[degree] = max(len(ranks), found.get(degree, 1))
        else:
            unknown.add(degree)
    layout.has_unknown_traffic = has_unseen_waits or (len(timeline.device) > 0 and _has_unknown_library(attributed))
    unknown.update(MODEL_DEGREES if layout.has_unknown_traffic else ())
    layout.stated |= timeline.stated_dims
    layout.unknown, layout.pipeline_peers = sorted(unknown), sorted(peers)
    # A pipeline may send on a larger group. The job then finds the stages from the peers.
    if timeline.rank in pipeline and len(pipeline) == layout.stated.get("PP", len(pipeline)):
        layout.stage = pipeline.index(timeline.rank)
    return layout


def _has_unknown_library(attributed: list[tuple[Call, Attribution]]) -> bool:
    """Tells whether a library communicates past torch's process groups, with no rule that gives its axis."""
    unruled = {
        call.frames
        for call, attribution in attributed
        if attribution.column == UNCLASSIFIED or attribution.evidence == INFERRED
    }
    return any(
        is_communication_kernel(frames[0]) and not any(map(_THROUGH_BACK_END.search, frames)) for frames in unruled
    )
