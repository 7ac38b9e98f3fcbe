"""Ends the script's profiler ranges, since a step ends inside `Optimizer.step`'s.

torch_npu files whatever starts inside a range beneath it, and looks for steps only at the top, so it would find the
first step alone. And in torch, a range that outlasts one profiler and ends under the next is a use-after-free.
"""

import threading
from typing import Any

import torch

from proflaunch.hook.patches import Patches


class OpenRanges:
    def __init__(self, patches: Patches) -> None:
        self._thread = threading.get_ident()
        self._open: dict[int, Any] = {}
        kind = torch.autograd.profiler.record_function
        patches.around(kind, "__enter__", after=self._note)
        patches.around(kind, "__exit__", after=lambda args, _: self._open.pop(id(args[0]), None))

    def end_all(self, but: Any) -> None:
        """Ending a range twice is harmless, so its own exit needs no change."""
        for each in reversed(list(self._open.values())):
            if each is not but:
                each.__exit__(None, None, None)

    def _note(self, args: tuple[Any, ...], _result: Any) -> None:
        if threading.get_ident() == self._thread:
            self._open[id(args[0])] = args[0]
