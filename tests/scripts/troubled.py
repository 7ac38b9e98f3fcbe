"""A DDP job with planted troubles. It writes its own step times, and what each trouble cost, to truth<RANK>.json."""

import gc
import io
import json
import sys
import time
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
RANK = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(16, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
costs, ends = Counter(), []


class SlowDisk(io.BytesIO):
    def write(self, data):
        time.sleep(0.6 * (self.tell() == 0))
        return super().write(data)


def fetch():
    time.sleep(1.2)


def augment():
    time.sleep(0.04)


@torch.compile(backend="eager")
def loss_of(output, tag):
    return output.sum() * len(tag)


def planted(name, action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    costs[name] += (time.perf_counter() - began) * 1e3


def train():
    time.sleep(0.02)
    model(torch.zeros(3, 5, dtype=torch.long)).sum().backward()
    optimizer.step()
    ends.append(time.perf_counter())


if sys.argv[1] == "many":
    gc.disable()
    index = [[each] for each in range(500_000 * RANK)]
    loss_of(torch.ones(2), "")
    for step in range(100):
        if step % 25 == 15 and RANK == 0:
            planted("periodic_steps", torch.save, {}, SlowDisk())
        if step == 30 and RANK == 1:
            planted("stall", fetch)
        if step in (20, 47, 59, 81) and RANK == 1:
            planted("gc_pauses", gc.collect)
        if step in (24, 33, 52, 70, 77):
            planted("recompiling", loss_of, torch.ones(2), "x" * step)
        train()
    Path(f"truth{RANK}.json").write_text(json.dumps({"costs": costs, "ends": ends}))
else:  # rank 1 turns slow, and the job runs until it is ended
    for step in range(20_000):
        if step >= 60 and RANK == 1:
            augment()
        if step % 31 == 0 and RANK == 0:
            time.sleep(0.3)
        train()
        Path(f"step{RANK}").write_text(str(step))
dist.destroy_process_group()
