"""Runs a command under a time limit, and leaves none of its processes behind."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpu_check import Failure

_GRACE_S = 5
_POLL_S = 0.05


@dataclass
class Ending:
    status: int
    output: str
    after_sigterm_s: float | None

    @property
    def last_line(self) -> str:
        return (self.output.strip().splitlines() or ["no output"])[-1]


def execute(
    command: Sequence[object],
    log: Path,
    limit_s: float,
    variables: Mapping[str, str],
    cancel_when: Callable[[], bool] = lambda: False,
) -> Ending:
    """Runs in the log's folder. Sends one SIGTERM as soon as `cancel_when` is true."""
    deadline, cancelled_at = time.monotonic() + limit_s, None
    with log.open("wb") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(list(map(str, command)), cwd=log.parent, env=variables, **streams)
    try:
        while process.poll() is None:
            if time.monotonic() > deadline:
                raise Failure(f"the command behind {log.name} did not end within {max(0, limit_s):.0f} s")
            if cancelled_at is None and cancel_when():
                cancelled_at = time.monotonic()
                process.terminate()
            time.sleep(_POLL_S)
    finally:
        if process.poll() is None:
            _end(process)
    after_sigterm_s = None if cancelled_at is None else time.monotonic() - cancelled_at
    return Ending(process.returncode, log.read_text(errors="replace"), after_sigterm_s)


def _end(process: subprocess.Popen[bytes]) -> None:
    """Ends it and its descendants one by one, since torchrun gives each rank a process group of its own."""
    family = _family(process.pid)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_S)
    for pid in family | (_family(process.pid) if process.returncode is None else set()):
        if pid != process.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    process.kill()
    with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver cannot be killed
        process.wait(_GRACE_S)


def _family(ancestor: int) -> set[int]:
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parents[int(path.parent.name)] = int(path.read_bytes().rpartition(b")")[2].split()[1])
    family = {ancestor}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family
