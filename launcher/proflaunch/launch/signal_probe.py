"""Finds out whether a signal was sent to the launcher alone, or has reached the command too.

A process cannot see whether a signal was sent to it, to its group or, as schedulers do, to every process. So a small
probe process runs beside the command, and is asked whether it got the signal as well.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

# All its signals are blocked. For each byte that it reads, it lists those that have come, and then a zero.
_CODE = """\
import os, signal
while os.read(0, 1):
    while info := signal.sigtimedwait(signal.valid_signals(), 0):
        os.write(1, bytes([info.si_signo]))
    os.write(1, bytes(1))
"""
POLL_INTERVAL_S = 0.1  # how often to call `signals`
_SAME_SIGNAL_S = 0.2  # a scheduler signals the processes one after another
_FORGET_INTERVAL_S = 1.0
_ANSWER_TIMEOUT_S = 2.0


class SignalProbe:
    def __init__(self) -> None:
        self._received: deque[tuple[int, float]] = deque()
        self._seen_at: dict[int, float] = {}
        self._asked_at = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None

    def note(self, number: int, _frame: object) -> None:
        """The launcher's signal handler."""
        self._received.append((number, time.monotonic()))

    def start(self, words: Sequence[str], new_session: bool) -> None:
        """Starts the probe, with the command's words as arguments, so that `pkill -f` matches both or neither."""
        command = [os.path.realpath(sys.executable), "-ISc", _CODE, *words]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with suppress(OSError):  # every signal is then passed on
                self._process = subprocess.Popen(
                    command,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=new_session,
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()

    def signals(self) -> Iterator[tuple[int, bool]]:
        """Yields each signal that the launcher has received since the last call, and whether the probe got it too."""
        if not self._received and time.monotonic() - self._asked_at > _FORGET_INTERVAL_S:
            self._ask()  # so that an old signal, which we never got, is not taken for a new one
        while self._received:
            number, received_at = self._received.popleft()
            self._ask()
            if not self._saw(number, received_at):
                time.sleep(max(0.0, received_at + _SAME_SIGNAL_S - time.monotonic()))
                self._ask()
            yield number, self._saw(number, received_at)

    def _saw(self, number: int, received_at: float) -> bool:
        return number in self._seen_at and self._seen_at[number] > received_at - _SAME_SIGNAL_S

    def _ask(self) -> None:
        if self._process and self._process.stdin and (answers := self._process.stdout):
            with suppress(OSError):  # it has been killed
                self._process.stdin.write(b"?")
                while select.select([answers], [], [], _ANSWER_TIMEOUT_S)[0] and any(answer := answers.read(1)):
                    self._seen_at[answer[0]] = time.monotonic()
        self._asked_at = time.monotonic()
