"""The job that overhead.py measures. It prints when its first step began, and how long each took."""

import argparse
import json
import os
import select
import sys
import time
from contextlib import contextmanager, nullcontext

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--tiny", action="store_true", help="do almost no work, so that microseconds can be measured")
parser.add_argument("--torch-profiler", action="store_true")
parser.add_argument(
    "--turns", nargs=2, metavar="FIFO", help="wait for each turn on the first, then pass it on the second"
)
parser.add_argument("--steps-per-turn", type=int, default=1)
args = parser.parse_args()


@contextmanager
def turn(mine, theirs):
    if not select.select([mine], [], [], 300)[0]:
        sys.exit("the other job has not passed the turn")
    os.read(mine, 1)
    yield
    os.write(theirs, b".")


dist.init_process_group("gloo")
torch.set_num_threads(1)
if args.tiny:
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer, loss_of = torch.optim.SGD([weight], lr=0.0), weight.sum
else:
    layers = [torch.nn.TransformerEncoderLayer(192, 4, 768, dropout=0.0, batch_first=True) for _ in range(6)]
    model, batch = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers)), torch.randn(4, 64, 192)
    optimizer, loss_of = torch.optim.AdamW(model.parameters()), lambda: model(batch).square().mean()

pipes = [os.open(path, os.O_RDWR) for path in args.turns or ()]
if pipes:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # a shared machine's cores differ in speed

schedule = torch.profiler.schedule(wait=9, warmup=1, active=30, repeat=1)  # as overhead.py asks of proflaunch
began, seconds = time.time(), []
with torch.profiler.profile(schedule=schedule) if args.torch_profiler else nullcontext() as profiler:
    for _ in range(args.steps // args.steps_per_turn):
        with turn(*pipes) if pipes else nullcontext():
            for _ in range(args.steps_per_turn):
                start = time.perf_counter()
                loss_of().backward()
                optimizer.step()
                if profiler:
                    profiler.step()
                seconds.append(time.perf_counter() - start)
print(json.dumps({"began": began, "seconds": seconds}))
dist.destroy_process_group()
