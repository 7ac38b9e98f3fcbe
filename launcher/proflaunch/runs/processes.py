"""Tells whether a rank's process is still there, although its id may have passed to another."""

import os
from pathlib import Path


def is_rank_of(pid: int, spool: Path) -> bool:
    """Our own ranks have the spool in their arguments, and wrapped ones in their environment."""
    return any(os.fsencode(spool) in _about(pid, part) for part in ("cmdline", "environ"))


def is_alive(pid: int) -> bool:
    return bool(_about(pid, "cmdline"))


def _about(pid: int, part: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{part}").read_bytes()
    except OSError:
        return b""
