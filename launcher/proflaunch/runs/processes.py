"""Finds a job's processes in /proc, although an id may have passed to another process."""

import os
from pathlib import Path


def is_rank_of(pid: int, spool: Path) -> bool:
    """Our own ranks have the spool in their arguments, and wrapped ones in their environment."""
    return any(os.fsencode(spool) in _about(pid, part) for part in ("cmdline", "environ"))


def is_alive(pid: int) -> bool:
    return _status(pid)[:1] not in ([], [b"Z"], [b"X"])


def start_time(pid: int) -> int | None:
    """Returns when a live process started, in clock ticks since boot."""
    status = _status(pid)
    return int(status[19]) if status and status[0] not in (b"Z", b"X") else None


def any_process_has(variable: str, value: str) -> bool:
    """Tells whether a live process was started with this in its environment."""
    entry = os.fsencode(f"{variable}={value}")
    return any(entry in _about(int(pid), "environ").split(b"\0") for pid in os.listdir("/proc") if pid.isdecimal())


def _status(pid: int) -> list[bytes]:
    return _about(pid, "stat").rpartition(b")")[2].split()


def _about(pid: int, part: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{part}").read_bytes()
    except OSError:
        return b""
