"""Finds a job's processes in /proc, allowing for process ids that have been reused."""

import os
import time
from pathlib import Path


def is_rank_of(pid: int, spool: Path) -> bool:
    """Tells whether the process names the spool in its arguments (under `run`) or environment (under `wrap`)."""
    return any(os.fsencode(spool) in _read_proc(pid, part) for part in ("cmdline", "environ"))


def is_alive(pid: int) -> bool:
    return start_time(pid) is not None


def start_time(pid: int) -> int | None:
    """Returns when a live process started, in clock ticks since boot."""
    status = _stat_fields(pid)
    return int(status[19]) if status and status[0] not in (b"Z", b"X") else None


def has_children(pid: int) -> bool:
    return any(is_alive(each) for each in _all_pids() if _parent(each) == pid)


def any_process_has(variable: str, value: str, started_after: float = 0.0) -> bool:
    """Tells whether a process with variable=value, whose parent lacks it, started after the given Unix time."""
    entry, booted = os.fsencode(f"{variable}={value}"), time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    having = {pid for pid in _all_pids() if entry in _read_proc(pid, "environ").split(b"\0")}
    starts = (start_time(pid) for pid in having if _parent(pid) not in having)
    return any(ticks and booted + ticks / os.sysconf("SC_CLK_TCK") > started_after for ticks in starts)


def _parent(pid: int) -> int | None:
    return int(fields[1]) if (fields := _stat_fields(pid)) else None


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _stat_fields(pid: int) -> list[bytes]:
    return _read_proc(pid, "stat").rpartition(b")")[2].split()


def _read_proc(pid: int, part: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{part}").read_bytes()
    except OSError:
        return b""
