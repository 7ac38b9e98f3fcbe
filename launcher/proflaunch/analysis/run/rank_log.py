"""Decodes one rank's logs into arrays that are indexed by step."""

from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.run.stored import Floats
from proflaunch.runs import watch_files as files
from proflaunch.runs.watch_files import DEVICE_STEPS, SAMPLES, STEPS, Event, Log

_decode_event = msgspec.json.Decoder(Event).decode


class RawLogs(NamedTuple):
    """The contents of a rank's files. A missing one is empty."""

    rank: int
    steps: bytes
    device_steps: bytes
    samples: bytes
    events: bytes


def rows(log: Log, content: bytes) -> NDArray[Any]:
    """Returns the whole rows. The last may have been cut short by SIGKILL."""
    kind = np.dtype([(name, f"<{code}") for name, code in log.columns.items()])
    return np.frombuffer(content, kind, len(content) // kind.itemsize)


class RankLog:
    def __init__(self, raw: RawLogs) -> None:
        self.rank = raw.rank
        steps, self.since_ns = _since_last_restart(rows(STEPS, raw.steps))
        self.count = int(steps["step"][-1]) + 1 if len(steps) else 0
        self._rows = steps
        self.has_step = self._by_step(steps, 1) > 0
        self.kind = self._by_step(steps, steps["kind"]).astype(np.uint8)
        columns = (self._by_step(steps, steps[name]) for name in ("ms", "cpu", "backward", "gc", "compile"))
        self.host_ms, self.cpu, self._backward, self.gc, self.compile = columns
        self.events = _events(raw.events)
        self.places = [event.place for event in self.events if event.place]
        samples = rows(SAMPLES, raw.samples)
        self.starved = self._starved(samples)
        known = (samples["step"] < self.count) & (samples["place"] < len(self.places))
        self.samples = samples[known & (samples["time_ns"] >= self.since_ns)]
        device = _since_last_restart(rows(DEVICE_STEPS, raw.device_steps))[0]
        device = device[device["step"] < self.count]
        self.on_device = len(device) > 0
        self.forward = self._by_step(device, device["forward"])
        self.ms = self.host_ms
        if self.on_device:
            # A step whose events were never read keeps the host's time only in start-up, when the device is idle.
            timed = self._by_step(device, 1) > 0
            self.ms = np.where(timed, self._by_step(device, device["ms"]), self.host_ms)
            self.has_step &= timed | (np.arange(self.count) < files.START_UP_STEPS)

    def before_steps_s(self) -> float:
        started_ns = next((event.started_ns for event in self.events if event.started_ns), None)
        if started_ns is None or not self.count:
            return 0.0
        return max(0.0, (int(self._rows["end_ns"][0]) - started_ns) / 1e9 - float(self._rows["ms"][0]) / 1e3)

    def compiled(self, first_step: int) -> dict[str, int]:
        counts = Counter(event.compiled for event in self.events if event.compiled and event.step >= first_step)
        return dict(counts.most_common(20))

    def own_time(self, groups: NDArray[np.int64], count: int) -> Floats:
        """Returns the host's time without its waits for peers, summed over the steps of each group.

        `groups` numbers each step's group, with `count` for none. Backward may hide a wait, so of it only the
        sampled Python counts. On the CPU, the time that the thread ran is own time wherever it falls.
        """
        waits = (files.COMMUNICATING, files.SYNCHRONIZING) if self.on_device else (files.COMMUNICATING,)
        change = [
            (place.activity not in (*waits, files.IN_BACKWARD)) - (not place.is_in_backward) for place in self.places
        ]
        of_sample = groups[self.samples["step"]]
        weights = self.samples["ms"].astype(np.float64)
        changed = np.bincount(of_sample, weights * np.array(change, np.float64)[self.samples["place"]], count + 1)
        share = changed / np.bincount(of_sample, weights, count + 1).clip(min=1e-9)
        ms, backward, cpu = (np.bincount(groups, each, count + 1) for each in (self.host_ms, self._backward, self.cpu))
        own = np.maximum(ms - backward + share * ms, 0 if self.on_device else cpu)
        return np.asarray(np.minimum(own, ms)[:count])

    def _by_step(self, table: NDArray[Any], values: Any) -> Floats:
        result = np.zeros(self.count)
        result[table["step"]] = values
        return result

    def _starved(self, samples: NDArray[Any]) -> Floats:
        """Spreads each reading of the time without a core over the steps since the reading before."""
        read = samples[samples["starved"] > 0]
        if not len(read) or not self.count:
            return np.zeros(self.count)
        origin = int(samples["time_ns"][0])
        times = np.maximum.accumulate(read["time_ns"] - origin).astype(np.float64)
        # It is read every second or two, so a reading after a longer gap covers only the gap's end.
        begins = np.maximum(np.append(times[0] - 1e9, times[:-1]), times - 2e9 - read["starved"] * 1e6)
        totals = np.cumsum(read["starved"], dtype=np.float64)
        points = np.column_stack([begins, times]).ravel(), np.column_stack([totals - read["starved"], totals]).ravel()
        ends = (self._rows["end_ns"] - origin).astype(np.float64)
        in_step = np.interp(ends, *points) - np.interp(ends - self._rows["ms"] * 1e6, *points)
        return self._by_step(self._rows, in_step.clip(0, self._rows["ms"]))


def _since_last_restart(table: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """Drops the rows from before the count began again, as after a trial with no optimizer. Also returns that time."""
    restarts = np.flatnonzero(table["step"][1:] <= table["step"][:-1])
    if not len(restarts):
        return table, 0
    return table[restarts[-1] + 1 :], int(table["end_ns"][restarts[-1]]) if "end_ns" in (table.dtype.names or ()) else 0


def _events(content: bytes) -> list[Event]:
    events: list[Event] = []
    with suppress(msgspec.DecodeError):  # the last line may have been cut short
        events.extend(map(_decode_event, content.splitlines()))
    return events
