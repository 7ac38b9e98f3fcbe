"""Runs the profiling schedule as the script trains."""

import time
from collections import deque

import torch

from proflaunch.config.schedule import Cycle, upcoming_cycle
from proflaunch.hook.guest import Guest
from proflaunch.hook.job_store import wait_for_all_ranks
from proflaunch.hook.layout import Layout
from proflaunch.hook.other_profilers import OtherProfilers
from proflaunch.hook.patches import Patches
from proflaunch.hook.profilers import resolve_device
from proflaunch.hook.selection import is_selected
from proflaunch.hook.steps import StepFinder
from proflaunch.hook.termination import Termination
from proflaunch.hook.triggers import Triggers
from proflaunch.hook.window import Window

_STEP_TIMES_KEPT = 64
_RECENT_STEP_TIMES = 5  # a job is triggered because it has changed, so older steps say nothing of the window
_SETTLING_STEPS = 2  # the first steps allocate, compile and fill caches
_SAVE_INTERVAL_S = 5.0
# Exporting takes about as long as stopping did; the rest is a margin for a slow disk.
_EXPORT_PER_STOP_TIME = 10


def watch_training(guest: Guest) -> None:
    guest.record.torch_version = str(torch.__version__)
    guest.save()
    guest.at_exit = Conductor(guest).finish


class Conductor:
    """Opens a window for each cycle of the schedule, and times the steps outside them."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._profile = guest.plan.profile
        self._cycle = upcoming_cycle(self._profile, 0)
        self._cycle_begun = False
        self._window: Window | None = None
        self._unexported: list[Window] = []
        self._gave_way = False
        self._step_began = self._saved_at = self._next_chores = time.monotonic()
        self._triggers = Triggers(guest) if self._profile.on_demand else None
        self._first_undisturbed = _SETTLING_STEPS
        self._step_times_s: deque[float] = deque(maxlen=_RECENT_STEP_TIMES if self._triggers else _STEP_TIMES_KEPT)
        self._termination = Termination(lambda: guest.attempt("saving on SIGTERM", self.finish))
        patches = Patches(guest)
        self._other_profilers = OtherProfilers(patches, self._give_way)
        self._layout = Layout(patches)
        self._steps = StepFinder(patches, self._on_step)

    def finish(self) -> None:
        with self._termination.postponed():
            self._close_window()
            while self._unexported:
                self._guest.attempt("exporting the trace", self._unexported.pop(0).export)
            self._steps.explain()
            self._save()

    def _on_step(self, step: int) -> None:
        now = time.monotonic()
        if step > self._first_undisturbed and not self._cycle_begun:
            self._step_times_s.append(now - self._step_began)
        self._step_began = now
        if now >= self._next_chores and not self._cycle_begun:
            self._do_chores(step, now)
        if self._cycle and step >= self._cycle.start:
            with self._termination.postponed():
                self._advance(self._cycle, step)
        if self._profile.stop_after and self._cycle is None:
            wait_for_all_ranks()
            raise SystemExit(0)

    def _do_chores(self, step: int, now: float) -> None:
        self._next_chores = now + (self._triggers.interval_s if self._triggers else _SAVE_INTERVAL_S)
        if self._triggers and not self._cycle and not self._triggers.store_has_failed:
            self._cycle = self._guest.attempt("looking for a trigger", self._triggers.look, step, self._step_times_s)
        if now - self._saved_at > _SAVE_INTERVAL_S:
            self._save()  # so that a killed rank leaves its step count

    def _advance(self, cycle: Cycle, step: int) -> None:
        if self._window:
            self._window.end_step()
        if step >= cycle.end:
            self._close_window()
            self._cycle_begun = False
            self._first_undisturbed = step + 1  # in this one the ranks wait for each other's export
            self._cycle = upcoming_cycle(self._profile, step)
            if self._triggers:
                self._hand_over_window()
            if self._cycle and step >= self._cycle.start:
                self._advance(self._cycle, step)
            return
        if not self._cycle_begun or self._gave_way:
            self._cycle_begun, self._gave_way = True, False
            late_start = Cycle(step, max(step, cycle.first_kept), cycle.end)
            self._guest.attempt("starting the profiler", self._open_window, late_start)
        if self._window:
            self._window.begin_step(step)

    def _hand_over_window(self) -> None:
        if self._unexported:
            self._triggers = None  # its trace stays in memory until the job ends, and so no other is taken
            return
        self._steps.explain()
        self._guest.attempt("finishing the window", self._guest.leave_window)

    def _open_window(self, cycle: Cycle) -> None:
        record = self._guest.record
        self._guest.attempt("listing the process groups", self._layout.record_groups)
        if record.selected is None:
            record.selected = is_selected(self._guest, self._layout.pipeline_ranks())
        if record.selected and self._other_profilers.any_runs():
            self._stand_aside(cycle)
        elif record.selected:
            record.device = record.device or resolve_device(self._guest)
            with self._other_profilers.starting_ours():
                self._window = Window(self._guest, cycle, self._steps.engine_type)
            self._termination.arm()
        self._save()

    def _close_window(self) -> None:
        window, self._window = self._window, None
        if window:
            self._guest.attempt("listing the process groups", self._layout.record_groups)
            self._guest.attempt("saving the trace", self._stop_and_export, window)
        if not self._unexported:
            self._termination.disarm()

    def _stop_and_export(self, window: Window) -> None:
        window.stop()
        timeout_s = self._guest.attempt("reading the groups' timeouts", self._layout.shortest_timeout_s)
        if timeout_s and window.stopping_took_s * _EXPORT_PER_STOP_TIME > timeout_s:
            self._unexported.append(window)
            self._guest.warn(
                "export_postponed",
                f"writing the trace now could outlast the process group's timeout of {timeout_s:g} s, "
                "so it is kept in memory and written when the job ends.",
            )
        else:
            window.export()

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        self._guest.record.unprofiled_step_ms = [round(seconds * 1e3, 3) for seconds in self._step_times_s]
        self._guest.save()

    def _give_way(self) -> None:
        if self._window and self._cycle:
            self._stand_aside(self._cycle)
            with self._termination.postponed():
                self._close_window()

    def _stand_aside(self, cycle: Cycle) -> None:
        """We try again at the next step, so losing only the warm-up costs nothing."""
        self._gave_way = True
        if self._guest.record.steps < cycle.first_kept:
            return
        self._guest.warn(
            "own_profiler",
            "the script runs a profiler of its own during our window, so ours gave way. "
            "Turn that one off, or move our window past it with profile.skip_first.",
            partial=True,
        )
