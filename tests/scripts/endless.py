"""Trains until rank 0 finds the file `stop`. While `late` exists, rank 1 sleeps for 200 ms in each step.

If `fail` exists, rank 0 exits in the first step that is recorded.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

signals = Path(sys.argv[1])
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
stop, steps = torch.zeros(1), 0
while not stop or steps < 3:  # by then DDP has rebuilt its buckets
    loss = model(torch.randn(32, 64)).square().mean()
    time.sleep(0.22 if rank == 1 and (signals / "late").exists() else 0.02)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    steps += 1
    if steps == 10:
        (signals / f"training_{rank}").touch()
    stop.fill_(rank == 0 and (signals / "stop").exists())
    dist.all_reduce(stop)
    if rank == 0 and (signals / "fail").exists() and torch.autograd._profiler_enabled():
        (signals / "fail").unlink()
        sys.exit(7)
# torch numbers every collective of a group, whoever calls it.
print(f"rank {rank}: {steps} steps, {dist.group.WORLD._get_sequence_number_for_group()} collectives")
dist.destroy_process_group()
