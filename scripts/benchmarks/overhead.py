"""Measures what proflaunch costs a job, against bare torchrun and bare torch.profiler."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, median

from measure import PROFLAUNCH, report

LOOP = Path(__file__).with_name("timed_loop.py")
STEPS_PER_TURN = 200  # many, so that a turn runs on warm caches
NEVER = ["profile.skip_first=1000000"]


def run(command):
    started = time.time()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"the job failed:\n{done.stderr}")
    timings = json.loads(done.stdout)
    return timings["began"] - started, timings["seconds"]


def bare(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        rendezvous = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return run([Path(sys.executable).with_name("torchrun"), *rendezvous, LOOP, *arguments])


def ours(overrides, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return run([PROFLAUNCH, LOOP, f"output.dir={folder}", *overrides, "--", *arguments])


def in_turn(overrides, *arguments, bare_only=(), baseline=bare):
    """Returns the step times of a bare job and of ours. They take turns, since a shared machine's speed drifts."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        pipes = [f"{folder}/bare", f"{folder}/ours"]
        for pipe in pipes:
            os.mkfifo(pipe)
        # Both are held open: a pipe that no process has open forgets a turn that was passed to a job still starting.
        with open(pipes[0], "r+b", buffering=0) as first_turn, open(pipes[1], "r+b", buffering=0):
            first_turn.write(b".")
            theirs = pool.submit(baseline, *arguments, *bare_only, "--turns", *pipes)
            mine = pool.submit(ours, overrides, *arguments, "--turns", *reversed(pipes))
            return theirs.result()[1], mine.result()[1]


def tiny_steps(overrides, steps, baseline=bare, size=STEPS_PER_TURN):
    """Returns the two jobs' step times in each turn."""
    jobs = in_turn(overrides, "--tiny", f"--steps={steps}", f"--steps-per-turn={size}", baseline=baseline)
    return [[seconds[start : start + size] for seconds in jobs] for start in range(0, len(jobs[0]), size)]


def window_steps():
    # One cycle, as by default. In later ones, a profiler that has freed its last trace takes page faults again.
    jobs = in_turn(["profile.skip_first=9", "profile.active=30"], "--steps=40", bare_only=["--torch-profiler"])
    return list(zip(*jobs, strict=True))[11:-1]


def report_start(args):
    pairs = range(2 * args.rounds)
    starts = [(bare("--tiny", "--steps=1")[0], ours(NEVER, "--tiny", "--steps=1")[0]) for _ in pairs]
    start_s, added_s = median(theirs for theirs, _ in starts), median(mine - theirs for theirs, mine in starts)
    report(f"added before the first step (torchrun: {start_s:.2f} s)", added_s, "s", at_most=0.8)


def report_unprofiled_step(when, overrides, args):
    turns = [pair for _ in range(args.rounds) for pair in tiny_steps(overrides, args.steps)]
    steps = [list(map(median, pair)) for pair in turns]
    step_s, added_s = median(theirs for theirs, _ in steps), median(mine - theirs for theirs, mine in steps)
    report(f"added to a step {when} (of {step_s * 1e6:.0f} us)", added_s * 1e6, "us", at_most=20)


def report_watching(args):
    """By the mean, so that the rare steps in which the watcher's thread takes the GIL count too."""
    unwatched = partial(ours, [*NEVER, "watch.enabled=false"])
    turns = [pair for _ in range(args.rounds) for pair in tiny_steps(NEVER, args.steps, unwatched)]
    added_s = fmean(fmean(mine) - fmean(theirs) for theirs, mine in turns)
    report("added to a step by watching alone, by the mean", added_s * 1e6, "us", at_most=30)


def report_window(args):
    steps = [pair for _ in range(args.rounds) for pair in window_steps()]
    step_ms, ratio = median(theirs for theirs, _ in steps) * 1e3, median(mine / theirs for theirs, mine in steps)
    report(f"over torch.profiler in the window ({step_ms:.0f} ms steps)", (ratio - 1) * 100, "%", at_most=5)


MEASUREMENTS = {
    "start": report_start,
    "outside": partial(report_unprofiled_step, "outside the window", NEVER),
    "watching": report_watching,
    "trigger": partial(report_unprofiled_step, "awaiting a trigger", ["+profile=on_demand"]),
    "window": report_window,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=5, help="pairs of jobs in a measurement; twice as many for the start")
parser.add_argument("--steps", type=int, default=20000, help=f"of an unprofiled job; at least {STEPS_PER_TURN}")
parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
options = parser.parse_args()
for name in options.only:
    MEASUREMENTS[name](options)
