"""How a job ended, and which rank is to blame."""

import signal
from collections.abc import Iterable
from dataclasses import dataclass

from proflaunch.runs.record import RankRecord


@dataclass
class JobEnd:
    status: int
    reason: str = ""  # empty when the job succeeded
    time_ns: int = 0
    signalled: bool = False  # we were told to stop or warned of it, so SIGKILL may be near


def first_failure(failures: list[tuple[int, int]], records: list[RankRecord]) -> JobEnd:
    """The rank that failed first, not a peer that then lost its connection or was ended by torchrun."""
    latest = {record.rank: record for record in records}
    said = [latest[rank] for rank, _ in failures if rank in latest and latest[rank].exit_status]
    earliest = min(said, key=lambda record: record.exit_time_ns or 0, default=None)
    rank, code = failures[0]
    # A rank that died without a word came first, unless another chose a status: a lost connection gives 1.
    if earliest and (earliest.exit_status != 1 or latest.get(rank) in said):
        end = process_end(f"rank {earliest.rank}", earliest.exit_status or 1)
        end.time_ns = earliest.exit_time_ns or 0
        return end
    return process_end(f"rank {rank}", code)


def first_of_nodes(ends: Iterable[JobEnd]) -> JobEnd:
    """Status 1 comes last, as that is what ranks on other nodes get when they lose their connection."""
    return min(ends, key=lambda end: (end.status == 0, end.status == 1, end.signalled, end.time_ns), default=JobEnd(0))


def process_end(who: str, return_code: int) -> JobEnd:
    if return_code < 0:
        return JobEnd(128 - return_code, f"{who} was killed by {signal_name(-return_code)}")
    return JobEnd(return_code, f"{who} exited with status {return_code}" if return_code else "")


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
