"""Marks forward, backward, the optimizer and layers with profiler ranges, and counts micro-batches."""

import sys
import threading
from statistics import mode
from typing import Any

import torch

from proflaunch.hook.capture.layers import Blocks
from proflaunch.hook.patches import Patches, close_range, open_range
from proflaunch.hook.session import RankSession
from proflaunch.hook.watch.batches import batch_of, has_parameters
from proflaunch.hook.watch.frameworks import OPTIMIZER_WORK, UPDATES, watch_if_imported
from proflaunch.runs import marks


class PassRanges:
    def __init__(self, patches: Patches, engine_type: type | None) -> None:
        self._record = patches.session.record
        self._session = patches.session
        watches_modules = _may_watch_modules(self._session)
        pattern = self._session.settings.profile.layers if watches_modules else None
        self._blocks = Blocks(pattern) if pattern else None
        self._record.marks_layers = bool(pattern)
        self._marked_a_layer = False
        self._thread = threading.local()
        self._micro_batch_size: int | None = None
        self._wants_batch = True
        self._backward_ranges: list[Any] = []
        self._optimizer_ranges: list[Any] = []
        self._backward_passes = 0
        self._backward_passes_per_step: list[int] = []
        if watches_modules:
            patches.around(torch.nn.Module, "__call__", self._enter_module, self._leave_module)
        if engine_type:
            patches.around(engine_type, "run_backward", self._enter_backward, self._leave_backward)
        for target in (*UPDATES, *OPTIMIZER_WORK):
            watch_if_imported(patches, target, self._enter_optimizer, self._leave_optimizer)

    def note_step_end(self) -> None:
        # A step ends inside an update or a backward pass, and torch_npu loses a step that begins inside a range.
        self._leave_backward()
        while self._optimizer_ranges:
            self._leave_optimizer()
        self._backward_passes_per_step.append(self._backward_passes)
        self._backward_passes, self._wants_batch = 0, True
        found = {"MB": mode(self._backward_passes_per_step), "MBS": self._micro_batch_size}
        self._record.inferred_dims = {name: value for name, value in found.items() if value}
        if self._blocks and (self._blocks.in_compiled_model or not self._marked_a_layer):
            cause = (
                "a model is compiled as a whole, so its layers cannot be marked. Compile it block by block"
                if self._blocks.in_compiled_model
                else "no repeated blocks were trained outside compiled code. Name them, as in profile.layers='blocks.*'"
            )
            self._session.warn("layers_unmarked", f"{cause}.")

    def _enter_module(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module, *inputs = args
        if getattr(self._thread, "in_module", False):
            return (ranges, False) if (ranges := self._open_block(module)) else None
        # Evaluation and sampling keep no activations, and do not count as micro-batches.
        self._thread.marks_blocks = torch.is_grad_enabled() and bool(
            self._blocks and (id(module) in self._blocks.numbers or self._blocks.is_trained(module))
        )
        if self._wants_batch and torch.is_grad_enabled() and has_parameters(module):
            self._note_batch(batch_of([inputs, kwargs]))
        self._thread.in_module = True
        # In recomputation a block is itself the outermost call.
        name = marks.FORWARD if torch.is_grad_enabled() else marks.FORWARD_WITHOUT_GRADIENTS
        return [open_range(name), *self._open_block(module)], True

    def _note_batch(self, batch: tuple[int, int] | None) -> None:
        if batch:
            self._wants_batch, self._micro_batch_size = False, self._micro_batch_size or batch[0]
            self._session.on_batch(*batch)

    def _open_block(self, module: Any) -> list[Any]:
        number = self._blocks.numbers.get(id(module)) if self._blocks and self._thread.marks_blocks else None
        if number is None:
            return []
        self._marked_a_layer = True
        return [open_range(f"{marks.LAYER}{number}")]

    def _leave_module(self, entered: tuple[list[Any], bool], _result: Any) -> None:
        ranges, is_outermost = entered
        self._thread.in_module = not is_outermost
        for handle in reversed(ranges):
            close_range(handle)

    def _enter_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # With create_graph, its operators would look like recomputation.
        builds_graph = args[4] if len(args) > 4 else kwargs.get("create_graph")
        # autograd.grad is used for penalties and diagnostics, so it does not count as a micro-batch.
        if kwargs.get("accumulate_grad", True) and not self._backward_ranges:
            self._backward_passes += 1
        self._backward_ranges.append(open_range(marks.GRAPH_BUILDING_BACKWARD if builds_graph else marks.BACKWARD))
        return True

    def _leave_backward(self, *_: Any) -> None:
        if self._backward_ranges:
            close_range(self._backward_ranges.pop())

    def _enter_optimizer(self, _args: Any, _kwargs: Any) -> bool:
        self._optimizer_ranges.append(open_range(marks.OPTIMIZER))
        return True

    def _leave_optimizer(self, *_: Any) -> None:
        if self._optimizer_ranges:
            close_range(self._optimizer_ranges.pop())


def _may_watch_modules(session: RankSession) -> bool:
    """Tells whether Module.__call__ may be patched. After torch 2.14 that makes compiled code recompile."""
    has_compiled = getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0) > 0
    if not has_compiled or torch.__version__ < "2.15.0.dev0":
        return True
    session.warn(
        "patch_missing",
        f"watching module calls would make torch {torch.__version__} compile the model again. So the micro-batch "
        "size and layers are not found, and forward work that builds no graph counts as other compute.",
    )
    return False
