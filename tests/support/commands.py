"""Runs the real commands, as a user would."""

import csv
import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "scripts" / "examples"
SCRIPTS = ROOT / "tests" / "scripts"
PROFLAUNCH = str(Path(sys.executable).with_name("proflaunch"))
# Keeps steps 3 and 4.
SHORT_WINDOW = ("profile.skip_first=2", "profile.active=2")


def shared_data(relative):
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"the real traces ({relative}) are not beside this checkout, in ../shared/data")
    return path


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    folder: Path | None = None

    @property
    def summary(self):
        assert (self.folder / "summary.json").exists(), self.stderr
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text())

    @property
    def codes(self):
        return {warning["code"] for warning in self.summary["warnings"]}

    def record(self, rank=0):
        return json.loads((self.folder / f"rank_{rank}" / "record.json").read_text())

    def detail(self, rank=None):
        rows = [row for row in read_csv(self.folder / "detail.csv") if rank in (None, int(row["rank"]))]
        return [{key: value if key == "step" else float(value) for key, value in row.items()} for row in rows]


def environment(**extra):
    return os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | extra


def run(command, cwd=None, env=None):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment(**(env or {})), capture_output=True, text=True, timeout=500
    )
    return Result(done.returncode, done.stdout, done.stderr)


def proflaunch(*arguments, cwd=None, env=None):
    return run([PROFLAUNCH, *arguments], cwd, env)


def profile_command(folder, target, *overrides, ranks=1, args=()):
    """Returns the command that profiles `target` into `folder/run`. On one node the rendezvous is on 127.0.0.1."""
    words = target if isinstance(target, list) else [target]
    output = [f"output.dir={folder}", "output.name=run"]
    return list(map(str, [PROFLAUNCH, f"--nproc-per-node={ranks}", *words, *output, *overrides, "--", *args]))


def profile(folder, target, *overrides, ranks=1, args=(), env=None):
    result = run(profile_command(folder, target, *overrides, ranks=ranks, args=args), folder, env)
    result.folder = folder / "run"
    return result


def wrap(folder, *command, window=SHORT_WINDOW, env=None):
    result = proflaunch("wrap", *window, "output.name=run", "--", *command, cwd=folder, env=env)
    result.folder = folder / "profiles" / "run"
    return result


def analyze(folder, *arguments):
    result = proflaunch("analyze", *arguments, "--out", folder / "results")
    result.folder = folder / "results"
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def bare_torchrun(folder, target, ranks=1, args=(), env=None):
    words = target if isinstance(target, list) else [target]
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nproc-per-node={ranks}"]
    return run([Path(sys.executable).with_name("torchrun"), *rendezvous, *words, *args], folder, env)


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def is_blocked(pid):
    """Returns whether the process's main thread is asleep in one call, neither running nor waking up to poll."""

    def scheduling():
        return re.findall(r"(?m)^(?:State|\w+_ctxt_switches):\s+(\w+)", Path(f"/proc/{pid}/status").read_text())

    before = scheduling()
    time.sleep(0.05)  # a thread that is only waiting for the GIL wakes every 5 ms
    return before[0] == "S" and scheduling() == before


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def analyze_here(folder, *arguments):
    """Like `analyze`, but quicker: in this process, and writing only summary.json and detail.csv."""
    from proflaunch.cli.main import main

    files = ["--json", folder / "summary.json", "--detail", folder / "detail.csv"]
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(["analyze", *map(str, (*arguments, *files))])
    return Result(status, out.getvalue(), err.getvalue(), folder)
