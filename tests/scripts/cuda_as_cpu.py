"""Importing this sends to the CPU what megatron-core asks of CUDA: placement, random state and synchronisation."""

import contextlib
import functools
import types

import torch


def on_cpu(factory):
    @functools.wraps(factory)
    def make(*args, **kwargs):
        return factory(*args, **kwargs | ({"device": "cpu"} if kwargs.get("device") == "cuda" else {}))

    return make


for name in ("tensor", "zeros", "ones", "empty", "full"):
    setattr(torch, name, on_cpu(getattr(torch, name)))
torch.Tensor.cuda = lambda tensor, *_, **__: tensor
# Megatron checks its tensors' types by name.
torch.Tensor.type = lambda tensor, *args, own=torch.Tensor.type: (
    own(tensor, *args) if args else own(tensor).replace("torch.", "torch.cuda.")
)
torch.cuda.current_device = lambda: "cpu"
torch.cuda.synchronize = lambda *_: None
torch.cuda.manual_seed = torch.default_generator.manual_seed
torch.cuda.get_rng_state = torch.cuda.random.get_rng_state = lambda *_, **__: torch.get_rng_state()
stream = types.SimpleNamespace(wait_stream=lambda _: None, record_event=lambda: stream, synchronize=lambda: None)
torch.cuda.Stream = torch.cuda.current_stream = lambda *_, **__: stream
torch.cuda.stream = lambda _: contextlib.nullcontext()
