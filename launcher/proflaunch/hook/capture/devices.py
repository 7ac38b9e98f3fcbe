"""Waits for the rank's device for a limited time. A synchronize blocks for ever if a peer never joins a collective."""

import time
from collections.abc import Callable

import torch

from proflaunch.accelerators import ACCELERATORS
from proflaunch.hook.background import Worker
from proflaunch.hook.session import RankSession
from proflaunch.hook.watch.abort import abort_groups
from proflaunch.hook.watch.device_times import devices_in_use

_POLL_INTERVAL_S = 0.05
_BEFORE_ABORT_S = 3.0
_AFTER_ABORT_S = 5.0


class DeviceWaiter:
    def __init__(self, session: RankSession, is_ending: Callable[[], bool]) -> None:
        """`is_ending` tells whether a signal is about to end the process, whose collectives may then be aborted."""
        self._session = session
        self._is_ending = is_ending
        self._worker = Worker()

    def wait(self, device: str, limit_s: float) -> bool:
        """Returns whether the device's queue has ended, with an error or without."""
        synchronize, has_given_up = _synchronizer(device), False
        # Queued behind an earlier wait that is stuck, this one must not run after we have stopped waiting.
        sync = self._worker.submit(lambda: None if has_given_up else synchronize())
        deadline = time.monotonic() + limit_s
        while not sync.wait(_POLL_INTERVAL_S):
            if self._is_ending():
                if not sync.wait(_BEFORE_ABORT_S):
                    abort_groups()
                    sync.wait(_AFTER_ABORT_S)
                break
            if time.monotonic() > deadline:
                break
        is_idle, has_given_up = sync.is_done, True  # in this order, since a skipped task is done too
        if sync.error:
            cause = str(sync.error).strip().partition("\n")[0]
            message = f"the device reported an error ({cause}), so the last step may lack kernels."
            self._session.warn("device_error", message)
        return is_idle


def _synchronize_all_in_use(device: str) -> None:
    for index in devices_in_use(device):
        getattr(torch, device).synchronize(index)


def _synchronizer(device: str) -> Callable[[], None]:
    """Returns a function for another thread, which waits for the devices that this thread's profiler records."""
    if not ACCELERATORS[device].profiles_current_device:
        return lambda: _synchronize_all_in_use(device)
    module = getattr(torch, device)
    index = module.current_device() if hasattr(module, "current_device") and module.is_initialized() else None

    def synchronize() -> None:
        if index is not None and hasattr(module, "set_device"):
            module.set_device(index)  # a new thread would open device 0
        module.synchronize()

    return synchronize
