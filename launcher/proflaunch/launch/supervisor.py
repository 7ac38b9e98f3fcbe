"""Runs torchrun to its end: passes signals on, and finds the job's true status."""

import os
import signal
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import replace
from typing import Protocol

from proflaunch.launch.signal_probe import POLL_INTERVAL_S, SignalProbe
from proflaunch.launch.signals import ENDING_SIGNALS, PASS_ON_REQUESTS, WARNING_SIGNALS, handling, restore_sigchld
from proflaunch.runs.ending import JobEnd, first_failure, process_end, signal_name
from proflaunch.runs.processes import has_children
from proflaunch.runs.spool import Spool

_SHUTDOWN_S = 30.0  # as long as torchrun gives its ranks
_WITHOUT_RANKS_S = 4.0


class Job(Protocol):
    """The process that starts the ranks: torchrun, or a wrapped command."""

    def run(self) -> JobEnd:
        """Runs it to its end. This touches no disk, so signals are passed on even if the spool is frozen."""

    def outcome(self, spool: Spool, end: JobEnd) -> tuple[JobEnd, bool]:
        """Returns how the job ended, corrected from the spool, and whether ranks still run in the background."""


class TorchrunJob:
    def __init__(self, words: list[str]) -> None:
        self._words = words
        self._ended_by: int | None = None
        self._warned_by = 0
        self._interrupts = 0

    def run(self) -> JobEnd:
        with closing(SignalProbe()) as probe, handling((*ENDING_SIGNALS, *WARNING_SIGNALS), probe.note):
            restore_sigchld()
            # In a session of its own, so that Ctrl-C reaches it once, through us.
            self._child = subprocess.Popen(self._words, start_new_session=True, close_fds=False)
            probe.start(self._words, new_session=True)
            needed_at = time.monotonic()
            while self._child.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    self._child.wait(POLL_INTERVAL_S)
                for number, reached_all in probe.signals():
                    self._pass_on(number, reached_all)
                if self._ended_by is None or has_children(self._child.pid):
                    needed_at = time.monotonic()
                elif time.monotonic() - needed_at > _WITHOUT_RANKS_S:
                    self._child.kill()  # torchrun ignores signals while it waits for the other nodes to finish
        if self._ended_by:
            reason = f"the job was ended by {signal_name(self._ended_by)}"
            return JobEnd(128 + self._ended_by, reason, signalled=True, signal_number=self._ended_by)
        end = process_end("torchrun", self._child.returncode)
        return replace(end, signalled=bool(self._warned_by), signal_number=self._warned_by)

    def outcome(self, spool: Spool, end: JobEnd) -> tuple[JobEnd, bool]:
        if self._child.returncode:
            self._end_orphans(spool)
        if self._ended_by is None and (failures := spool.failures()):
            end = replace(first_failure(failures, [rank.record for rank in spool.ranks()]), signalled=end.signalled)
        return end, False

    def _pass_on(self, number: int, reached_all: bool) -> None:
        if number in WARNING_SIGNALS:
            self._warned_by = number
            if not reached_all:
                self._child.send_signal(PASS_ON_REQUESTS[signal.Signals(number)])
            return
        if number == signal.SIGINT:
            self._interrupts += 1
        if self._ended_by is None:  # a second signal would interrupt the script's handler
            self._ended_by = number
            if not reached_all:
                self._child.send_signal(number)
        elif self._interrupts > 1:  # a second Ctrl-C kills the job; a scheduler's second SIGTERM does not
            self._child.kill()

    def _end_orphans(self, spool: Spool) -> None:
        """Ends ranks that have outlived torchrun, as it would have. The children of a rank that has ended are left."""
        records = [rank.record for rank in spool.current_ranks()]

        def signal_ranks(number: int) -> None:
            for record in filter(spool.runs, records):
                with suppress(OSError):
                    os.killpg(record.pid, number)  # each leads a group of its own

        if self._interrupts < 2:
            if self._ended_by is None:
                signal_ranks(signal.SIGTERM)
            deadline = time.monotonic() + _SHUTDOWN_S
            while any(map(spool.runs, records)) and time.monotonic() < deadline:
                time.sleep(0.05)
        signal_ranks(signal.SIGKILL)
