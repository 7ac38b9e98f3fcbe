"""`eventful_job.py EVENT STEP [spawn]`: trains for ten steps, and EVENT happens as STEP begins.

All that it sees goes to stdout and to files in the working folder, so that two runs can be compared.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch

STEPS = 10
SIGNAL_ARRIVES_S = 3  # a signal that has not come by then went to another process
CHECKPOINT_S = 6  # longer than proflaunch waits for ranks that outlive their command
EVENT, EVENT_STEP = sys.argv[1], int(sys.argv[2])
received = []


def note(file, text):
    with open(file, "a") as log:
        print(text, file=log)


def show(text):
    try:
        print(text, flush=True)
    except BrokenPipeError:
        note("events", "stdout is gone")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def wait_for_the_test(then_s):
    while not Path("../resume").exists():
        Path("../ready").touch()
        time.sleep(0.05)
    deadline = time.monotonic() + then_s
    while not received and time.monotonic() < deadline:
        time.sleep(0.05)


def checkpoint(batches):
    for shard in range(CHECKPOINT_S):
        time.sleep(1)
        note("checkpoint", f"shard {shard}")
    note("checkpoint", f"{len(list(batches))} batches left")  # which also ends the worker
    sys.exit(99)


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def fork_a_worker():
    if child := os.fork():
        show(f"the worker ended with {os.waitpid(child, 0)[1]}")
        return
    signal.alarm(40)  # should it hang as it exits
    sample = torch.ones(4) * 2
    before = resident_mb()
    for _ in range(40_000):
        sample = sample * 1
    show(f"the worker grew: {resident_mb() > before + 15}")
    sys.exit(0)


def make_step():
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    workers = {"num_workers": 1, "worker_init_fn": handle_signals} if EVENT == "signal_handled" else {}
    batches = iter(torch.utils.data.DataLoader(torch.randn(STEPS, 8), **workers))

    def step(number):
        handlers = [signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGUSR1)]
        seen = [getattr(each, "name", "its own") for each in handlers], len(threading.enumerate())
        loss = model(next(batches)).square().mean()
        loss.backward()
        optimizer.step()
        note("steps", number)
        show(f"step {number}: loss {loss.item()!r}, handlers and threads {seen}")

    return step, batches


def handle_signals(worker=None):
    def on_signal(number, _frame):
        received.append(number)
        note("signals" if worker is None else "signals of the worker", signal.Signals(number).name)

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)


def train(_rank=0):
    print("this goes to stderr", file=sys.stderr, flush=True)
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)  # apart from what launchers print
    if EVENT == "signal_handled":
        handle_signals()
    step, batches = make_step()
    for number in range(EVENT_STEP):
        step(number)
    if EVENT == "ends":
        sys.exit(7)
    if EVENT == "raises":
        raise RuntimeError("planted failure")
    if EVENT == "executes_itself":
        os.execv(sys.executable, [sys.executable, __file__, "nothing", "0"])
    if EVENT == "forks":
        fork_a_worker()
    if EVENT.startswith(("signal", "loses")):
        wait_for_the_test(SIGNAL_ARRIVES_S if EVENT.startswith("signal") else 0)
    if received:
        checkpoint(batches)
    if EVENT == "moves_to_a_thread":
        worker = threading.Thread(target=lambda: [step(number) for number in range(EVENT_STEP, STEPS)])
        worker.start()
        worker.join()
        return
    for number in range(EVENT_STEP, STEPS):
        step(number)


if __name__ == "__main__":
    if sys.argv[3:] == ["spawn"]:
        torch.multiprocessing.spawn(train)
    else:
        train()
