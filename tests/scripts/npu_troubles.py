"""For the stand-in NPU. `windows` meets another trouble in each of three windows; `sigterm` waits to be cancelled."""

import signal
import sys
import threading
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from work_queue import aborted


def step():
    model(torch.ones(8)).sum().backward()
    optimizer.step()


def repeat(action, times):
    for _ in range(times):
        action()


def windows():
    """The windows keep steps 5-6, 11-12 and 17-18."""
    repeat(step, 6)
    graph = torch.npu.NPUGraph()
    graph.capture_begin()
    step()
    graph.capture_end()
    repeat(graph.replay, 4)

    repeat(step, 2)
    released = threading.Event()
    torch.npu.stand_in.launch(released.wait)
    repeat(step, 2)
    released.set()
    torch.npu.synchronize()

    repeat(step, 4)


def sigterm():
    repeat(step, 11)
    torch.npu.stand_in.launch(aborted.wait)  # a collective that a peer never launches
    Path("ready.0").touch()
    while True:
        signal.pause()


# A short timeout shortens the hook's wait for the device.
dist.init_process_group("gloo", timeout=timedelta(seconds=8 if sys.argv[1] == "windows" else 600))
dist.all_reduce(torch.ones(1), group=dist.group.WORLD)  # creates the communicator
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
{"windows": windows, "sigterm": sigterm}[sys.argv[1]]()
