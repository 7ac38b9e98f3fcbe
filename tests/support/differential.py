"""Runs one job with or without proflaunch, does something to it, and returns all that could be seen of it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from support.commands import PROFLAUNCH, SCRIPTS, environment, free_port, wait_until

JOB = SCRIPTS / "eventful_job.py"
KEPT_STEPS = range(3, 6)
EVENT_STEPS = {"before": 1, "in": 4, "after": 8}
_KINETO = re.compile(r"^(USDT:|STAGE:|ERROR: External init callback).*\n", re.MULTILINE)
# Where in its wait the job was interrupted is chance.
_INTERRUPTED_LINE = re.compile(r"line \d+, in wait_for_the_test\n(  .*\n)*")


class Case(NamedTuple):
    start: str
    when: str
    event: str
    signal: str | None = None
    target: str | None = None  # process or group

    def __str__(self):
        return "-".join(filter(None, self))


@dataclass
class Seen:
    status: int  # as a shell reports it
    stdout: str
    files: dict[str, str]
    log: str  # stderr of the launchers
    exit_s: float  # from the job's last sign of life
    profiled_steps: list[int]


def observe(case, folder, profiled):
    (work := folder / "work").mkdir(parents=True)
    marker = f"JOB_OF_TEST={folder}".encode()
    reader, writer = os.pipe()
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        job = subprocess.Popen(
            _command(case, folder, profiled),
            cwd=work,
            env=environment(JOB_OF_TEST=str(folder)),
            stdin=subprocess.DEVNULL,
            stdout=writer if case.event == "loses_stdout" else stdout,
            stderr=writer if case.event == "loses_stdout" else stderr,
            start_new_session=True,
        )
    os.close(writer)
    try:
        if case.signal or case.event == "loses_stdout":
            wait_until(lambda: (folder / "ready").exists() or job.poll() is not None)
            _disturb(case, job, reader, folder)
        status, ended_at = job.wait(120), time.time()
        wait_until(lambda: not _processes_with(marker))
    finally:
        for pid in _processes_with(marker):
            os.kill(pid, signal.SIGKILL)
        if case.event != "loses_stdout":
            os.close(reader)
    signs_of_life = [path.stat().st_mtime for path in (*work.iterdir(), *folder.glob("resume"))]
    summary = folder / "run" / "summary.json"
    return Seen(
        status=128 - status if status < 0 else status,
        stdout=(folder / "stdout").read_text(),
        files={path.name: _comparable(path.read_text()) for path in work.iterdir()},
        log=(folder / "stderr").read_text(),
        exit_s=ended_at - max(signs_of_life, default=0),
        profiled_steps=json.loads(summary.read_text())["steps"] if summary.exists() else [],
    )


def _command(case, folder, profiled):
    arguments = [case.event, EVENT_STEPS[case.when]]
    torchrun = [Path(sys.executable).with_name("torchrun"), "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    bare = {
        "run": [*torchrun, JOB, *arguments],
        "python": [sys.executable, JOB, *arguments],
        "shell": ["bash", "-c", '"$@"; echo "the shell saw $?"', "bash", sys.executable, JOB, *arguments],
        "torchrun": [*torchrun, JOB, *arguments],
        "spawn": [sys.executable, JOB, *arguments, "spawn"],
    }[case.start]
    keys = ["profile.skip_first=2", "profile.active=3", f"output.dir={folder}", "output.name=run"]
    ours = (
        [PROFLAUNCH, JOB, *keys, "--", *arguments] if case.start == "run" else [PROFLAUNCH, "wrap", *keys, "--", *bare]
    )
    return list(map(str, ours if profiled else bare))


def _disturb(case, job, reader, folder):
    if case.signal:
        (os.killpg if case.target == "group" else os.kill)(job.pid, signal.Signals[case.signal])
    else:
        os.close(reader)
    (folder / "resume").touch()


def _comparable(text):
    return _INTERRUPTED_LINE.sub("", _KINETO.sub("", text))


def _processes_with(variable):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if variable in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
    return found
