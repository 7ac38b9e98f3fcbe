"""Stops the profiler that a forked child, such as a DataLoader worker, inherits."""

import ctypes
import os
import sys
from collections.abc import Callable

from proflaunch.hook.torch_compat import ENABLE_RECORDING


def protect_forked_children(is_recording: Callable[[], bool]) -> None:
    """Registers the handler for forks. Call this once, when the profiler is first used."""

    def in_child() -> None:
        if is_recording() and (enable_recording := ENABLE_RECORDING.find()):
            enable_recording(False)  # or else it would record every operator for as long as it lives
            if "Context" in type(sys.getprofile()).__name__:  # the tracer of with_stack
                sys.setprofile(None)
        skip_native_destructors()  # Kineto's destructor would hang, waiting for a thread that the child lacks

    os.register_at_fork(after_in_child=in_child)


def skip_native_destructors() -> None:
    """Makes the process end, with its own status, as soon as Python has shut down and C's streams are flushed."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # glibc, which runs these in reverse order
        libc.on_exit(libc._exit, None)
        libc.__cxa_atexit(libc.fflush, None, None)
