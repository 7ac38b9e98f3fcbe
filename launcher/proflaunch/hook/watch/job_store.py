"""torch.distributed's key-value store, through which ranks can agree without a collective."""

import time
from contextlib import suppress
from typing import Any

import torch.distributed as dist

from proflaunch.hook.torch_compat import DEFAULT_STORE
from proflaunch.hook.watch.layout import is_distributed

_TIMEOUT_S = 300.0


def job_store() -> Any:
    return DEFAULT_STORE.find()()


def wait_for_all_ranks() -> None:
    """Waits until every rank has saved its trace, so that no peer loses its connection to this one before then."""
    if not is_distributed() or not DEFAULT_STORE.find():
        return
    deadline = time.monotonic() + _TIMEOUT_S
    with suppress(RuntimeError):  # the store ends with the rank that hosts it
        arrived = job_store().add("proflaunch/stop_after", 1)
        while arrived < dist.get_world_size() and time.monotonic() < deadline:
            time.sleep(0.05)
            arrived = job_store().add("proflaunch/stop_after", 0)
