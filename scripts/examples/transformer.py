"""The small transformer and the training loop that the examples share. No profiling code anywhere."""

import argparse
import os
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

VOCABULARY = 256
HEAD_WIDTH = 32


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))

    def forward(self, x):
        query, key, value = (
            projection(x).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        return self.out(self.attend(query, key, value).transpose(1, 2).flatten(2))

    def attend(self, query, key, value):
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width, bias=False), nn.Linear(4 * width, width, bias=False)

    def forward(self, x):
        return self.down(F.gelu(self.up(x)))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(width), Attention(width)
        self.feed_forward_norm, self.feed_forward = nn.LayerNorm(width), FeedForward(width)

    def forward(self, x):
        x = x + self.attention(self.attention_norm(x))
        return x + self.feed_forward(self.feed_forward_norm(x))


class Transformer(nn.Module):
    """The whole model, or the pipeline stage that holds `layers`."""

    def __init__(self, args, layers=None, checkpointed=False):
        super().__init__()
        layers = layers or range(args.layers)
        self.checkpointed = checkpointed
        self.embedding = nn.Embedding(VOCABULARY, args.width) if layers[0] == 0 else nn.Identity()
        self.layers = nn.ModuleDict({str(index): Block(args.width) for index in layers})
        is_last = layers[-1] == args.layers - 1
        self.norm = nn.LayerNorm(args.width) if is_last else nn.Identity()
        self.head = nn.Linear(args.width, VOCABULARY, bias=False) if is_last else nn.Identity()

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers.values():
            x = checkpoint(layer, x, use_reentrant=False) if self.checkpointed else layer(x)
        return self.head(self.norm(x))


def loss_of(logits, targets):
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--batch", type=int, default=4, help="samples in a micro-batch")
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--slow-rank", type=int, help="this rank starts every step late")
    parser.add_argument("--delay-ms", type=float, default=300, help="how late")
    parser.add_argument("--delay-from", type=int, default=0, help="the first late step")
    return parser


def start():
    """Joins the job, and returns this rank's device: an NPU or a GPU if each rank can have one."""
    device, backend = torch.device("cpu"), "gloo"
    for kind, its_backend in (("cuda", "nccl"), ("npu", "hccl")):
        module = getattr(torch, kind, None)
        if module and module.is_available() and module.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
            device, backend = torch.device(kind, int(os.environ["LOCAL_RANK"])), its_backend
            module.set_device(device)
    dist.init_process_group(backend)
    torch.manual_seed(0)
    return device


def train(args, parameters, forward_and_backward, device, replica=0, micro_batches=1):
    """Ranks of one `replica` get the same data. `forward_and_backward(tokens, targets)` returns the loss."""
    optimizer = torch.optim.AdamW(parameters, lr=1e-3, foreach=False)
    samples = args.batch * micro_batches
    generator = torch.Generator().manual_seed(replica)
    text = torch.randint(VOCABULARY, (args.steps * samples, args.length + 1), generator=generator)
    loss = None
    for step, (batch,) in enumerate(DataLoader(TensorDataset(text), batch_size=samples)):
        if dist.get_rank() == args.slow_rank and step >= args.delay_from:
            time.sleep(args.delay_ms / 1000)
        batch = batch.to(device)
        loss = forward_and_backward(batch[:, :-1].contiguous(), batch[:, 1:].contiguous())
        optimizer.step()
        optimizer.zero_grad()
    if dist.get_rank() == dist.get_world_size() - 1:
        print(f"final loss {loss.item()!r}")
    dist.barrier()


def plain_step(model):
    def forward_and_backward(tokens, targets):
        loss = loss_of(model(tokens), targets)
        loss.backward()
        return loss

    return forward_and_backward


def average_gradients(parameters, group):
    gradients = [getattr(p.grad, "_local_tensor", p.grad) for p in parameters]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / group.size()
    dist.all_reduce(flat, group=group)
    for gradient, mean in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
        gradient.copy_(mean.view_as(gradient))


class AllToAll(torch.autograd.Function):
    """Sends slice i of the first dimension to rank i of the group."""

    @staticmethod
    def forward(ctx, x, group):
        ctx.group = group
        x = x.contiguous()
        received = torch.empty_like(x)
        dist.all_to_all_single(received, x, group=group)
        return received

    @staticmethod
    def backward(ctx, gradient):
        return AllToAll.apply(gradient, ctx.group), None
