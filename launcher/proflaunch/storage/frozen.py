"""Times out work that is blocked on a frozen disk or mount, where not even a signal can interrupt a call."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from proflaunch.errors import ProflaunchError

T = TypeVar("T")

_POLL_INTERVAL_S = 0.1
_MARGIN_S = 1.0  # lets a store's own deadline expire first, since its message is more specific
_AFTER_SIGNAL_S = 5.0


class FrozenError(ProflaunchError):
    """The work timed out. Its thread is still blocked, and has been abandoned."""


class WatchedThread(threading.Thread):
    """The thread that runs the work, so that the main thread is free to time it and handle signals."""


def unless_frozen(
    work: Callable[[], T], where: str, timeout_s: float, is_signalled: Callable[[], bool] = lambda: False
) -> T:
    """Returns what `work` returns, or raises FrozenError once it has used no CPU time at all for `timeout_s`.

    So any blocked call is detected, and work that is only slow never times out. After a signal the limit is 5 s.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = WatchedThread(target=run, daemon=True)
    thread.start()
    is_interrupted, idle_s, last_used = False, 0.0, None
    while not outcome.done():
        try:
            wait([outcome], _POLL_INTERVAL_S)
            used = _cpu_times_of_others()
        except KeyboardInterrupt:
            if is_interrupted:
                raise
            is_interrupted = True  # raise it in the worker thread, so that the work can clean up
            ident = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(KeyboardInterrupt))
            continue
        idle_s = idle_s + _POLL_INTERVAL_S if used == last_used else 0.0
        last_used = used
        limit_s = min(timeout_s, _AFTER_SIGNAL_S) if is_interrupted or is_signalled() else timeout_s
        if idle_s > limit_s + _MARGIN_S and not outcome.done():
            raise FrozenError(f"{where} did not respond in {limit_s:g} s")
    thread.join()
    return outcome.result()


def leave_blocked_work(status: int) -> int:
    """Returns `status`, or exits with it at once if work is still blocked, since a normal exit might hang."""
    if any(isinstance(thread, WatchedThread) for thread in threading.enumerate()):
        os._exit(status)
    return status


def _cpu_times_of_others() -> list[int]:
    """Returns the CPU time of each other thread, and of each worker process."""
    threads = {int(name) for name in os.listdir("/proc/self/task")} - {threading.get_native_id()}
    multiprocessing = sys.modules.get("multiprocessing.process")
    workers = [child.pid for child in list(getattr(multiprocessing, "_children", ())) if child.pid]
    times = []
    # Linux's ids for the CPU clocks. Unlike pthread_getcpuclockid, they are safe if a thread has just ended.
    for clock in sorted([~thread << 3 | 6 for thread in threads] + [~pid << 3 | 2 for pid in workers]):
        with suppress(OSError):
            times.append(time.clock_gettime_ns(clock))
    return times
