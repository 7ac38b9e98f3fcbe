"""`hanging.py FAULT[,FAULT] [TIMEOUT_S]` hangs in step 6, and then 12. It has tensor and data parallel groups."""

import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

FAULTS, TIMEOUT = sys.argv[1].split(","), timedelta(seconds=int(sys.argv[2]) if sys.argv[2:] else 1800)
dist.init_process_group("gloo", timeout=timedelta(seconds=1800))
RANK, SIZE = dist.get_rank(), dist.get_world_size()


def own_group(name, lists):
    groups = [dist.new_group(ranks, TIMEOUT, group_desc=name) for ranks in lists]
    return next(group for group, ranks in zip(groups, lists, strict=True) if RANK in ranks)


tp = own_group("tp", [[rank, rank + 1] for rank in range(0, SIZE, 2)])
dp = own_group("dp", [list(range(first, SIZE, 2)) for first in (0, 1)])
weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)


def load_batch():
    while not Path("resume").exists():
        time.sleep(0.1)


def reduce_activations(size=4):
    dist.all_reduce(torch.ones(size), group=tp)


def reduce_gradients():
    dist.all_reduce(torch.ones(4), group=dp)


def pass_on(sends):
    if RANK == 0:
        if sends:
            dist.send(torch.ones(4), 1, tp)
        dist.recv(torch.ones(4), 1, tp)
    else:
        dist.irecv(torch.ones(4), 0, tp).wait()
        dist.send(torch.ones(4), 0, tp)


for step in range(20):
    fault = dict(zip((6, 12), FAULTS, strict=False)).get(step)
    is_last = RANK == SIZE - 1
    time.sleep(0.02)
    if fault == "stuck" and is_last:
        load_batch()
    if fault == "unsent" and is_last:
        dist.recv(torch.ones(4), SIZE - 2)
    if "missing_send" in FAULTS:
        pass_on(sends=not fault)
    elif fault == "order" and RANK in (0, SIZE - 1):
        reduce_gradients()
        reduce_activations()
    else:
        # gloo aborts at once on most differences in size, but waits if one tensor is empty.
        reduce_activations(0 if fault == "sizes" and is_last else 4)
        reduce_gradients()
    weight.sum().backward()
    optimizer.step()
dist.destroy_process_group()
