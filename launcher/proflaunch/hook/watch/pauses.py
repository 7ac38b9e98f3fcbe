"""Adds up the time that the process spends collecting garbage and compiling."""

import gc
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from types import CodeType
from typing import Any

from proflaunch.hook.patches import Patches
from proflaunch.hook.watch.frameworks import watch


def gc_callback(at_start: Iterator[None], at_stop: Iterator[None]) -> Callable[..., object]:
    """Returns a callback that advances one iterator as a collection starts and the other as it stops, all in C.

    Python runs signal handlers in whatever code comes next, and ignores what a gc callback raises. So a callback in
    Python would swallow the KeyboardInterrupt of a Ctrl-C that came during a collection.
    """
    phases = type("Phases", (), {"start": property(partial(next, at_start)), "stop": property(partial(next, at_stop))})
    return partial(getattr, phases())  # it is called with the phase's name, and details


class GarbageCollections:
    def __init__(self) -> None:
        # The sums of all start times and of all stop times, whose difference is the total.
        self._starts, self._stops = deque([0], 1), deque([0], 1)
        self._total_ns = 0
        gc.callbacks.append(gc_callback(_adds_time_to(self._starts), _adds_time_to(self._stops)))

    def total_ns(self) -> int:
        # During a collection, whose finalizers let other threads run, the difference is negative.
        self._total_ns = max(self._total_ns, self._stops[0] - self._starts[0])
        return self._total_ns


def _adds_time_to(total: deque[int]) -> Iterator[None]:
    return map(total.append, accumulate(iter(time.monotonic_ns, None)))


class Compilations:
    def __init__(self, patches: Patches, on_compiled: Callable[[CodeType], None]) -> None:
        self.total_ns = 0
        self.has_compiled = False
        self._on_compiled = on_compiled
        self._is_compiling = False
        watch(patches, "torch._dynamo.convert_frame:_compile", self._begin, self._end)

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[CodeType, int] | None:
        if self._is_compiling:
            return None
        self.has_compiled = self._is_compiling = True
        return args[0] if args else kwargs["code"], time.monotonic_ns()

    def _end(self, began: tuple[CodeType, int], _result: Any) -> None:
        self._is_compiling = False
        self.total_ns += time.monotonic_ns() - began[1]
        self._on_compiled(began[0])
