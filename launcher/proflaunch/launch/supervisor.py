"""Runs a command to its end: passes signals on, leaves no process behind, and finds the job's true status."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from proflaunch.launch.signals import ENDING_SIGNALS, WARNING_SIGNALS, handling, scheduler_signals_everyone
from proflaunch.runs.ending import JobEnd, first_failure, process_end, signal_name
from proflaunch.runs.processes import is_alive
from proflaunch.runs.spool import Spool

_POLL_INTERVAL_S = 1.0
_FRESHEN_INTERVAL_S = 3600.0
_SAVING_TIME_S = 15.0
_POLLS_WITHOUT_RANKS = 3


@dataclass
class Command:
    """What starts the ranks."""

    words: list[str]
    name: str = "torchrun"
    environment: Mapping[str, str] | None = None  # None for our own

    @property
    def is_torchrun(self) -> bool:
        return self.name == "torchrun"


def supervise(command: Command, spool: Spool, on_poll: Callable[[], None]) -> JobEnd:
    passed_on: list[int] = []
    warned, interrupts = False, 0
    idle_polls, freshened_at = 0, time.monotonic()
    # In a session of its own, so that Ctrl-C reaches it once, through us.
    child = subprocess.Popen(command.words, env=command.environment, start_new_session=True)

    def signal_group(number: int) -> None:
        with suppress(ProcessLookupError):  # a shell passes nothing on to the torchrun that it runs
            os.killpg(child.pid, number)

    def pass_on(number: int, _frame: Any) -> None:
        nonlocal interrupts
        interrupts += number == signal.SIGINT
        # A second signal would interrupt the script's handler. Only SIGHUP may have been taken as no end.
        may_live_on = passed_on == [signal.SIGHUP] and number != signal.SIGHUP and not command.is_torchrun
        if not passed_on or may_live_on:
            passed_on.append(number)
            signal_group(number)
        elif interrupts > 1:  # a second Ctrl-C is impatience; a scheduler's second SIGTERM is not
            signal_group(signal.SIGKILL)

    def pass_warning_on(number: int, _frame: Any) -> None:
        nonlocal warned
        warned = True
        if not scheduler_signals_everyone():
            child.send_signal(number)

    with handling(ENDING_SIGNALS, pass_on), handling(WARNING_SIGNALS, pass_warning_on):
        while child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_INTERVAL_S)
            with suppress(Exception):  # only warnings are shown here, and all are shown again at the end
                if time.monotonic() - freshened_at > _FRESHEN_INTERVAL_S:
                    freshened_at = time.monotonic()
                    spool.keep_fresh()
                on_poll()
            with suppress(OSError, ValueError):  # trouble with the spool is no reason to abandon the job
                idle_polls = idle_polls + 1 if passed_on and not _any_rank_runs(spool) else 0
            if idle_polls > _POLLS_WITHOUT_RANKS and command.is_torchrun:
                child.kill()  # torchrun hears no signal while it waits for the other nodes to finish
        if child.returncode or passed_on:
            _end_survivors(spool, lambda: interrupts > 1)
    if passed_on:
        end = JobEnd(128 + passed_on[-1], f"the job was ended by {signal_name(passed_on[-1])}")
    elif failures := spool.failures():
        end = first_failure(failures, [rank.record for rank in spool.ranks()])
    else:
        end = process_end(command.name, child.returncode)
    end.signalled = bool(passed_on) or warned
    return end


def _end_survivors(spool: Spool, is_impatient: Callable[[], bool]) -> None:
    """Ranks lead process groups of their own, which outlive a torchrun that is killed and a rank that crashes."""
    records = [rank.record for rank in spool.current_ranks()]
    for record in records:
        if spool.runs(record):
            with suppress(OSError):
                os.kill(record.pid, signal.SIGTERM)
    deadline = time.monotonic() + _SAVING_TIME_S
    while any(spool.runs(each) for each in records) and time.monotonic() < deadline and not is_impatient():
        time.sleep(0.05)
    for record in records:
        if spool.runs(record) or not is_alive(record.pid):  # or else the id has passed to another
            with suppress(OSError):
                os.killpg(record.pid, signal.SIGKILL)


def _any_rank_runs(spool: Spool) -> bool:
    return any(spool.runs(rank.record) for rank in spool.ranks())
