"""The allocator's level over time, from the `[memory]` events of profile_memory."""

from array import array

import numpy as np

from proflaunch.traces.kineto_events import DetailedEvent, Event, nanoseconds
from proflaunch.traces.timeline import Memory

MEMORY_CATEGORY = "cpu_instant_event"
_MIB = 2**20
_HOST = 0  # c10's DeviceType


class MemoryEvents:
    def __init__(self) -> None:
        self._times_us = array("d")
        self._values = array("q")

    def add(self, events: list[Event]) -> None:
        for event in events:
            if event.name == "[memory]" and isinstance(event, DetailedEvent):
                args = event.args
                self._times_us.append(event.ts)
                self._values.extend((args.device_type, args.change, args.allocated, args.reserved))

    def memory(self, on_device: bool) -> Memory | None:
        device_type, change, allocated, reserved = np.asarray(self._values).reshape(-1, 4).T
        times = nanoseconds(self._times_us)
        rows = np.flatnonzero((device_type != _HOST) == on_device)
        if not len(rows):
            return None
        rows = rows[np.argsort(times[rows], kind="stable")]
        first_level = int(allocated[rows[0]] - change[rows[0]])
        return Memory(times[rows], allocated[rows] / _MIB, first_level / _MIB, int(reserved[rows].max()) / _MIB or None)
