"""Ranges that tie each operator to its pass, and the micro-batches seen on the way. For the window only."""

import threading
from collections.abc import Mapping
from statistics import mode
from typing import Any

import torch

from proflaunch.hook.patches import Patches, close_range, open_range
from proflaunch.runs import marks

# clip_grad_norm_ is often imported by name, but it looks these up at each call.
_GRADIENT_CLIPPING = ("_get_total_norm", "_clip_grads_with_norm_")


class PassRanges:
    def __init__(self, patches: Patches, engine_type: type) -> None:
        self._record = patches.guest.record
        self._thread = threading.local()
        self._micro_batch_size: int | None = None
        self._in_backward = 0
        self._backward_passes = 0
        self._backward_passes_per_step: list[int] = []
        patches.around(torch.nn.Module, "__call__", self._enter_module, self._leave_module)
        patches.around(engine_type, "run_backward", self._enter_backward, self._leave_backward)
        for name in _GRADIENT_CLIPPING:
            patches.around(
                torch.nn.utils.clip_grad,
                name,
                lambda *_: open_range(marks.OPTIMIZER),
                close_range,
                optional=True,
            )

    def note_step_end(self) -> None:
        self._backward_passes_per_step.append(self._backward_passes)
        self._backward_passes = 0
        found = {"MB": mode(self._backward_passes_per_step), "MBS": self._micro_batch_size}
        self._record.inferred_dims = {name: value for name, value in found.items() if value}

    def _enter_module(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if getattr(self._thread, "in_module", False):
            return None
        module, *inputs = args
        if self._micro_batch_size is None and torch.is_grad_enabled() and _has_parameters(module):
            self._micro_batch_size = _leading_size([inputs, kwargs])
        self._thread.in_module = True
        return open_range(marks.FORWARD)

    def _leave_module(self, handle: Any, _result: Any) -> None:
        self._thread.in_module = False
        close_range(handle)

    def _enter_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # With create_graph this is no micro-batch's backward, and its operators would look like recomputation.
        builds_graph = args[4] if len(args) > 4 else kwargs.get("create_graph")
        self._backward_passes += not (builds_graph or self._in_backward)
        self._in_backward += 1
        return open_range(marks.GRAPH_BUILDING_BACKWARD if builds_graph else marks.BACKWARD)

    def _leave_backward(self, handle: Any, _result: Any) -> None:
        self._in_backward -= 1
        close_range(handle)


def _has_parameters(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _leading_size(value: Any, depth: int = 4) -> int | None:
    """The first dimension of the first tensor in nested lists and mappings."""
    if isinstance(value, torch.Tensor):
        return int(value.shape[0]) if value.dim() else None
    if depth and isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return next(filter(None, (_leading_size(item, depth - 1) for item in items)), None)
    return None
