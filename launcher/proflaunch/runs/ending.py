"""How a job ended, and which rank failed first."""

import signal
from collections.abc import Iterable
from dataclasses import dataclass

from proflaunch.runs.record import RankRecord


@dataclass
class JobEnd:
    status: int
    reason: str = ""  # empty when the job succeeded
    time_ns: int = 0
    signalled: bool = False  # the launcher got a stop or warning signal, so SIGKILL may follow soon
    signal_number: int = 0  # of that signal, where the status may not show it


def first_failure(failures: list[tuple[int, int]], records: list[RankRecord]) -> JobEnd:
    """Returns the failure of the rank that failed first, not of a peer that lost its connection or was then killed."""
    latest = {record.rank: record for record in records}
    recorded = [latest[rank] for rank, _ in failures if rank in latest and latest[rank].exit_status]
    earliest = min(recorded, key=lambda record: record.exit_time_ns or 0, default=None)
    rank, code = failures[0]
    # A rank that died without recording a status came first, unless another's is not 1, which a lost connection gives.
    if earliest and (earliest.exit_status != 1 or latest.get(rank) in recorded):
        end = process_end(f"rank {earliest.rank}", earliest.exit_status or 1)
        end.time_ns = earliest.exit_time_ns or 0
        return end
    return process_end(f"rank {rank}", code)


def first_of_nodes(ends: Iterable[JobEnd]) -> JobEnd:
    """Returns the first failure. Status 1 sorts last, as other nodes' ranks exit with it on losing their connection."""
    return min(ends, key=lambda end: (end.status == 0, end.status == 1, end.signalled, end.time_ns), default=JobEnd(0))


def process_end(who: str, return_code: int) -> JobEnd:
    if return_code < 0:
        return JobEnd(128 - return_code, f"{who} was killed by {signal_name(-return_code)}")
    return JobEnd(return_code, f"{who} exited with status {return_code}" if return_code else "")


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
