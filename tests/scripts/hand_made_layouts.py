"""Parallelism written by hand on an unnamed group. Each of the modes given runs for two steps, on the same ranks."""

import sys

import torch
import torch.distributed as dist
from hyper_parallel.core.hsdp.state import unshard
from torch.distributed.nn import functional as with_gradients

WIDTH = 256

dist.init_process_group("gloo")
group = dist.new_group([0, 1])


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(WIDTH))

    def forward(self, x, mode):
        if mode == "tensor":
            return with_gradients.all_reduce(x @ self.weight, group=group)
        if mode == "gathered_output":
            return torch.cat(with_gradients.all_gather(x @ self.weight, group))
        if mode == "statistics":
            x = x - with_gradients.all_reduce(x[:2], group=group).mean(0)
        if mode == "hsdp":
            unshard(torch.ones(WIDTH * 8), group)
        if mode in ("zero3", "zero3_cast"):
            shard = self.weight if mode == "zero3" else self.weight.double()
            return x @ torch.cat(with_gradients.all_gather(shard, group), dim=1).float()
        return x @ self.weight


model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for mode in [each for each in sys.argv[1:] for _ in range(2)]:
    weight = model.weight.detach()
    if mode == "zero1":
        dist.all_gather_into_tensor(weight, weight.chunk(2)[dist.get_rank()].clone(), group=group)
    if mode == "zero1_broadcast":
        dist.broadcast(weight, 0, group=group)
    model(torch.ones(8, WIDTH), mode).mean().backward()
    if mode in ("statistics", "zero1", "zero1_broadcast"):
        dist.all_reduce(model.weight.grad, group=group)
    optimizer.step()
dist.destroy_process_group()
