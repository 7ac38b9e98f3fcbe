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
    """Keeps this rank's connections open until its peers have saved."""
    if not is_distributed() or not DEFAULT_STORE.find():
        return
    deadline = time.monotonic() + _TIMEOUT_S
    with suppress(RuntimeError):  # a store hosted by a rank goes when that rank does
        arrived = job_store().add("proflaunch/stop_after", 1)
        while arrived < dist.get_world_size() and time.monotonic() < deadline:
            time.sleep(0.05)
            arrived = job_store().add("proflaunch/stop_after", 0)
