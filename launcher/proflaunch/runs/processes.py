"""Finds a job's processes in /proc, allowing for process ids that have been reused."""

import os
from pathlib import Path


def is_rank_of(pid: int, spool: Path) -> bool:
    """Tells whether the process names the spool in its arguments (under `run`) or environment (under `wrap`)."""
    return any(os.fsencode(spool) in _read_proc(pid, part) for part in ("cmdline", "environ"))


def is_alive(pid: int) -> bool:
    return _stat_fields(pid)[:1] not in ([], [b"Z"], [b"X"])


def start_time(pid: int) -> int | None:
    """Returns when a live process started, in clock ticks since boot."""
    status = _stat_fields(pid)
    return int(status[19]) if status and status[0] not in (b"Z", b"X") else None


def any_process_has(variable: str, value: str) -> bool:
    """Tells whether a live process was started with this variable and value in its environment."""
    entry = os.fsencode(f"{variable}={value}")
    return any(entry in _read_proc(int(pid), "environ").split(b"\0") for pid in os.listdir("/proc") if pid.isdecimal())


def _stat_fields(pid: int) -> list[bytes]:
    return _read_proc(pid, "stat").rpartition(b")")[2].split()


def _read_proc(pid: int, part: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{part}").read_bytes()
    except OSError:
        return b""
