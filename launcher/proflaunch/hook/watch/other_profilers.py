"""Notices a profiler of the script's own. Two at once crash the process or empty one of the traces."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from proflaunch.hook.patches import Patches
from proflaunch.hook.torch_compat import PROFILER_ENABLED


class OtherProfilers:
    """Tracks the script's profilers, and calls `before_start` just before one starts."""

    def __init__(self, patches: Patches, before_start: Callable[[], None]) -> None:
        self._patches = patches
        self._before_start = before_start
        self._running: set[int] = set()
        self._starting_ours = False
        self._watch(torch.autograd.profiler.profile, "_prepare_trace", "__exit__")
        self._watch(torch.autograd.profiler.emit_nvtx, "__enter__", "__exit__")
        patches.when_imported(
            "torch_npu.profiler.profiler_interface",
            lambda module: self._watch(module._ProfInterface, "init_trace", "finalize_trace"),
        )

    def any_runs(self) -> bool:
        is_enabled = PROFILER_ENABLED.find()
        return bool(self._running or (is_enabled and is_enabled()))

    @contextmanager
    def starting_ours(self) -> Iterator[None]:
        self._starting_ours = True
        try:
            yield
        finally:
            self._starting_ours = False

    def _watch(self, kind: type, begin: str, end: str) -> None:
        self._patches.around(kind, begin, self._note_start)
        self._patches.around(kind, end, after=lambda args, _: self._running.discard(id(args[0])))

    def _note_start(self, args: tuple[Any, ...], _kwargs: Any) -> None:
        if not self._starting_ours and getattr(args[0], "enabled", True):
            self._running.add(id(args[0]))
            self._before_start()
