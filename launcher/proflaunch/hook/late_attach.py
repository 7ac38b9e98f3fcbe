"""Under `wrap`, makes a rank of a process that no known launcher started, once it shows itself to be one.

Such are a job on one device, the ranks of Lightning's own launcher, and those of `mp.spawn`. Launchers and data
tools run this too, so until a process joins others in a group or steps an optimizer, only those two places are watched.
"""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from proflaunch.hook.imports import ImportWatcher
from proflaunch.hook.settings import SPOOL_VARIABLE

_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")


@dataclass
class Missed:
    """What happened in this process before its hook was there to see it."""

    optimizer: bool = False
    backward: bool = False


missed = Missed()


def wait_for_training() -> None:
    ImportWatcher().when_imported("torch", _watch_torch)


def _watch_torch() -> None:
    torch = sys.modules["torch"]
    with suppress(AttributeError):  # a build without torch.distributed, or a stand-in for torch
        _follow(torch.optim.Optimizer, "__init__", _optimizer_built)
        # Called by init_process_group, which device_mesh has already bound to a name of its own.
        _follow(torch.distributed.distributed_c10d, "_update_default_pg", _group_joined)


def _follow(owner: Any, name: str, then: Callable[[Any], None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if SPOOL_VARIABLE in os.environ:
            with suppress(Exception):
                then(sys.modules["torch"])
        return result

    setattr(owner, name, wrapper)


def _optimizer_built(torch: Any) -> None:
    # Building one proves nothing: a script may do so and then start its ranks.
    if not missed.optimizer:
        missed.optimizer = True
        hook = torch.compiler.disable(_optimizer_steps)
        sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(hook)


def _optimizer_steps(*_: Any) -> None:
    if not missed.backward:
        missed.backward = True
        _become_a_rank()


def _group_joined(torch: Any) -> None:
    if torch.distributed.get_world_size() > 1:
        _become_a_rank()


def _become_a_rank() -> None:
    if not (spool := os.environ.pop(SPOOL_VARIABLE, None)):
        return
    try:
        from proflaunch.hook.session import RankSession

        dist = sys.modules["torch.distributed"]
        rank, size = (
            (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)
        )
        local_rank = next((os.environ[name] for name in _LOCAL_RANK_VARIABLES if name in os.environ), str(rank))
        RankSession(spool, {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": local_rank})
    except Exception as error:
        with suppress(OSError):
            os.write(2, f"proflaunch: this process runs without profiling: {error!r}\n".encode())
