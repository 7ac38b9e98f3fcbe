"""Trains evenly on the second GPU if there is one, without set_device, and notes what profiling changes.

It asks faulthandler for stack dumps before, in and after the window. Its steps are bound by launching kernels,
so they show any cost that the profiler leaves behind.
"""

import faulthandler
import signal
import threading
import time
from pathlib import Path
from statistics import median

import torch
from training import Training, report

BEFORE, IN, AFTER = 2, 10, 14
SIGNALS = {BEFORE: [signal.SIGUSR1], IN: [signal.SIGUSR1, signal.SIGUSR2], AFTER: [signal.SIGUSR1, signal.SIGUSR2]}


def contexts() -> list[int]:
    return [index for index in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(index)]


def noting_synchronize(device: object = None) -> None:
    is_main = threading.current_thread() is threading.main_thread()
    synchronized.append({"step": step, "device": str(device), "on_main_thread": is_main})
    synchronize(device)


step, synchronized, times_ms = 0, [], []
synchronize, torch.cuda.synchronize = torch.cuda.synchronize, noting_synchronize
stacks = Path("stacks.txt")
training = Training(gpu=min(1, torch.cuda.device_count() - 1))
with stacks.open("w") as file:
    faulthandler.register(signal.SIGUSR1, file, all_threads=False)
    for step in range(60):
        if step == BEFORE:
            contexts_before = contexts()
        if step == IN:
            faulthandler.register(signal.SIGUSR2, file, all_threads=False)
        for number in SIGNALS.get(step, ()):
            signal.raise_signal(number)
        began = time.perf_counter()
        training.step()
        times_ms.append((time.perf_counter() - began) * 1e3)

report(
    signals_sent=sum(map(len, SIGNALS.values())),
    stacks_dumped=stacks.read_text().count("most recent call first"),
    synchronized=synchronized,
    contexts_before=contexts_before,
    contexts_after=contexts(),
    before_ms=median(times_ms[3:7]),
    after_ms=median(times_ms[AFTER:]),
)
