"""Asks the HCCL back end of each process group for its communicator's name, and aborts it."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

from proflaunch.hook.watch.layout import process_groups

# Not HCCL, or a release that cannot be asked safely.
_NOT_AVAILABLE = (RuntimeError, AttributeError, TypeError)

_known_names: dict[str, tuple[str, str]] = {}


def communicator_names() -> dict[str, tuple[str, str]]:
    """Returns, by group, the communicator's name and the label that a framework such as MindSpeed gave it.

    Names seen in an earlier call are included, so they outlast an abort or `destroy_process_group`.
    """
    for group_name, backend in _backends():
        with suppress(*_NOT_AVAILABLE):
            # Without init_comm=False, asking would create the communicator, which is a collective.
            if name := backend.get_hccl_comm_name(dist.get_rank(), init_comm=False):
                config = getattr(getattr(backend, "options", None), "hccl_config", {})
                _known_names[group_name] = name, config.get("group_name", "")
    return dict(_known_names)


def abort() -> None:
    """Aborts every communicator. torch's own abort does nothing on HCCL."""
    for _name, backend in _backends():
        with suppress(*_NOT_AVAILABLE):
            backend.abort_hccl_comm("the process received a signal to end")


def backend_types() -> set[type]:
    """Returns the classes of HCCL's back end, including one that no group uses yet."""
    compiled = getattr(getattr(sys.modules.get("torch_npu"), "_C", None), "_distributed_c10d", None)
    types = {getattr(compiled, "ProcessGroupHCCL", None), *(type(backend) for _, backend in _backends())}
    return {each for each in types if isinstance(each, type)}


def group_of(backend: Any) -> str:
    # With TORCH_DISTRIBUTED_DEBUG=DETAIL, torch wraps the back end.
    return next((name for name, each in _backends() if getattr(each, "wrapped_pg", each) is backend), "")


def _backends() -> Iterator[tuple[str, Any]]:
    for group, name in process_groups().items() if "torch_npu" in sys.modules else ():
        try:
            backend = group._get_backend(torch.device("npu"))
        except _NOT_AVAILABLE:
            continue
        yield name, backend
