"""Saves an open window when the rank is told to end, and then lets it end as it would have."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist

# How long the main thread gets to reach the handler, before and after its collectives are broken.
_PATIENCE_S = 3.0
_LAST_CHANCE_S = 10.0


class Termination:
    """Handles SIGTERM while armed. A script with a handler of its own keeps it, and we save at its exit."""

    def __init__(self, save: Callable[[], object]) -> None:
        self._save = save
        self._handler = self._on_signal  # one object, so that it can be recognised
        self._postponing = False
        self._pending = False
        self._handled = threading.Event()
        self._wakeup_fd: int | None = None
        os.register_at_fork(after_in_child=self.disarm)

    def arm(self) -> None:
        if not _on_main_thread() or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
            return
        signal.signal(signal.SIGTERM, self._handler)
        if self._wakeup_fd is None:
            reader, self._wakeup_fd = os.pipe()
            os.set_blocking(self._wakeup_fd, False)
            threading.Thread(target=self._watch, args=(reader,), name="proflaunch", daemon=True).start()
        if (scripts_own := signal.set_wakeup_fd(self._wakeup_fd)) != -1:
            signal.set_wakeup_fd(scripts_own)

    def disarm(self) -> None:
        if self._wakeup_fd is None or not _on_main_thread():
            return
        if self._is_armed():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (current := signal.set_wakeup_fd(-1)) != self._wakeup_fd:
            signal.set_wakeup_fd(current)

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Holds the signal back while the profiler is being started, stopped or exported."""
        outer, self._postponing = self._postponing, True
        try:
            yield
        finally:
            self._postponing = outer
            if self._pending and not outer:
                self._save_and_end()

    def _is_armed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self._handler

    def _on_signal(self, _number: int, _frame: Any) -> None:
        if not self._is_armed():
            return  # called in turn by a handler that the script has set since; the ending is its choice
        self._handled.set()
        if self._postponing:
            self._pending = True
        else:
            self._save_and_end()

    def _save_and_end(self) -> None:
        self._pending, self._postponing = False, True
        try:
            self._save()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

    def _watch(self, reader: int) -> None:
        """Python runs a handler only on the main thread, which may be stuck in a collective for good."""
        while signal.SIGTERM not in os.read(reader, 64) or not self._is_armed():
            pass
        time.sleep(_PATIENCE_S)
        if self._handled.is_set() or self._postponing:
            return
        threading.Thread(target=_break_collectives, daemon=True).start()
        if not self._handled.wait(_LAST_CHANCE_S):
            os._exit(128 + signal.SIGTERM)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _break_collectives() -> None:
    """Makes every wait of this dying process fail, which returns the main thread to Python."""
    # gloo cannot be aborted, but it fails when its connections close.
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                with socket.socket(fileno=os.dup(int(descriptor))) as connection:
                    if connection.family != socket.AF_UNIX and connection.getpeername():
                        connection.shutdown(socket.SHUT_RDWR)
    with suppress(Exception):
        dist.distributed_c10d._abort_process_group()
