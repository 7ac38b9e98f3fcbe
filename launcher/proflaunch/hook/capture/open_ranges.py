"""Ends the script's open profiler ranges when a step ends, which happens inside `Optimizer.step`'s range.

torch_npu nests whatever starts inside a range under it, and looks for steps only at the top level, so it would find
only the first step. And in torch, a range that begins under one profiler and ends under the next is a use-after-free.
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
        """Ends every open range except `but`. The script ends them again later, which is harmless."""
        for each in reversed(list(self._open.values())):
            if each is not but:
                each.__exit__(None, None, None)

    def _note(self, args: tuple[Any, ...], _result: Any) -> None:
        if threading.get_ident() == self._thread:
            self._open[id(args[0])] = args[0]
