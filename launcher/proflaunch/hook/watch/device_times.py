"""Times steps on the device, with events that are never waited for. The host's own times run ahead of the device's."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from proflaunch.accelerators import ACCELERATORS
from proflaunch.hook.watch.graphs import Graphs

_MOST_PENDING = 1024
_FORWARD_EVERY = 8  # steps; each event costs some microseconds
_LOOK_EVERY = 64  # steps, while no device is in use


class _Mark(NamedTuple):
    step: int  # that begins here
    event: Any
    forward_end: list[Any]  # an event, if the step's forward pass is timed too


class DeviceTimes:
    """All calls are on the training thread, and none during a graph capture, which a query would spoil."""

    def __init__(self, graphs: Graphs, on_timed: Callable[[int, float, float], None]) -> None:
        """`on_timed` gets a step, its milliseconds, and those of its forward pass or 0."""
        self._graphs = graphs
        self._on_timed = on_timed
        self._module: Any = None
        self._index = 0
        self._has_failed = False
        self._marks: deque[_Mark] = deque(maxlen=_MOST_PENDING)
        self.wants_forward_end = False
        self.failed_at: int | None = None

    def mark_step(self, step: int) -> None:
        if self._has_failed and self._module:
            self.failed_at = self.failed_at or step
        if self._has_failed or (self._module is None and not (step % _LOOK_EVERY < 3 and self._find_device())):
            return
        self.wants_forward_end = False
        if event := self._record():
            self._marks.append(_Mark(step, event, []))
            self.wants_forward_end = step % _FORWARD_EVERY == 0
            self.read_finished()

    def mark_forward_end(self) -> None:
        self.wants_forward_end = False
        if self._marks and (event := self._record()):
            self._marks[-1].forward_end.append(event)

    def read_finished(self) -> None:
        marks = self._marks
        try:
            while len(marks) > 1 and not self._graphs.is_capturing() and marks[1].event.query():
                begin, end = marks.popleft(), marks[0]
                if end.step == begin.step + 1 and begin.event.query():
                    forward = [begin.event.elapsed_time(each) for each in begin.forward_end if each.query()]
                    self._on_timed(begin.step, max(0.0, begin.event.elapsed_time(end.event)), max([0.0, *forward]))
        except RuntimeError:  # the device has failed, which the script is about to learn by itself
            self._has_failed = True

    def _record(self) -> Any:
        if self._has_failed or self._graphs.is_capturing():
            return None
        try:
            event = self._module.Event(enable_timing=True)
            event.record(self._module.current_stream(self._index))
        except (RuntimeError, AttributeError):
            self._has_failed = True
            return None
        return event

    def _find_device(self) -> bool:
        for name, accelerator in ACCELERATORS.items():
            if (module := getattr(torch, name, None)) and module.is_initialized():
                self._has_failed = not accelerator.events_never_wait
                # A script that never calls set_device may have opened device 0 too, or not at all.
                in_use = [] if self._has_failed else devices_in_use(name)
                if in_use:
                    self._module, self._index = module, in_use[0]
                    with suppress(RuntimeError, AttributeError):
                        self._index = max(in_use, key=module.memory_reserved) if in_use[1:] else in_use[0]
                break
        return self._module is not None


def devices_in_use(device: str) -> list[int]:
    """Returns the devices that the process has opened. Asking any other, such as the default GPU 0, would open it."""
    module = getattr(torch, device)
    is_in_use = getattr(torch._C, f"_{device}_hasPrimaryContext", module.memory_reserved)
    return [index for index in range(module.device_count()) if is_in_use(index)] if module.is_initialized() else []
