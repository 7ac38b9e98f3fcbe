"""Runs work on a thread of the hook's own, so that a disk or a device that blocks cannot block the job."""

import _thread
import signal
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

SPOOL_TIMEOUT_S = 5.0  # a spool that takes longer to answer is treated as frozen


def start_thread(function: Callable[[], object]) -> None:
    """Starts a daemon thread that takes no signals and is not in `threading.enumerate()`, which scripts join."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        _thread.start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Task:
    """One call on a worker. Unlike a Future, it can be used in a signal handler without deadlock."""

    def __init__(self, action: Callable[[], Any]) -> None:
        self._action = action
        self._finished: SimpleQueue[None] = SimpleQueue()
        self.is_done = False
        self.result: Any = None
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            self.result = self._action()
        except Exception as error:
            self.error = error
        self.is_done = True
        self._finished.put(None)

    def wait(self, timeout_s: float) -> bool:
        """Returns whether the call has ended."""
        if not self.is_done:
            with suppress(Empty):
                self._finished.get(timeout=timeout_s)
        return self.is_done


class Worker:
    """Runs tasks in order. Its thread starts at once, since some Pythons refuse to start one at exit."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        start_thread(self._serve)

    def submit(self, action: Callable[[], Any]) -> Task:
        self._tasks.put(task := Task(action))
        return task

    def _serve(self) -> None:
        while True:
            self._tasks.get().run()
