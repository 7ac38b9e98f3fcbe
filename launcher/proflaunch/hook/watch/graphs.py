"""Follows CUDA and NPU graphs. A capture only records work, and each replay does it without running its Python."""

import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from proflaunch.accelerators import ACCELERATORS
from proflaunch.hook.patches import FAILED, Patches
from proflaunch.hook.watch.frameworks import watch

Event = Callable[[], None]


class Graphs:
    def __init__(self, patches: Patches, before_capture: Callable[[], None]) -> None:
        self._before_capture = before_capture
        self._capturing: dict[int, list[Event]] = {}  # by thread
        self._captured: weakref.WeakKeyDictionary[Any, list[Event]] = weakref.WeakKeyDictionary()
        for target in filter(None, (accelerator.graph_class for accelerator in ACCELERATORS.values())):
            watch(patches, f"{target}.capture_begin", self._begin_capture, self._end_if_failed)
            watch(patches, f"{target}.capture_end", lambda args, _: args[0], self._end_capture)
            watch(patches, f"{target}.replay", lambda args, _: self._captured.get(args[0]), self._replay)

    def run_or_capture(self, event: Event) -> None:
        """Runs `event` now or, within a capture, after each replay of that graph."""
        if self._capturing and (events := self._capturing.get(threading.get_ident())) is not None:
            events.append(event)
        else:
            event()

    @property
    def has_open_capture(self) -> bool:
        """Tells whether any thread is capturing through torch. Unlike `is_capturing`, it does not ask the device."""
        return bool(self._capturing)

    def is_capturing(self) -> bool:
        """Tells whether a graph is being captured. Also asks the device, since another library may be capturing."""
        if self._capturing:
            return True
        if "torch_npu" in sys.modules or not torch.cuda.is_initialized():
            return False
        try:
            return bool(torch.cuda.is_current_stream_capturing())
        except RuntimeError:  # the device has failed
            return False

    def _begin_capture(self, _args: Any, _kwargs: Any) -> bool:
        try:
            self._before_capture()
        finally:
            self._capturing[threading.get_ident()] = []
        return True

    def _end_if_failed(self, _state: Any, result: Any) -> None:
        if result is FAILED:
            self._capturing.pop(threading.get_ident(), None)

    def _end_capture(self, graph: Any, _result: Any) -> None:
        if events := self._capturing.pop(threading.get_ident(), None):
            self._captured[graph] = events
        else:
            self._captured.pop(graph, None)

    def _replay(self, events: list[Event], result: Any) -> None:
        for event in events if result is not FAILED else ():
            self.run_or_capture(event)
