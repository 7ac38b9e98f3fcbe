"""Saves an open window when the rank is told to end, and then lets it end as it would have."""

import ctypes
import importlib
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from proflaunch.hook.background import start_thread
from proflaunch.hook.threads import is_main_thread
from proflaunch.hook.watch.abort import abort_groups, close_connections

_signal: Any = importlib.import_module("_signal")  # the signal module calls this, so patching it covers every import
_set_handler, _get_handler = _signal.signal, _signal.getsignal
# Sees a handler that was installed in C, such as faulthandler's, which Python reports as the default action.
_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))

# A scheduler's warning signals end a script that has no handler for them, just as SIGTERM does.
_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# Seconds after the signal. The first three apply to a main thread that is stuck, the last to one that is saving.
_ABORT_S, _DISCONNECT_S, _STUCK_LIMIT_S, _SAVING_LIMIT_S = 3.0, 4.0, 13.0, 25.0
_POLL_INTERVAL_S = 0.1
_DEFAULT_RESTORED = 128  # added to a signal's number, in the pipe of signals received


class Termination:
    """Handles the signals while armed. A script with a handler of its own keeps it, and we save at its exit.

    Such a handler often ends by restoring the default action and raising the signal again, which skips atexit.
    So while armed, we also take the place of a default action that the script restores. To the script, our handler
    always looks like the default action.
    """

    def __init__(self, save: Callable[[], object]) -> None:
        self._save = save
        self._handler = self._on_signal  # one object, so that it can be recognized
        self._postponing = False
        self._received: int | None = None
        self._is_armed = False
        self._wakeup_fd: int | None = None
        self._pythons_handler: int | None = None  # the C function behind every Python handler
        self._unread_restores: Counter[int] = Counter()
        self._masks: dict[int, set[Any]] = {}  # of the threads that are forking
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._restore_in_child)

    @property
    def is_ending(self) -> bool:
        return self._received is not None

    def arm(self) -> None:
        if not is_main_thread() or self._is_armed:
            return
        if self._wakeup_fd is None:
            reader, self._wakeup_fd = os.pipe()
            os.set_blocking(self._wakeup_fd, False)
            start_thread(lambda: self._watch(reader))
        if (scripts_own := signal.set_wakeup_fd(self._wakeup_fd)) != -1:
            signal.set_wakeup_fd(scripts_own)
            return  # without it we could not end a process whose main thread is stuck, so no handler is installed
        self._is_armed = True
        for number in _SIGNALS:
            if _native_handler(number) is None:
                self._install(number)
        _signal.signal, _signal.getsignal = self._set_for_script, self._get_for_script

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

    def _block(self) -> None:
        """Holds signals back across a fork. Until the child has dropped our pipe, its signals would look like ours."""
        if self._is_armed:
            self._masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, ())
            signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # apart, as a script's handler may raise from this

    def _unblock(self) -> None:
        if (mask := self._masks.pop(threading.get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _restore_in_child(self) -> None:
        self._restore()
        self._unblock()

    def _install(self, number: int) -> Any:
        previous = _set_handler(number, self._handler)
        self._pythons_handler = _native_handler(number)
        return previous

    def _restore(self) -> None:
        if not self._is_armed or not is_main_thread():
            return
        self._is_armed = False
        _signal.signal, _signal.getsignal = _set_handler, _get_handler
        for number in filter(self._handles, _SIGNALS):
            _set_handler(number, _signal.SIG_DFL)
        if (current := signal.set_wakeup_fd(-1)) != self._wakeup_fd:
            signal.set_wakeup_fd(current)

    def _set_for_script(self, number: int, handler: Any) -> Any:
        if number in _SIGNALS and handler == signal.SIG_DFL and self._wakeup_fd is not None:
            # Signals that are in the pipe ahead of this mark went to the script's handler.
            self._unread_restores[number] += 1
            with suppress(OSError):
                os.write(self._wakeup_fd, bytes([_DEFAULT_RESTORED + number]))
            previous = self._install(number)
        else:
            previous = _set_handler(number, handler)
        return _signal.SIG_DFL if previous is self._handler else previous

    def _get_for_script(self, number: int) -> Any:
        return _signal.SIG_DFL if (handler := _get_handler(number)) is self._handler else handler

    def _handles(self, number: int) -> bool:
        return _get_handler(number) is self._handler and _native_handler(number) == self._pythons_handler

    def _on_signal(self, number: int, _frame: Any) -> None:
        self._received = self._received or number
        if not self._postponing:
            self._save_and_end(self._received)

    def _save_and_end(self, number: int) -> None:
        self._postponing = True
        try:
            self._save()
        finally:
            if is_main_thread():
                _set_handler(number, _signal.SIG_DFL)
                os.kill(os.getpid(), number)
            os._exit(128 + number)

    def _watch(self, reader: int) -> None:
        """Ends the process in time. Python runs a handler only on the main thread, which may be stuck for good."""
        number = self._next_signal(reader)
        # Polls are counted, not timed: an export holds the GIL for as long as it takes, and is not stuck.
        for poll in range(round(_SAVING_LIMIT_S / _POLL_INTERVAL_S)):
            time.sleep(_POLL_INTERVAL_S)
            stuck_s = poll * _POLL_INTERVAL_S if self._received is None else 0
            if stuck_s >= _ABORT_S:
                abort_groups()
            if stuck_s >= _DISCONNECT_S:
                close_connections()
            if stuck_s >= _STUCK_LIMIT_S and not self._postponing:
                break
        os._exit(128 + number)

    def _next_signal(self, reader: int) -> int:
        """Waits for a signal that is ours to handle. A script that handles one needs its collectives to checkpoint."""
        while True:
            number = os.read(reader, 1)[0]
            if number > _DEFAULT_RESTORED:
                self._unread_restores[number - _DEFAULT_RESTORED] -= 1
            elif self._handles(number) and not self._unread_restores[number]:
                return number
