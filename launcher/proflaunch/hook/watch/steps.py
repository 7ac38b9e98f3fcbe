"""Finds where one training step ends and the next begins."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from proflaunch.hook.patches import FAILED, Patches
from proflaunch.hook.settings import Missed
from proflaunch.hook.torch_compat import ENGINE, TRACING_CONTEXT
from proflaunch.hook.watch.frameworks import UPDATES, find_owner, watch, watch_again
from proflaunch.hook.watch.graphs import Graphs
from proflaunch.hook.watch.step_log import StepLog

_tracing_context = TRACING_CONTEXT.find() or (lambda: None)


class StepFinder:
    """Calls `on_step(n)` as step n begins.

    An optimizer step counts only if a backward pass has ended since the last one counted. So chained and
    sharded optimizers, which step several times an iteration, count once. Where a framework has an update of
    its own around torch's, that counts instead. What a graph captures counts at each replay.
    """

    def __init__(
        self, patches: Patches, graphs: Graphs, missed: Missed, on_step: Callable[[int], None], log: StepLog | None
    ) -> None:
        self._log = log
        self._patches = patches
        self._session = patches.session
        self._record = self._session.record
        self._config = self._session.settings.profile.step
        self._on_step = on_step
        self._run_or_capture = graphs.run_or_capture
        self._source = "function" if self._config.function else self._config.source
        self._has_optimizer = False
        self._built_in: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # the step, of each later optimizer
        self._newest_built_in = 0  # until an older one steps again
        self._function_found = False
        self._backward_depth = 0
        self._has_new_gradients = missed.backward
        self._stepped_in_backward = False
        self._in_update = False
        self._last_update: tuple[int, ...] = ()
        self._events = 0
        self.counted_backward_passes = False

        self.engine_type = _replace_engine()
        if self.engine_type:
            patches.around(self.engine_type, "run_backward", self._enter_backward, self._leave_backward)
        patches.around(torch.optim.Optimizer, "__init__", after=self._optimizer_built)
        if self._source in ("auto", "optimizer"):
            for target in UPDATES:
                watch(patches, target, self._enter_update, self._leave_update)
        if missed.optimizer:
            self._watch_optimizers()
        if self._config.function:
            patches.when_imported(self._function_place()[0], lambda _module: self._find_function())

    def warn_of_counting(self) -> None:
        """Warns if the named function was never found, or if backward passes had to be counted as steps."""
        if self._source == "function" and not self._function_found:
            self._session.warn(
                "step_function_not_found",
                f"profile.step.function={self._config.function} was never found. "
                "Give a function of the script by name, and any other as package.module:name.",
            )
        if self.counted_backward_passes:
            self._session.warn(
                "no_optimizer",
                "the script has no torch optimizer, so each backward pass was counted as a step. "
                "If it accumulates gradients over N passes, set profile.step.every=N.",
            )

    def _count(self) -> None:
        self._events += 1
        if self._events % self._config.every == 0:
            self._record.steps += 1
            self._on_step(self._record.steps)

    def _optimizer_built(self, args: Any, _result: Any) -> None:
        if args:
            self._session.optimizers[id(args[0])] = args[0]
        self._find_function()
        self._watch_replaced_updates()
        if self._has_optimizer:
            if self._log:
                self._log.note_new_optimizer()
                self._built_in[args[0]] = self._newest_built_in = self._record.steps
            return
        self._watch_optimizers()
        if self.counted_backward_passes and not self._record.captures:
            # Those passes were a trial before training, such as a search for the batch size.
            self._events = self._record.steps = 0
            self.counted_backward_passes = False
        if self._record.steps == 0:
            self._on_step(0)

    def _watch_replaced_updates(self) -> None:
        for target in UPDATES if self._source in ("auto", "optimizer") else ():
            watch_again(self._patches, target, self._enter_update, self._leave_update)

    def _watch_optimizers(self) -> None:
        self._has_optimizer = True
        if self._source in ("auto", "optimizer"):
            # Without `disable`, a compiled optimizer step would trace the callback again at every step. It
            # imports Dynamo, which takes seconds, but building an optimizer has already done so.
            register_optimizer_step_post_hook(torch.compiler.disable(self._after_optimizer))

    def _after_optimizer(self, optimizer: Any, *_: Any) -> None:
        self._session.guarded("counting a step", self._optimizer_stepped, optimizer)

    def _optimizer_stepped(self, optimizer: Any) -> None:
        if self._newest_built_in and self._log and self._built_in.get(optimizer, 0) < self._newest_built_in:
            self._newest_built_in = 0
            self._log.note_old_optimizer()
        if self._backward_depth:
            self._stepped_in_backward = True
        elif not self._in_update:
            self._run_or_capture(self._count_optimizer_step)

    def _count_optimizer_step(self) -> None:
        if (self._has_new_gradients or not self.engine_type) and not self._in_update:
            self._has_new_gradients, self._last_update = False, ()
            self._count()

    def _enter_update(self, args: tuple[Any, ...], kwargs: Any) -> tuple[int, ...] | None:
        if self._in_update or self._backward_depth:
            return None
        if not self._has_optimizer:
            self._optimizer_built(None, None)  # a pipeline stage whose weights are all frozen has none of torch's
        self._in_update = True
        # One scaler may update several optimizers in turn.
        return id(args[0]), *(id(each) for each in (*args[1:], *kwargs.values()) if hasattr(each, "param_groups"))

    def _leave_update(self, update: tuple[int, ...], result: Any) -> None:
        self._in_update = False
        if result is not FAILED:
            self._run_or_capture(lambda: self._count_update(update))

    def _count_update(self, update: tuple[int, ...]) -> None:
        # The same update again is a new step even with no backward pass seen: another library's graph may replay it.
        if not self._in_update and (self._has_new_gradients or update == self._last_update or not self.engine_type):
            self._has_new_gradients, self._last_update = False, update
            self._count()

    def _enter_backward(self, _args: Any, kwargs: dict[str, Any]) -> bool | None:
        if _tracing_context():
            return None  # torch.compile is tracing a backward graph, not running one
        self._backward_depth += 1
        if self._log and self._backward_depth == 1:
            self._log.begin_backward(is_micro_batch=bool(kwargs.get("accumulate_grad", True)))
        return True

    def _leave_backward(self, _state: Any, result: Any) -> None:
        self._backward_depth -= 1
        if self._log and not self._backward_depth:
            self._log.end_backward()
        if not self._backward_depth and result is not FAILED:
            stepped, self._stepped_in_backward = self._stepped_in_backward, False
            self._run_or_capture(lambda: self._count_backward(stepped))

    def _count_backward(self, has_stepped: bool) -> None:
        if self._backward_depth:
            return  # a graph replayed within the script's own backward pass
        self._record.backward_passes += 1
        if self._record.backward_passes == 1:
            self._watch_replaced_updates()  # a library may patch after the optimizer is built, too
        if self._source == "function":
            if self._find_function():
                self._count()  # the call under way began before it could be wrapped
        elif self._source == "auto" and not self._has_optimizer:
            self.counted_backward_passes = True
            self._count()
        elif self._source == "backward" or has_stepped:
            self._last_update = ()
            self._count()
        else:
            self._has_new_gradients = True

    def _function_place(self) -> tuple[str, str]:
        module, _, name = (self._config.function or "").rpartition(":")
        return "__main__" if module in ("", Path(sys.argv[0]).stem) else module, name

    def _find_function(self) -> bool:
        """Wraps the named function once it exists: the script's own are defined only as it runs."""
        if self._source != "function" or self._function_found:
            return False
        owner, name = find_owner(*self._function_place())
        self._function_found = hasattr(owner, name)
        if self._function_found:
            self._patches.around(owner, name, after=self._leave_function)
        return self._function_found

    def _leave_function(self, _args: Any, result: Any) -> None:
        if result is not FAILED:
            self._run_or_capture(self._count)


def _replace_engine() -> type | None:
    """Replaces autograd's engine with a subclass whose `run_backward` can be patched. Megatron calls it directly."""
    if (engine := ENGINE.find()) is None:
        return None
    engine_type = type("Engine", (type(engine),), {})
    torch.autograd.Variable._execution_engine = engine_type()
    return engine_type
