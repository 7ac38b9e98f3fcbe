"""Waits for the rank's device for a limited time. A synchronize blocks for ever if a peer never joins a collective."""

import time
from collections.abc import Callable

import torch

from proflaunch.hook.background import Worker
from proflaunch.hook.session import RankSession
from proflaunch.hook.watch.abort import abort_groups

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
        sync = self._worker.submit(_synchronize_npu() if device == "npu" else _synchronize_cuda)
        deadline = time.monotonic() + limit_s
        while not sync.wait(_POLL_INTERVAL_S):
            if self._is_ending():
                if not sync.wait(_BEFORE_ABORT_S):
                    abort_groups()
                    sync.wait(_AFTER_ABORT_S)
                break
            if time.monotonic() > deadline:
                break
        if sync.error:
            cause = str(sync.error).strip().partition("\n")[0]
            message = f"the device reported an error ({cause}), so the last step may lack kernels."
            self._session.warn("device_error", message)
        return sync.is_done


def _synchronize_cuda() -> None:
    """Waits for the GPUs that the process uses. Asking any other, such as the default GPU 0, would open it."""
    is_in_use = getattr(torch._C, "_cuda_hasPrimaryContext", torch.cuda.memory_reserved)
    for index in range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ():
        if is_in_use(index):
            torch.cuda.synchronize(index)


def _synchronize_npu() -> Callable[[], None]:
    """Returns a function that waits for the calling thread's NPU, which is the one that torch_npu profiles."""
    npu = torch.npu
    index = npu.current_device() if hasattr(npu, "current_device") and npu.is_initialized() else None

    def synchronize() -> None:
        if index is not None and hasattr(npu, "set_device"):
            npu.set_device(index)  # a new thread would open NPU 0
        npu.synchronize()

    return synchronize
