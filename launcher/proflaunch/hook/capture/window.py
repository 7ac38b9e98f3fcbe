"""One profiling cycle on one rank: the profiler, and the patches that exist only while it runs."""

import threading
import time
from importlib import import_module
from typing import Any

import torch.distributed as dist

from proflaunch.accelerators import ACCELERATORS
from proflaunch.config.schedule import Cycle
from proflaunch.hook.capture.collectives import CollectiveRanges
from proflaunch.hook.capture.passes import PassRanges
from proflaunch.hook.capture.profilers import Profiler
from proflaunch.hook.capture.samples import Sampler
from proflaunch.hook.capture.selection import profiled_accelerator
from proflaunch.hook.patches import CAN_MARK, Patches, close_range, open_range
from proflaunch.hook.session import RankSession
from proflaunch.hook.threads import is_main_thread
from proflaunch.hook.watch.watcher import starved_ns
from proflaunch.runs import marks
from proflaunch.runs.record import Capture


class Window:
    def __init__(self, session: RankSession, cycle: Cycle, engine_type: type | None) -> None:
        self._session = session
        self._cycle = cycle
        self._step_range: Any = None
        self._starved_before_ns = self._step_began_ns = 0
        self._wall_offset_ns = _wall_offset_ns()
        self._thread = threading.get_native_id()
        self.is_on_main_thread = is_main_thread()
        self.step = cycle.start
        self.has_ended = False
        self.stopping_took_s = 0.0
        self._profiler = start_profiler(session, cycle)
        self.needs_idle_device = self._profiler.needs_idle_device
        self.capture = Capture(cycle.first_kept)
        session.record.captures.append(self.capture)
        self._patches = Patches(session)
        self._engine_type = engine_type
        self._passes: PassRanges | None = None
        self._sampler: Sampler | None = None
        if dist.is_available() and CAN_MARK:
            session.guarded("marking collectives", CollectiveRanges, self._patches)

    @property
    def is_on_this_thread(self) -> bool:
        return threading.get_native_id() == self._thread

    def begin_step(self, step: int) -> None:
        self.step = step
        self._profiler.begin_step(step)
        if step == self._cycle.first_kept and CAN_MARK:
            # Not before recording starts: the stack tracer remembers Module.__call__'s code at that moment,
            # and crashes the process if that is a wrapper of ours.
            self._passes = self._session.guarded("marking passes", PassRanges, self._patches, self._engine_type)
        if step == self._cycle.first_kept:
            self._sampler = self._session.guarded("sampling the stack", Sampler, self._session)
        if step >= self._cycle.first_kept:
            # A mark of our own, since a script's idle profiler also emits ProfilerStep ranges.
            self._starved_before_ns = starved_ns()
            self._step_range = open_range(f"{marks.STEP}{step}") if CAN_MARK else None
            self._step_began_ns = _monotonic_ns()

    def end_step(self) -> None:
        if self._passes:
            self._session.guarded("counting micro-batches", self._passes.note_step_end)
        self._close_step_range()
        if self.step >= self._cycle.first_kept:
            self.capture.step_ms.append((_monotonic_ns() - self._step_began_ns) / 1e6)
            self.capture.whole_steps += 1
            self.capture.starved_ms.append((starved_ns() - self._starved_before_ns) / 1e6)

    def end(self) -> None:
        """Removes the patches and ends the ranges, so that the wait for the device is in no step."""
        if not self.has_ended:
            self.has_ended = True
            self._patches.remove()
            self._close_step_range()
            samples = self._sampler and self._session.guarded("sampling the stack", self._sampler.stop)
            self._profiler.end_steps()
            if samples:
                self._session.guarded("saving the stack samples", self._profiler.add_samples, samples)

    def abandon(self) -> None:
        self._patches.remove()
        if self._sampler:
            self._sampler.stop()

    def stop(self) -> None:
        started = time.monotonic()
        self._profiler.stop()
        self.capture.stopped = True
        self.capture.clock_step_ms = round((_wall_offset_ns() - self._wall_offset_ns) / 1e6, 1)
        self.stopping_took_s = time.monotonic() - started

    def export(self) -> None:
        self._session.has_traces = True
        try:
            self._profiler.export()
        finally:  # a KeyboardInterrupt that came during the export is raised after it
            if path := self._profiler.exported():
                self.capture.path = str(path.relative_to(self._session.folder))

    def _close_step_range(self) -> None:
        step_range, self._step_range = self._step_range, None
        if step_range is not None:
            close_range(step_range)


def _monotonic_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def _wall_offset_ns() -> int:
    """Returns the wall clock's lead over the monotonic one. A pause between two readings can only lower it."""
    return max(time.clock_gettime_ns(time.CLOCK_REALTIME) - _monotonic_ns() for _ in range(3))


def start_profiler(session: RankSession, cycle: Cycle) -> Profiler:
    device = profiled_accelerator(session)
    module, _, name = (ACCELERATORS[device].profiler if device else "kineto:TorchProfiler").partition(":")
    profiler: Profiler = getattr(import_module(f".{module}", __package__), name)(session, cycle)
    return profiler
