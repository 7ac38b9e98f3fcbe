"""Training loops of many shapes, each making exactly --steps iterations."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("shape", nargs="?", default="plain")
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--fail", help="RANK:STEP:HOW, where HOW is a status, raise, kill or hard-exit")
parser.add_argument("--hang-at", type=int, help="write pid_<rank> at this step and sleep")
args = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
layers = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
model = nn.parallel.DistributedDataParallel(layers) if dist.get_world_size() > 1 else layers
parameters = list(model.parameters())


def backward():
    loss = model(torch.randn(5, 8)).square().mean()
    loss.backward()
    return loss


def stepping(*optimizers, passes=1):
    def step():
        for _ in range(passes):
            backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step


def by_hand():
    backward()
    with torch.no_grad():
        for parameter in parameters:
            parameter -= 0.1 * parameter.grad


def sharded():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    return stepping(ZeroRedundancyOptimizer(parameters, torch.optim.SGD, lr=0.1))


def in_backward():
    for parameter in parameters:
        optimizer = torch.optim.SGD([parameter], lr=0.1)
        parameter.register_post_accumulate_grad_hook(lambda _, optimizer=optimizer: optimizer.step())
    return backward


def gan():
    critic, generator = stepping(sgd(parameters[:2])), stepping(sgd(parameters[2:]))
    return lambda: (critic(), critic(), generator())


def with_closure():
    optimizer = sgd(parameters)
    return lambda: optimizer.step(backward)


def with_gradient_penalty():
    optimizer = sgd(parameters)

    def step():
        inputs = torch.randn(5, 8, requires_grad=True)
        (slope,) = torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)
        slope.square().sum().backward()
        optimizer.step()

    return step


def with_side_traffic():
    """What real loops do round a DDP model: statistics before the loss, a diagnostic gradient, an evaluation."""
    optimizer = sgd(parameters)

    def step():
        loss = model(torch.randn(5, 8)).square().mean()
        torch.futures.wait_all([dist.all_reduce(torch.zeros(1024), async_op=True).get_future()])
        torch.autograd.grad(probe.square().sum(), probe)
        loss.backward()
        optimizer.step()
        dist.all_gather([torch.zeros(1024) for _ in range(dist.get_world_size())], torch.zeros(1024))

    probe = torch.ones(1, requires_grad=True)
    return step


def with_overflows():
    """Two optimizers under one scaler, which skips both in every other iteration."""
    optimizers, scaler = [sgd(parameters[:2]), sgd(parameters[2:])], torch.amp.GradScaler("cpu")

    def scaled_step():
        scaler.scale(model(torch.randn(5, 8)).sum() * (torch.inf if step % 2 else 1)).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()

    return scaled_step


def replayed():
    """As under a CUDA graph: after the first iteration the gradients come with no call of autograd."""
    optimizer, scaler = sgd(parameters), torch.amp.GradScaler("cpu", enabled=False)
    return lambda: (step or backward(), scaler.step(optimizer))


def with_slow_loader():
    batches = iter(torch.utils.data.DataLoader(range(args.steps), collate_fn=lambda _: time.sleep(0.1)))
    step = stepping(sgd(parameters))
    return lambda: (next(batches), step())


def sgd(some):
    return torch.optim.SGD(some, lr=0.1)


SHAPES = {
    "plain": lambda: stepping(sgd(parameters)),
    "chained": lambda: stepping(sgd(parameters[:2]), torch.optim.AdamW(parameters[2:]), passes=3),
    "sharded": sharded,
    "in_backward": in_backward,
    "closure": with_closure,
    "gradient_penalty": with_gradient_penalty,
    "gan": gan,
    "replayed": replayed,
    "overflows": with_overflows,
    "side_traffic": with_side_traffic,
    "slow_loader": with_slow_loader,
    "by_hand": lambda: by_hand,
    "never_steps": lambda: (sgd(parameters), backward)[1],
}


def fail(how):
    if how == "raise":
        raise RuntimeError("planted failure")
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "hard-exit":
        os._exit(9)
    sys.exit(int(how))


def train_step():
    iteration()


iteration = SHAPES[args.shape]()
for step in range(args.steps):
    if args.fail and args.fail.startswith(f"{rank}:{step}:"):
        fail(args.fail.split(":")[2])
    if step == args.hang_at:
        Path(f"pid_{rank}.tmp").write_text(str(os.getpid()))
        os.rename(f"pid_{rank}.tmp", f"pid_{rank}")
        time.sleep(300)
    train_step()
print("finished")
dist.destroy_process_group()
