"""Runs the profiling schedule as the script trains."""

import time

from proflaunch.config.schedule import Cycle, upcoming_cycle
from proflaunch.hook.capture.recorder import Recorder
from proflaunch.hook.patches import Patches
from proflaunch.hook.session import RankSession
from proflaunch.hook.settings import Missed
from proflaunch.hook.torch_compat import warn_of_missing
from proflaunch.hook.watch.collective_state import CollectiveState
from proflaunch.hook.watch.job_store import wait_for_all_ranks
from proflaunch.hook.watch.layout import Layout
from proflaunch.hook.watch.overdue import OverdueStep
from proflaunch.hook.watch.step_log import StepLog
from proflaunch.hook.watch.step_times import StepTimes
from proflaunch.hook.watch.steps import StepFinder
from proflaunch.hook.watch.triggers import Triggers
from proflaunch.hook.watch.watcher import Watcher
from proflaunch.runs.watch_files import ORDINARY, PROFILED, PROFILER

_SAVE_INTERVAL_S = 5.0


class ProfileController:
    """Follows the step count, tells the Recorder when each cycle begins and ends, and saves the record."""

    def __init__(self, session: RankSession, missed: Missed) -> None:
        self._session = session
        self._profile = session.settings.profile
        self._cycle = upcoming_cycle(self._profile, 0)
        self._cycle_begun = False
        self._saved_at = self._next_periodic = time.monotonic()
        self._triggers = Triggers(session) if session.settings.takes_triggers else None
        self._times = StepTimes(session)
        warn_of_missing(session)
        patches = Patches(session)
        layout = Layout(patches)
        self._recorder = Recorder(patches, layout, self._times, self.finish)
        self._log: StepLog | None = None
        self._watcher: Watcher | None = None
        self._step_kind = ORDINARY
        if session.settings.watch.enabled:
            session.guarded("watching the steps", self._start_watching, patches, layout)
        self._steps = StepFinder(patches, self._recorder.graphs, missed, self._on_step, self._log)

    def finish(self) -> None:
        with self._recorder.exclusive(wait=True):
            if self._log and self._watcher:  # first, so that a stuck rank's report is not replaced by our own work
                self._session.guarded("reading the device's times", self._log.finish)
                self._watcher.stop()
            self._recorder.finish()
            self._steps.warn_of_counting()
            self._times.warn_if_slower()
            self._note_step_times()
            self._session.save_and_wait()

    def _start_watching(self, patches: Patches, layout: Layout) -> None:
        session, graphs = self._session, self._recorder.graphs
        log = StepLog(patches, graphs, layout)
        self._watcher = Watcher(session, log, OverdueStep(session, log, CollectiveState(patches), layout, graphs))
        self._log, session.on_batch = log, log.note_batch

    def _on_step(self, step: int) -> None:
        if self._log:
            self._session.guarded("recording a step", self._log.begin_step, step, self._step_kind)
            self._step_kind = ORDINARY
        now = time.monotonic()
        self._times.note_step(step, now, self._cycle_begun)
        if now >= self._next_periodic:
            self._run_periodic_tasks(step, now)
        if self._cycle and step >= self._cycle.start:
            with self._recorder.exclusive() as is_free:
                if is_free and self._cycle:
                    self._advance(self._cycle, step)
                    if self._log:
                        self._log.note_profiler(self._recorder.is_open)
        if self._profile.stop_after and upcoming_cycle(self._profile, step) is None:
            wait_for_all_ranks()
            raise SystemExit(0)

    def _run_periodic_tasks(self, step: int, now: float) -> None:
        self._next_periodic = now + (self._triggers.interval_s if self._triggers else _SAVE_INTERVAL_S)
        if self._triggers and not self._cycle and not self._triggers.store_has_failed:
            self._cycle = self._session.guarded(
                "looking for a trigger", self._triggers.look, step, self._times.recent_s
            )
        if now - self._saved_at > _SAVE_INTERVAL_S and not self._cycle_begun and not self._session.is_saving:
            self._saved_at = now
            self._note_step_times()
            self._session.save()  # so that a killed rank leaves its step count
        if self._watcher:
            self._watcher.start()  # it was stopped if the script tried to execute another program, and failed

    def _advance(self, cycle: Cycle, step: int) -> None:
        # The first step of a cycle starts the profiler, even with no warm-up, and the one after it saves the trace.
        self._step_kind = PROFILED if cycle.start < step < cycle.end and step >= cycle.first_kept else PROFILER
        if self._cycle_begun:
            self._recorder.end_step(step, cycle)
        if step < cycle.end:
            is_first, self._cycle_begun = not self._cycle_begun, True
            if is_first:
                self._note_step_times()
            self._recorder.begin_step(step, cycle, is_first, self._steps.engine_type)
        elif not self._recorder.is_open:
            self._cycle_begun = False
            self._times.note_cycle_end(step)
            self._cycle = upcoming_cycle(self._profile, step)
            if self._triggers and self._session.folder != self._session.home:
                self._hand_over_window()
            if self._cycle and step >= self._cycle.start:
                self._advance(self._cycle, step)

    def _hand_over_window(self) -> None:
        if self._recorder.holds_traces:
            self._triggers = None  # its trace stays in memory until the job ends, and so no other is taken
            return
        self._steps.warn_of_counting()
        self._note_step_times()
        self._session.guarded("finishing the window", self._session.leave_window)

    def _note_step_times(self) -> None:
        self._session.record.unprofiled_step_ms = self._times.baseline_ms()
