"""Runs torchrun to its end: passes signals on, leaves no process behind, and finds the job's true status."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proflaunch.launch.torchrun import agent_command
from proflaunch.runs.record import RankRecord
from proflaunch.runs.spool import FAILURES_FILE, Spool

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_POLL_INTERVAL_S = 1.0


@dataclass
class JobEnd:
    status: int
    reason: str = ""  # empty when the job succeeded


def supervise(arguments: list[str], spool: Spool, on_poll: Callable[[], None]) -> JobEnd:
    received: list[int] = []
    # In a session of its own, so that Ctrl-C reaches it once, through us.
    agent = subprocess.Popen(agent_command(spool.path / FAILURES_FILE, arguments), start_new_session=True)

    def pass_on(number: int, _frame: Any) -> None:
        received.append(number)
        if len(received) == 1:
            agent.send_signal(number)
        elif number == signal.SIGINT:  # a second Ctrl-C is impatience; a scheduler's second SIGTERM is not
            agent.kill()

    with handling(_ENDING_SIGNALS, pass_on):
        while agent.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                agent.wait(_POLL_INTERVAL_S)
            on_poll()
        records = [rank.record for rank in spool.ranks()]
        _kill_survivors(records, spool)
    if received:
        return JobEnd(128 + received[0], f"the job was ended by {_signal_name(received[0])}")
    if failures := spool.failures():
        return first_failure(failures, records)
    if agent.returncode:
        return JobEnd(_status(agent.returncode), f"torchrun {_describe(agent.returncode)}")
    return JobEnd(0)


def first_failure(failures: list[tuple[int, int]], records: list[RankRecord]) -> JobEnd:
    """The rank that failed first, not a peer that then lost its connection or was ended by torchrun."""
    latest = {record.rank: record for record in records}
    said = [latest[rank] for rank, _ in failures if rank in latest and latest[rank].exit_status]
    earliest = min(said, key=lambda record: record.exit_time_ns or 0, default=None)
    rank, code = failures[0]
    # A rank that died without a word came first, unless another chose a status: a lost connection gives 1.
    if earliest and (earliest.exit_status != 1 or latest.get(rank) in said):
        rank, code = earliest.rank, earliest.exit_status or 1
    return JobEnd(_status(code), f"rank {rank} {_describe(code)}")


@contextmanager
def handling(signals: tuple[signal.Signals, ...], handler: Any) -> Iterator[None]:
    """Signals that we were started ignoring, as under nohup, stay ignored."""
    wanted = [number for number in signals if signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def _kill_survivors(records: list[RankRecord], spool: Spool) -> None:
    """Ranks lead process groups of their own, which outlive a torchrun that is killed."""
    for record in records:
        with suppress(OSError):
            # The id may have passed to another process since.
            if os.fsencode(spool.path) in Path(f"/proc/{record.pid}/cmdline").read_bytes():
                os.killpg(record.pid, signal.SIGKILL)


def _status(return_code: int) -> int:
    return 128 - return_code if return_code < 0 else return_code


def _describe(return_code: int) -> str:
    return f"was killed by {_signal_name(-return_code)}" if return_code < 0 else f"exited with status {return_code}"


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
