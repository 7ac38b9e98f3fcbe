"""Waits in step 11 to be cancelled, while rank 0's GPU is in a collective that rank 1 never launches."""

import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from training import Training

gpu = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(gpu)
dist.init_process_group("nccl")
training = Training(gpu)
total = torch.zeros(1024).to(training.batch.device)
for _ in range(11):
    dist.all_reduce(total)
    training.step()
torch.cuda.synchronize()
if dist.get_rank() == 0:
    dist.all_reduce(total)  # returns at once: only the GPU waits
Path(f"ready.{dist.get_rank()}").touch()
while True:
    signal.pause()
