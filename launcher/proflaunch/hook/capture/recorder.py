"""Opens, closes and exports the rank's windows, only when that is safe for the job."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from proflaunch.accelerators import is_parsed_afterwards
from proflaunch.config.schedule import Cycle
from proflaunch.hook.background import SPOOL_TIMEOUT_S
from proflaunch.hook.capture.devices import DeviceWaiter
from proflaunch.hook.capture.forks import protect_forked_children, skip_native_destructors
from proflaunch.hook.capture.selection import is_selected, profiled_accelerator, resolve_device
from proflaunch.hook.capture.window import Window
from proflaunch.hook.patches import Patches
from proflaunch.hook.session import print_error
from proflaunch.hook.settings import SPOOL_VARIABLE
from proflaunch.hook.threads import MainThreadCall, call_at_thread_end
from proflaunch.hook.torch_compat import ENABLE_RECORDING, GRAPH_TASK
from proflaunch.hook.watch.graphs import Graphs
from proflaunch.hook.watch.layout import Layout
from proflaunch.hook.watch.other_profilers import OtherProfilers
from proflaunch.hook.watch.step_times import StepTimes
from proflaunch.hook.watch.termination import Termination
from proflaunch.notices import Notice

# Exporting takes about as long as stopping did; the rest is a margin for a slow disk.
_EXPORT_PER_STOP_TIME = 10
_DEVICE_WAIT_S, _DEVICE_WAIT_STEPS, _DEVICE_WAIT_AT_EXIT_S = 20.0, 3, 5.0
_TORCH_TIMEOUT_S = 1800.0  # of a group that may yet be made
_SHARE_OF_GROUP_TIMEOUT = 0.25  # the most of it that a wait for the device may take
_LOCK_TIMEOUT_S, _MAIN_THREAD_TIMEOUT_S = 30.0, 5.0

_MOVE_WINDOW = "Move the window with profile.skip_first."
_OWN_PROFILER = Notice.of(
    "own_profiler",
    "the script runs a profiler of its own during our window, so ours was stopped. "
    "Turn that one off, or move our window past it with profile.skip_first.",
)
_GRAPH_CAPTURE = Notice.of(
    "graph_capture", f"a step that captures a graph was not profiled, as that could spoil the capture. {_MOVE_WINDOW}"
)
_THREAD_CHANGED = Notice.of(
    "thread_changed",
    f"training moved to another thread during the window, and the profiler records only one. {_MOVE_WINDOW}",
)
_FORKED = Notice.of(
    "forked_in_window",
    f"a step that forks was not profiled, as the child would have recorded for as long as it lives. {_MOVE_WINDOW}",
)
_EXEC_FAILED = Notice.of("window_incomplete", "a step that tried to execute another program was not profiled.")
_SPOOL_FROZEN = Notice.of(
    "spool_unresponsive",
    f"the spool did not respond in {SPOOL_TIMEOUT_S:g} s, so steps were not profiled. "
    "Name a local disk with output.spool_dir.",
)


class Recorder:
    """Records each cycle. An interrupted window keeps its whole steps, and a new one records the rest."""

    def __init__(self, patches: Patches, layout: Layout, times: StepTimes, finish: Callable[[], None]) -> None:
        """`finish` is called when a signal ends the process."""
        self._session = session = patches.session
        self._layout = layout
        self._times = times
        self._window: Window | None = None
        self._abandoned: Window | None = None  # one that could not be stopped before the script's profiler began
        self._unexported: list[Window] = []
        self._interruption: Notice | None = None  # why the current step is not being recorded
        self._first_kept = 0
        self._steps_before_retry = self._retry_gap = 0
        self._lock, self._is_busy = threading.RLock(), False
        self._termination = Termination(lambda: session.guarded("saving on SIGTERM", finish))
        self._device = DeviceWaiter(session, lambda: self._termination.is_ending)
        self._has_protected_children = False
        self._other_profilers = OtherProfilers(patches, self._close_for_scripts_profiler)
        self.graphs = Graphs(patches, lambda: self._interrupt(_GRAPH_CAPTURE))
        self._leave_thread = lambda: patches.run("closing the window", self._close_on_this_thread)
        self._leave_main_thread = MainThreadCall(self._leave_thread)

    @property
    def is_open(self) -> bool:
        return self._window is not None

    @property
    def holds_traces(self) -> bool:
        return bool(self._unexported)

    @contextmanager
    def exclusive(self, wait: bool = False) -> Iterator[bool]:
        """Locks out other threads, and delays signals that end the process. Yields False if the lock is taken."""
        has_lock = self._lock.acquire(timeout=_LOCK_TIMEOUT_S if wait else 0)
        is_free = has_lock and not self._is_busy  # a signal handler may have interrupted this very thread
        with self._termination.postponed() if is_free else nullcontext():
            try:
                self._is_busy |= is_free
                yield is_free
            finally:
                if is_free:
                    self._is_busy = False
                if has_lock:
                    self._lock.release()

    def begin_step(self, step: int, cycle: Cycle, is_first: bool, engine_type: type | None) -> None:
        self._first_kept = cycle.first_kept
        if not self._window and (is_first or self._interruption):
            self._interruption = None
            rest = Cycle(step, max(step, cycle.first_kept), cycle.end)
            self._session.guarded("starting the profiler", self._open, rest, engine_type)
        if self._window and not self._interruption:
            self._window.begin_step(step)

    def end_step(self, step: int, cycle: Cycle) -> None:
        """Ends the step before `step`, and closes the window if it is over or was interrupted."""
        window = self._window
        if self._abandoned and self._abandoned.is_on_this_thread and (enable_recording := ENABLE_RECORDING.find()):
            enable_recording(False)  # or else its events would fill the memory
        if window and not self._interruption:
            if self.graphs.is_capturing():
                self._interruption = _GRAPH_CAPTURE
            elif not window.is_on_this_thread or step != window.step + 1:
                self._interruption = _THREAD_CHANGED
            else:
                window.end_step()
        if self._interruption and step > cycle.first_kept and not (window and window.has_ended):
            self._session.warn(self._interruption.code, self._interruption.message)
        if not window or not (self._interruption or step >= cycle.end):
            return
        if self._steps_before_retry:
            self._steps_before_retry -= 1
        elif window.is_on_this_thread:
            self._close()
        elif window.is_on_main_thread:
            self._leave_main_thread.request()

    def finish(self) -> None:
        """Stops the profiler and exports every trace, as the process ends."""
        if self._window:
            if threading.main_thread().is_alive():  # as it is before an exec, which may fail, but not at exit
                self._interruption = self._interruption or _EXEC_FAILED
            self._close(at_exit=True)
        if self._window:
            skip_native_destructors()  # they crash if a profiler is still running
        while self._unexported and self._session.save_and_wait():
            self._export(self._unexported[0])
        if self._unexported:
            self._unexported.clear()
            print_error(f"rank {self._session.record.rank}: a trace is lost, as {self._session.spool} does not respond")

    def _open(self, cycle: Cycle, engine_type: type | None) -> None:
        session, record = self._session, self._session.record
        session.guarded("listing the process groups", self._layout.record_groups)
        if record.selected is None:
            record.selected = is_selected(session, self._layout.pipeline_ranks())
        if record.selected:
            record.device = record.device or resolve_device(session)
            self._interruption = self._reason_not_to_open()
        if record.selected and not self._interruption:
            if device := profiled_accelerator(self._session):
                self._times.note_device_profiler(device)
                # Kineto drops kernels that began before it started, so a backlog would look like idle time.
                if cycle.start == cycle.first_kept:
                    self._device.wait(device, self._device_wait_s())
            self._protect_children()
            session.finish_first()
            call_at_thread_end(self._leave_thread)
            with self._other_profilers.starting_ours():
                self._window = Window(session, cycle, engine_type)
            self._termination.arm()
            self._leave_main_thread.enable()
        session.save()

    def _reason_not_to_open(self) -> Notice | None:
        if self._other_profilers.any_runs():
            return _OWN_PROFILER
        if self.graphs.is_capturing():
            return _GRAPH_CAPTURE
        # torch_npu writes as it records. torch records in memory, and only one trace is kept waiting there.
        needs_disk = is_parsed_afterwards(profiled_accelerator(self._session)) or self._unexported
        return _SPOOL_FROZEN if needs_disk and not self._session.save_and_wait() else None

    def _close(self, at_exit: bool = False) -> None:
        """Stops the profiler and exports. Does nothing where that would crash, block or spoil a graph capture."""
        window = self._window
        if not window or not window.is_on_this_thread or (self.graphs.is_capturing() and not at_exit):
            return
        self._session.guarded("listing the process groups", self._layout.record_groups)
        self._session.guarded("ending the window", window.end)
        if self._session.guarded("waiting for the device", self._may_stop, window, at_exit) is False:
            # Each try stalls a step, so they become rarer.
            self._steps_before_retry = self._retry_gap = 2 * self._retry_gap or 1
            return
        self._window, self._steps_before_retry, self._retry_gap = None, 0, 0
        self._session.guarded("stopping the profiler", window.stop)
        self._leave_main_thread.disable()
        if window.capture.stopped and window.capture.whole_steps:
            self._unexported.append(window)
            if not at_exit and not self._postpones_export(window):
                self._export(window)
        self._session.save()
        if not self._unexported:
            self._termination.disarm()

    def _may_stop(self, window: Window, at_exit: bool) -> bool:
        if not (device := profiled_accelerator(self._session)):
            return True
        limit_s = self._device_wait_s()
        if at_exit and not window.needs_idle_device:
            limit_s = min(limit_s, _DEVICE_WAIT_AT_EXIT_S)
        began = time.monotonic()
        is_idle = self._device.wait(device, limit_s)
        self._times.note_backlog(time.monotonic() - began)
        if not is_idle:
            effect = "the profiler could not be stopped then" if window.needs_idle_device else "kernels may be missing"
            self._session.warn(
                "device_unresponsive",
                f"the device did not finish its work in time, as when a collective waits for a peer, so {effect}.",
            )
        return is_idle or not window.needs_idle_device

    def _postpones_export(self, window: Window) -> bool:
        timeout_s = self._group_timeout_s()
        if window.stopping_took_s * _EXPORT_PER_STOP_TIME > timeout_s:
            cause = f"writing the trace now could outlast the process group's timeout of {timeout_s:g} s"
        elif not self._session.save_and_wait():
            cause = f"the spool did not respond in {SPOOL_TIMEOUT_S:g} s when the trace was due"
        else:
            return False
        self._session.warn("export_postponed", f"{cause}, so it is kept in memory and written when the job ends.")
        return True

    def _export(self, window: Window) -> None:
        try:
            self._session.guarded("saving the trace", window.export)
        finally:
            self._unexported.remove(window)  # Kineto can write a trace only once
        if self._session.save_and_wait() and not self._unexported:
            self._session.set_aside_captures()

    def _interrupt(self, cause: Notice) -> None:
        """Closes the window in the middle of a step. `end_step` warns of it, if training goes on."""
        if self._window:
            self._interruption = self._interruption or cause
            with self.exclusive(wait=True) as is_free:
                if is_free:
                    self._close()

    def _close_for_scripts_profiler(self) -> None:
        if not self._window:
            return
        if self._session.record.steps >= self._first_kept:
            self._session.warn(_OWN_PROFILER.code, _OWN_PROFILER.message)
        if _is_in_backward():  # at whose end torch makes ours the thread's profiler again, stopped or not
            self._abandoned = self._window
        self._interrupt(_OWN_PROFILER)
        if self._window and self._window.is_on_main_thread and not self._window.is_on_this_thread:
            self._leave_main_thread.request()
            deadline = time.monotonic() + _MAIN_THREAD_TIMEOUT_S
            while self._window and not self._window.has_ended and time.monotonic() < deadline:
                time.sleep(0.01)
        with self.exclusive(wait=True) as is_free:  # which waits for a main thread that is closing it
            if is_free and self._window:  # its trace is lost: stopping it after another profiler has run would crash
                self._abandoned, self._window = self._window, None
                self._abandoned.abandon()
        if self._abandoned:
            skip_native_destructors()

    def _close_on_this_thread(self) -> None:
        if self._window and self._window.is_on_this_thread and not _is_in_backward():
            self._interrupt(_THREAD_CHANGED)

    def _protect_children(self) -> None:
        if self._has_protected_children:
            return
        self._has_protected_children = True
        os.environ.pop(SPOOL_VARIABLE, None)  # a forked child could not use the profiler any more
        protect_forked_children(lambda: self.is_open or bool(self._abandoned))
        # A child cannot turn off the recording of memory.
        if self._session.settings.profile.profile_memory or not ENABLE_RECORDING.find():
            os.register_at_fork(before=lambda: self._session.guarded("closing the window", self._close_before_fork))

    def _close_before_fork(self) -> None:
        if self._window and self._window.is_on_this_thread:
            self._interrupt(_FORKED)

    def _device_wait_s(self) -> float:
        wanted_s = max(_DEVICE_WAIT_S, _DEVICE_WAIT_STEPS * max(self._times.recent_s, default=0))
        return min(wanted_s, _SHARE_OF_GROUP_TIMEOUT * self._group_timeout_s())

    def _group_timeout_s(self) -> float:
        return (
            self._session.guarded("reading the groups' timeouts", self._layout.shortest_timeout_s) or _TORCH_TIMEOUT_S
        )


def _is_in_backward() -> bool:
    """Tells whether this thread is in a backward pass, at whose end torch restores the profiler's earlier state."""
    return bool((graph_task := GRAPH_TASK.find()) and graph_task() != -1)
