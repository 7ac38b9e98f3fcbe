"""Decides whether this rank is profiled, and on which device."""

import torch

from proflaunch.accelerators import ACCELERATORS
from proflaunch.hook.session import RankSession
from proflaunch.ranges import in_ranges, parse_ranges

_OTHER_ACCELERATORS = ("xpu", "mtia", "hpu", "mlu", "musa")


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


def resolve_device(session: RankSession) -> str:
    profile = session.settings.profile
    if profile.device != "auto":
        return profile.device
    device = next((name for name in ACCELERATORS if _is_in_use(name)), "cpu")
    if device == "cpu":
        session.record.unrecorded_device = session.guarded("looking for other accelerators", _other_accelerator)
    if profile.expected_device not in (None, device):
        session.warn(
            "device_fallback",
            f"the preset is for {str(profile.expected_device).upper()}, which this job does not use; "
            f"profiling on {device.upper()} instead.",
        )
    return device


def profiled_accelerator(session: RankSession) -> str | None:
    """Returns the device whose activity is recorded, or None if only the host's is."""
    device = session.record.device
    return device if device in ACCELERATORS and session.settings.profile.activities != "cpu" else None


def _other_accelerator() -> str | None:
    """Returns an accelerator that the job uses and proflaunch does not record. Other vendors rename PrivateUse1."""
    renamed = getattr(torch._C, "_get_privateuse1_backend_name", lambda: "privateuseone")()
    for name in (*_OTHER_ACCELERATORS, renamed):
        if getattr(vars(torch).get(name), "is_initialized", bool)():
            return str(name)
    return None


def _is_in_use(device: str) -> bool:
    # is_available() would also be true for a job that runs on the CPU.
    module = getattr(torch, device, None)
    return bool(module and module.is_initialized())
