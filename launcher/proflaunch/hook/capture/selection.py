"""Decides whether this rank is one of `profile.ranks`."""

from proflaunch.hook.session import RankSession
from proflaunch.ranges import in_ranges, parse_ranges


def is_selected(session: RankSession, pipeline_ranks: list[int] | None) -> bool:
    record, mode = session.record, session.settings.profile.ranks
    if mode == "all":
        return True
    if mode == "rank0":
        return record.rank == 0
    if mode == "per_stage":
        if pipeline_ranks:
            return 0 in pipeline_ranks  # rank 0's own pipeline has the first rank of each stage
        if stages := session.settings.dims.get("PP"):
            return record.rank % max(1, record.world_size // stages) == 0
        session.warn(
            "stages_unknown",
            "profile.ranks=per_stage found no pipeline, so one rank per node is profiled. "
            "If there is one, give its length as dims.PP.",
        )
    if mode in ("per_node", "per_stage"):
        return record.local_rank == 0
    return in_ranges(record.rank, parse_ranges(mode))
