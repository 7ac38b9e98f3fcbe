"""Runs code on one of the script's threads. torch's profiler can be stopped only on the thread that started it."""

import signal
import threading
from collections.abc import Callable

_of_thread = threading.local()


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def call_at_thread_end(action: Callable[[], object]) -> None:
    """Runs `action` on the calling thread as that ends. Only a thread's first action is kept."""
    if not is_main_thread() and not hasattr(_of_thread, "at_end"):
        _of_thread.at_end = _AtThreadEnd(action)


class _AtThreadEnd:
    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action
        self._thread = threading.get_native_id()

    def __del__(self, current_thread: Callable[[], int] = threading.get_native_id) -> None:
        if current_thread() == self._thread:  # not after a fork, or for a daemon thread at exit
            self._action()


class MainThreadCall:
    """Runs an action on the main thread, even if that waits in `Thread.join`. It uses SIGURG, which jobs ignore."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._handler = lambda _number, _frame: action()

    def enable(self) -> None:
        if is_main_thread() and signal.getsignal(signal.SIGURG) is signal.SIG_DFL:
            signal.signal(signal.SIGURG, self._handler)

    def disable(self) -> None:
        if is_main_thread() and signal.getsignal(signal.SIGURG) is self._handler:
            signal.signal(signal.SIGURG, signal.SIG_DFL)

    def request(self) -> None:
        if signal.getsignal(signal.SIGURG) is self._handler:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
