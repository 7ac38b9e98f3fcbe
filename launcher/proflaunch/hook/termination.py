"""Saves an open window when the rank is told to end, and then lets it end as it would have."""

import importlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist

_signal: Any = importlib.import_module("_signal")  # what signal.signal calls, however a script has imported that

# A scheduler's warnings end a script that has no handler for them, just as SIGTERM does.
_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# How long the main thread gets to reach the handler, before and after its collectives are broken.
_PATIENCE_S = 3.0
_LAST_CHANCE_S = 10.0


class Termination:
    """Handles the signals while armed. A script with a handler of its own keeps it, and we save at its exit.

    Such a handler often ends by restoring the default action and raising the signal again, which skips atexit.
    So while armed, we also stand in for a default action that the script restores.
    """

    def __init__(self, save: Callable[[], object]) -> None:
        self._save = save
        self._handler = self._on_signal  # one object, so that it can be recognised
        self._postponing = False
        self._received: int | None = None
        self._handled = threading.Event()
        self._wakeup_fd: int | None = None
        self._set_handler: Any = None  # the interpreter's own, while we are in its place
        self._scripts_own: set[int] = set()
        os.register_at_fork(after_in_child=self._restore)

    def arm(self) -> None:
        if not _on_main_thread():
            return
        for number in _SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, self._handler)
        if self._set_handler is None:
            self._set_handler, _signal.signal = _signal.signal, self._stand_in_for_default
        if self._wakeup_fd is None:
            reader, self._wakeup_fd = os.pipe()
            os.set_blocking(self._wakeup_fd, False)
            threading.Thread(target=self._watch, args=(reader,), name="proflaunch", daemon=True).start()
        if (scripts_own := signal.set_wakeup_fd(self._wakeup_fd)) != -1:
            signal.set_wakeup_fd(scripts_own)

    def disarm(self) -> None:
        # Slurm and torchrun each send a SIGTERM, and the second must not cut the saving short.
        if self._received is None:
            self._restore()

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Holds the signal back while the profiler is being started, stopped or exported."""
        outer, self._postponing = self._postponing, True
        try:
            yield
        finally:
            self._postponing = outer
            if self._received is not None and not outer:
                self._save_and_end(self._received)

    def _restore(self) -> None:
        if self._wakeup_fd is None or not _on_main_thread():
            return
        if self._set_handler:
            _signal.signal, self._set_handler = self._set_handler, None
        for number in filter(self._is_armed, _SIGNALS):
            signal.signal(number, signal.SIG_DFL)
        if (current := signal.set_wakeup_fd(-1)) != self._wakeup_fd:
            signal.set_wakeup_fd(current)

    def _stand_in_for_default(self, number: int, handler: Any) -> Any:
        if number in _SIGNALS and handler == signal.SIG_DFL:
            self._scripts_own.add(number)
            handler = self._handler
        return self._set_handler(number, handler)

    def _is_armed(self, number: int) -> bool:
        return signal.getsignal(number) is self._handler

    def _on_signal(self, number: int, _frame: Any) -> None:
        if not self._is_armed(number):
            return  # called in turn by a handler that the script has set since; the ending is its choice
        self._handled.set()
        self._received = self._received or number
        if not self._postponing:
            self._save_and_end(self._received)

    def _save_and_end(self, number: int) -> None:
        self._postponing = True
        try:
            self._save()
        finally:
            if _on_main_thread():
                self._restore()
                os.kill(os.getpid(), number)
            os._exit(128 + number)

    def _watch(self, reader: int) -> None:
        """Python runs a handler only on the main thread, which may be stuck in a collective for good."""
        while not self._is_armed(number := os.read(reader, 1)[0]) or number in self._scripts_own:
            pass  # a script that handles the signal needs its collectives for the checkpoint
        if self._handled.wait(_PATIENCE_S) or self._postponing:
            return
        threading.Thread(target=_break_collectives, daemon=True).start()
        if not self._handled.wait(_LAST_CHANCE_S):
            os._exit(128 + number)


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
