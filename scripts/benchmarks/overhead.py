"""What proflaunch costs a job, beside bare torchrun and bare torch.profiler."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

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


def kept_step_ms(runs):
    """The lowest decile of the steps inside the windows: a shared machine only ever adds time."""
    kept = [each * 1e3 for _, seconds in runs for each in seconds[11:-1]]
    return quantiles(kept, n=10)[0]


tiny = ("--steps=5000", "--tiny")
pairs = [(bare(*tiny), ours(["profile.skip_first=1000000"], *tiny)) for _ in range(ROUNDS)]
start_s = [min(pair[side][0] for pair in pairs) for side in (0, 1)]
step_us = [min(best_block(pair[side][1]) for pair in pairs) * 1e6 for side in (0, 1)]
report(f"added before the first step (torchrun: {start_s[0]:.2f} s)", start_s[1] - start_s[0], "s", at_most=0.8)
report(f"added to a step outside the window (of {step_us[0]:.0f} us)", step_us[1] - step_us[0], "us", at_most=20)

untriggered = [ours(["+profile=on_demand"], *tiny) for _ in range(ROUNDS)]
waiting_us = min(best_block(seconds) for _, seconds in untriggered) * 1e6
report("added to a step while waiting for a trigger", waiting_us - step_us[0], "us", at_most=20)

# One cycle a process, as by default. In later ones a profiler that frees its last trace pays for fresh pages again.
window = ["profile.skip_first=9", "profile.active=30"]
pairs = [(bare("--steps=40", "--torch-profiler"), ours(window, "--steps=40")) for _ in range(ROUNDS)]
theirs, mine = map(kept_step_ms, zip(*pairs, strict=True))
report(f"over torch.profiler in the window ({theirs:.0f} ms steps)", (mine / theirs - 1) * 100, "%", at_most=5)
