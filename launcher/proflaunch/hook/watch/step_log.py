"""The training thread's part in watching: one row for each step. It touches no disk and waits for nothing."""

import os
import threading
import time
from collections import deque
from types import CodeType

from proflaunch.hook.patches import Patches
from proflaunch.hook.watch.batches import BatchProbe
from proflaunch.hook.watch.device_times import DeviceTimes
from proflaunch.hook.watch.graphs import Graphs
from proflaunch.hook.watch.layout import Layout
from proflaunch.hook.watch.logs import Logs
from proflaunch.hook.watch.pauses import Compilations, GarbageCollections
from proflaunch.limits import MOST_WATCHED_STEPS
from proflaunch.runs.watch_files import DEVICE_STEPS, ORDINARY, START_UP_STEPS, STEPS, Event

_RECENT_STEPS = 64
_DAY_S = 86_400
_pack_step, _pack_device_step = STEPS.row.pack, DEVICE_STEPS.row.pack


class StepLog:
    """Its public fields are read by the watcher's thread."""

    def __init__(self, patches: Patches, graphs: Graphs, layout: Layout) -> None:
        self._session = session = patches.session
        self._layout = layout
        self.logs = Logs(session.home)
        self.step = 0
        self.thread = threading.get_ident()  # the one that ended the last step
        self.began_ns = time.monotonic_ns()
        self.backward_began_ns = 0  # 0 outside a backward pass
        self.recent_s: deque[float] = deque(maxlen=_RECENT_STEPS)  # of ordinary steps
        self.boundaries_ns: deque[int] = deque(maxlen=_RECENT_STEPS)  # on the wall clock
        self.longest_s = 0.0
        self.is_profiled = False
        self._backward_ns = self._backward_passes = 0
        self._batch: tuple[int, int] | None = None
        self._replicas: int | None = None
        self._collections = GarbageCollections()
        self._compilations = Compilations(patches, self._note_compiled)
        self._device = DeviceTimes(graphs, lambda *row: self.logs.device_steps.add(_pack_device_step(*row)))
        self._probe = BatchProbe(session, self.note_batch)
        self._cpu_ns, self._gc_ns, self._compile_ns = time.thread_time_ns(), 0, 0
        self.logs.add_event(Event(0, started_ns=time.time_ns() - _process_age_ns(session.record.process_start)))

    def begin_step(self, step: int, last_kind: int) -> None:
        """Ends the step before `step`, which was of `last_kind`."""
        now, cpu, wall = time.monotonic_ns(), time.thread_time_ns(), time.time_ns()
        collected, compiled = self._collections.total_ns(), self._compilations.total_ns
        if 0 < step <= MOST_WATCHED_STEPS:
            ms = (now - self.began_ns) / 1e6
            cpu_ms = min(max(0.0, (cpu - self._cpu_ns) / 1e6), ms)  # each thread has a clock of its own
            pauses_ms = (collected - self._gc_ns) / 1e6, (compiled - self._compile_ns) / 1e6
            self.logs.steps.add(_pack_step(step - 1, last_kind, wall, ms, cpu_ms, self._backward_ns / 1e6, *pauses_ms))
            if last_kind == ORDINARY and step > START_UP_STEPS:
                self.recent_s.append(seconds := ms / 1e3)
                if seconds > self.longest_s:
                    self.longest_s = seconds
            if self._batch:
                self._log_batch(*self._batch)
            self._device.mark_step(step)
            if self._device.failed_at and step == self._device.failed_at + _RECENT_STEPS:  # so the job has survived it
                message = f"the device's events failed at step {self._device.failed_at}, so later steps are left out."
                self._session.warn("watch_incomplete", message)
        elif step:
            self._session.warn("watch_incomplete", f"only the first {MOST_WATCHED_STEPS:,} steps were recorded.")
        self.began_ns, self.step, self.thread = now, step, threading.get_ident()
        self._cpu_ns, self._gc_ns, self._compile_ns = cpu, collected, compiled
        self._backward_ns = self._backward_passes = 0
        self.boundaries_ns.append(wall)
        self._probe.begin_step(step)

    def note_profiler(self, is_running: bool) -> None:
        """Called after the profiler's work between two steps, whose garbage is not the job's."""
        self.is_profiled = is_running
        self._gc_ns = self._collections.total_ns()
        self._probe.disarm()  # the window's own patch reports the batch

    def begin_backward(self, is_micro_batch: bool) -> None:
        self.backward_began_ns = time.monotonic_ns()
        self._backward_passes += is_micro_batch
        if self._device.wants_forward_end:
            self._device.mark_forward_end()

    def end_backward(self) -> None:
        if self.backward_began_ns:
            self._backward_ns += time.monotonic_ns() - self.backward_began_ns
            self.backward_began_ns = 0

    def note_batch(self, samples: int, tokens: int) -> None:
        self._batch = samples, tokens

    def note_new_optimizer(self) -> None:
        if self.step >= START_UP_STEPS:
            self.logs.add_event(Event(self.step, new_optimizer=True))

    def note_old_optimizer(self) -> None:
        self.logs.add_event(Event(self.step, old_optimizer=True))

    def finish(self) -> None:
        self._probe.disarm()
        self._device.read_finished()

    def _log_batch(self, samples: int, tokens: int) -> None:
        self._batch = None
        micro_batches = self._layout.stated_micro_batches(self.step) or self._backward_passes or 1
        self.logs.add_event(Event(self.step, batch=(samples, tokens, micro_batches)))
        if self._replicas is None and (replicas := self._layout.replicas()):
            self._replicas = replicas
            self.logs.add_event(Event(self.step, replicas=replicas))

    def _note_compiled(self, code: CodeType) -> None:
        where = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno} in {code.co_name}"
        self.logs.add_event(Event(self.step, compiled=where))


def _process_age_ns(start_ticks: int | None) -> int:
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - (start_ticks or 0) / os.sysconf("SC_CLK_TCK")
    return round(age_s * 1e9) if start_ticks and 0 <= age_s < _DAY_S else 0
