"""Under `wrap`, starts the hook in a process that no known launcher started, once it turns out to be a rank.

Examples are a job on one device, and the ranks of `mp.spawn` or of Lightning's launcher. Launchers and data tools run
this too, so it patches only two places: joining a process group, and building an optimizer.
"""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from proflaunch.hook.imports import ImportWatcher
from proflaunch.hook.settings import SPOOL_VARIABLE, Missed

_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")
_LONE_RANK_VARIABLE = "PROFLAUNCH_LONE_RANK"  # the id of the process that became a rank by stepping alone

_missed = Missed()


def wait_for_training() -> None:
    if os.environ.get(_LONE_RANK_VARIABLE) == str(os.getpid()):
        del os.environ[_LONE_RANK_VARIABLE]  # it has executed itself again
    ImportWatcher().when_imported("torch", _watch_torch)


def _watch_torch() -> None:
    torch = sys.modules["torch"]
    with suppress(AttributeError):  # a build without torch.distributed, or a stand-in for torch
        _follow(torch.optim.Optimizer, "__init__", _optimizer_built)
        # init_process_group calls this. It cannot be patched itself, as device_mesh has imported it by name.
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
    # Only a step makes this a rank: a script may build an optimizer and then start its ranks.
    if not _missed.optimizer:
        _missed.optimizer = True
        hook = torch.compiler.disable(_optimizer_steps)
        sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(hook)


def _optimizer_steps(*_: Any) -> None:
    if not _missed.backward and _LONE_RANK_VARIABLE not in os.environ and SPOOL_VARIABLE in os.environ:
        _missed.backward = True
        # This may be a trial before the script starts its ranks, so children that join a group still become ranks.
        os.environ[_LONE_RANK_VARIABLE] = str(os.getpid())
        with suppress(Exception):
            _become_a_rank(os.environ[SPOOL_VARIABLE])


def _group_joined(torch: Any) -> None:
    if torch.distributed.get_world_size() > 1:
        spool = os.environ.pop(SPOOL_VARIABLE)
        if os.environ.get(_LONE_RANK_VARIABLE) != str(os.getpid()):
            _become_a_rank(spool)


def _become_a_rank(spool: str) -> None:
    from proflaunch.hook.start import start_hook  # most wrapped processes never need it

    dist = sys.modules["torch.distributed"]
    rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)
    local_rank = next((os.environ[name] for name in _LOCAL_RANK_VARIABLES if name in os.environ), str(rank))
    start_hook(spool, {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": local_rank}, _missed)
