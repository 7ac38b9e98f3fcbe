"""Learns how many samples and tokens a micro-batch holds, from the model's inputs in a few steps."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from proflaunch.hook.patches import Patches
from proflaunch.hook.session import RankSession
from proflaunch.runs.watch_files import START_UP_STEPS

_TOKEN_TYPES = (torch.int64, torch.int32)


class BatchProbe:
    """Reads a step's first module call, in ever fewer steps, since patching the class slows Python a little."""

    def __init__(self, session: RankSession, on_batch: Callable[[int, int], None]) -> None:
        self._patches = Patches(session)
        self._on_batch = on_batch
        self._next_step = START_UP_STEPS
        self._is_armed = False

    def begin_step(self, step: int) -> None:
        if self._is_armed:
            self.disarm()
        if step >= self._next_step:
            self._next_step = step + 1 + step // 4
            # Compiled code may guard on the method, and would then be compiled again.
            if not getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0):
                self._is_armed = True
                # Not __call__: a profiler that records stacks crashes if it starts while that is patched.
                self._patches.around(torch.nn.Module, "_call_impl", self._enter_module, optional=True)

    def disarm(self) -> None:
        self._is_armed = False
        self._patches.remove()

    def _enter_module(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._is_armed or (torch.is_grad_enabled() and not has_parameters(args[0])):
            return
        self.disarm()  # also for an evaluation, which would otherwise run through the patch
        if torch.is_grad_enabled() and (batch := batch_of([args[1:], kwargs])):
            self._on_batch(*batch)


def has_parameters(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def batch_of(inputs: Any) -> tuple[int, int] | None:
    """Returns the first tensor's first dimension, and its size if it is a matrix of token ids, or else 0."""
    tensor = next((each for each in _tensors(inputs, depth=4) if each.dim() and each.shape[0]), None)
    if tensor is None:
        return None
    return int(tensor.shape[0]), int(tensor.numel()) if tensor.dim() == 2 and tensor.dtype in _TOKEN_TYPES else 0


def _tensors(value: Any, depth: int) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item, depth - 1)
