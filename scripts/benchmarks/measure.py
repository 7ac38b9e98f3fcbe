"""Times whole processes, for the benchmarks."""

import compileall
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

PROFLAUNCH = str(Path(sys.executable).with_name("proflaunch"))

# An installed package is compiled; a checkout under PYTHONDONTWRITEBYTECODE is not.
compileall.compile_dir(Path(__file__).parents[2] / "launcher", quiet=1)


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def cost_of(command, cores=1, repeats=3):
    """Returns the cost of the fastest run, since a disturbance can only slow a run down."""
    allowed = sorted(os.sched_getaffinity(0))[-cores:]
    costs = []
    for _ in range(repeats):
        began = time.perf_counter()
        process = subprocess.Popen(
            ["taskset", "-c", ",".join(map(str, allowed)), *map(str, command)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        with process.stderr:
            errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            sys.exit(f"{command} failed:\n{errors.decode()}")
        costs.append(Cost(time.perf_counter() - began, usage.ru_maxrss / 1024))
    return min(costs)


def costs_in_turns(commands, repeats):
    """Takes pairs of a command and its cores. They take turns, so that a change in the machine's speed affects all."""
    rounds = [[cost_of(command, cores, repeats=1) for command, cores in commands] for _ in range(repeats)]
    return [min(costs) for costs in zip(*rounds, strict=True)]


def peak_with_workers_mb(command):
    """Returns the peak of the resident memory of a process and its workers, added up. Shared pages count in each."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak_mb = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak_mb = max(peak_mb, _resident_mb(process.pid))
        time.sleep(0.02)
    _, process.returncode, usage = ended
    if process.returncode:
        sys.exit(f"{command} failed")
    return max(peak_mb, usage.ru_maxrss / 1024)


def _resident_mb(pid):
    try:
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:  # it has just ended
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20 + sum(map(_resident_mb, children))


def report(what, value, unit, at_most=None, at_least=None):
    met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    print(f"{what:<58}{value:8.2f} {unit:<3} target {target}: {'met' if met else 'MISSED'}", flush=True)
