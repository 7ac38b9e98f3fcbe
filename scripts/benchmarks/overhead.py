"""What proflaunch costs a job, beside bare torchrun and bare torch.profiler."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from measure import PROFLAUNCH, report

LOOP = Path(__file__).with_name("timed_loop.py")
ROUNDS = 5


def run(command):
    started = time.time()
    timings = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return timings["began"] - started, timings["seconds"]


def bare(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        rendezvous = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return run([Path(sys.executable).with_name("torchrun"), *rendezvous, LOOP, *arguments])


def ours(overrides, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return run([PROFLAUNCH, LOOP, f"output.dir={folder}", *overrides, "--", *arguments])


def best_block(seconds, size=200):
    return min(median(seconds[start : start + size]) for start in range(0, len(seconds), size))


def slowdown_in_window(seconds):
    """Each cycle's kept steps over its own unprofiled ones, which cancels the machine's drift."""
    return [median(seconds[at + 11 : at + 19]) / median(seconds[at + 1 : at + 8]) for at in range(0, len(seconds), 20)]


tiny = ("--steps=10000", "--tiny")
pairs = [(bare(*tiny), ours(["profile.skip_first=1000000"], *tiny)) for _ in range(ROUNDS)]
start_s = [min(pair[side][0] for pair in pairs) for side in (0, 1)]
step_us = [min(best_block(pair[side][1]) for pair in pairs) * 1e6 for side in (0, 1)]
report(f"added before the first step (torchrun: {start_s[0]:.2f} s)", start_s[1] - start_s[0], "s", at_most=0.8)
report(f"added to a step outside the window (of {step_us[0]:.0f} us)", step_us[1] - step_us[0], "us", at_most=20)

cycles = ["profile.skip_first=0", "profile.wait=9", "profile.active=10", "profile.repeat=0"]
theirs, mine = bare("--steps=200", "--torch-profiler")[1], ours(cycles, "--steps=200")[1]
excess = median(slowdown_in_window(mine)) / median(slowdown_in_window(theirs)) - 1
report(f"over torch.profiler in the window ({median(theirs) * 1e3:.0f} ms steps)", excess * 100, "%", at_most=5)
