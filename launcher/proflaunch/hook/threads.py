"""Runs code on one of the script's threads. torch's profiler can be stopped only on the thread that started it."""

import ctypes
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
    """Runs an action on the main thread when that next runs Python. Keep the object until then."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def request(self) -> None:
        # PyObject_IsTrue calls __bool__. Unlike a ctypes callback, it lets a KeyboardInterrupt through to the script.
        ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(self))

    def __bool__(self) -> bool:
        self._action()
        return False
