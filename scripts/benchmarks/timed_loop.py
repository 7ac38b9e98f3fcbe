"""The job that overhead.py measures. It prints when its first step began, and how long each took."""

import argparse
import json
import time
from contextlib import nullcontext

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--tiny", action="store_true", help="next to no work, so that microseconds show")
parser.add_argument("--torch-profiler", action="store_true")
args = parser.parse_args()

dist.init_process_group("gloo")
torch.set_num_threads(1)
if args.tiny:
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer, loss_of = torch.optim.SGD([weight], lr=0.0), weight.sum
else:
    layers = [torch.nn.TransformerEncoderLayer(192, 4, 768, dropout=0.0, batch_first=True) for _ in range(6)]
    model, batch = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers)), torch.randn(4, 64, 192)
    optimizer, loss_of = torch.optim.AdamW(model.parameters()), lambda: model(batch).square().mean()

schedule = torch.profiler.schedule(wait=9, warmup=1, active=30, repeat=1)  # as overhead.py asks of proflaunch
began, seconds = time.time(), []
with torch.profiler.profile(schedule=schedule) if args.torch_profiler else nullcontext() as profiler:
    for _ in range(args.steps):
        start = time.perf_counter()
        loss_of().backward()
        optimizer.step()
        if profiler:
            profiler.step()
        seconds.append(time.perf_counter() - start)
print(json.dumps({"began": began, "seconds": seconds}))
dist.destroy_process_group()
