"""The job that watching.py measures. It prints the CPU time that was not its own work, and its memory."""

import argparse
import json
import resource
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--python-ms", type=float, default=0, help="of pure Python in each step")
args = parser.parse_args()


def busy(depth):
    """Returns the CPU time that it took. A model's stack is about as deep."""
    if depth:
        return busy(depth - 1)
    began, until = time.thread_time(), time.perf_counter() + args.python_ms / 1e3
    while time.perf_counter() < until:
        pass
    return time.thread_time() - began


def train(steps):
    own_s = 0.0
    for _ in range(steps):
        own_s += busy(40) if args.python_ms else 0
        weight.sum().backward()
        optimizer.step()
    return own_s


def memory_mb():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 1e6


dist.init_process_group("gloo")
torch.set_num_threads(1)
weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.0)
train(args.steps // 10)
early_mb, cpu_s, began = memory_mb(), time.process_time(), time.perf_counter()
own_s = train(args.steps - args.steps // 10)
rest = (time.process_time() - cpu_s - own_s) / (time.perf_counter() - began)
print(json.dumps({"rest": rest, "memory_mb": [early_mb, memory_mb()]}))
dist.destroy_process_group()
