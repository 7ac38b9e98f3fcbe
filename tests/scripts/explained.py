"""A job whose every step has a slow function, many small collectives, a generation loop and a range of its own."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def build_mask():
    time.sleep(0.08)


def average():
    for _ in range(150):
        dist.all_reduce(model.bias.grad)


@torch.no_grad()
def generate():
    for _ in range(5):
        model(torch.ones(8))
        time.sleep(0.005)
    model(torch.ones(8))


for _ in range(7):
    with torch.profiler.record_function("prepare"):
        build_mask()
    generate()
    model(torch.ones(8)).sum().backward()
    average()
    optimizer.step()
dist.destroy_process_group()
