"""Follows a step that is overdue, and keeps `stuck.json` up to date, so that it is there however the job ends."""

from contextlib import suppress
from dataclasses import replace

from proflaunch.hook.session import RankSession
from proflaunch.hook.watch.collective_state import CollectiveState
from proflaunch.hook.watch.graphs import Graphs
from proflaunch.hook.watch.layout import Layout
from proflaunch.hook.watch.step_log import StepLog
from proflaunch.runs.record import write_json
from proflaunch.runs.watch_files import STUCK_FILE, Event, Place, Stuck

_REPORT_AFTER_S, _REPORT_AFTER_STEPS = 1.0, 3
_WRITE_INTERVAL_S = 0.5
_STILL_S = 0.7  # a rank that has not moved for this long has its groups described
_FAILING_S = 5.0  # a rank that moves again may be dying of a timeout, so its last report stands for this long
_ASK_DEVICE_AFTER_S = 15.0
_GROUPS_CHANGING = (RuntimeError, AttributeError, ValueError, KeyError)  # as when one is being made or destroyed
_HANG_STEPS, _HANG_LONGEST_STEPS, _START_UP_FACTOR = 10, 5, 10


class OverdueStep:
    """Runs on the watcher's thread."""

    def __init__(self, session: RankSession, log: StepLog, state: CollectiveState, layout: Layout, graphs: Graphs):
        self._session, self._log, self._state, self._layout, self._graphs = session, log, state, layout, graphs
        self._file = session.home / STUCK_FILE
        self._reset()

    def _reset(self) -> None:
        self._step: int | None = None
        self._report: Stuck | None = None
        self._seen: object = None
        self._described: Stuck | None = None
        self._has_asked_device = False
        self._issued_while_still: dict[str, int | None] = {}
        self._moved_at_s = self._longest_still_s = self._waited_s = self._next_write_s = 0.0

    def note_sample(self, step: int, waited_s: float, typical_s: float | None, place: Place, signature: object) -> None:
        """Takes a sample of an overdue step. `signature` changes when the rank's code makes progress."""
        if step != self._step:
            self.end()
            self._step = step
        issued = self._state.issued()
        if (signature, issued) != self._seen:
            self._seen, self._moved_at_s, self._described = (signature, issued), waited_s, None
        still_s = waited_s - self._moved_at_s
        if still_s > self._longest_still_s:
            self._longest_still_s, self._issued_while_still = still_s, issued
        self._waited_s = waited_s
        if waited_s >= max(_REPORT_AFTER_S, _REPORT_AFTER_STEPS * (typical_s or 0), self._next_write_s):
            self._next_write_s = waited_s + min(max(_WRITE_INTERVAL_S, waited_s / 100), _FAILING_S)
            self._write(Stuck(self._session.record.rank, step, waited_s, still_s, 0.0, place, typical_s, issued=issued))

    def end_unless_in(self, step: int) -> None:
        if self._step is not None and step != self._step:
            self.end()

    def end(self) -> None:
        if self._step is not None and self._issued_while_still and self._longest_still_s > self._waited_s / 4:
            self._log.logs.add_event(Event(self._step, issued=self._issued_while_still))
        if self._report:
            with suppress(OSError):
                self._file.unlink()
        self._reset()

    def _write(self, report: Stuck) -> None:
        last = self._report
        if last and last.still_s > max(_STILL_S, report.still_s) and report.waited_s < last.waited_s + _FAILING_S:
            return
        with suppress(*_GROUPS_CHANGING):
            report.timeout_s = self._layout.shortest_timeout_s()
        report.longest_s = self._log.longest_s
        report.limit_s = self._limit_s(report)
        if report.still_s >= _STILL_S:
            may_ask_device = report.still_s >= _ASK_DEVICE_AFTER_S and not self._graphs.has_open_capture
            if self._described is None or (may_ask_device and not self._has_asked_device):
                with suppress(*_GROUPS_CHANGING):
                    self._state.describe(report, list(self._log.boundaries_ns), may_ask_device)
                self._described, self._has_asked_device = report, may_ask_device
            report = replace(self._described, waited_s=report.waited_s, still_s=report.still_s)
        self._report = report
        with suppress(OSError):
            write_json(self._file, report)

    def _limit_s(self, report: Stuck) -> float:
        hang_s = self._session.settings.watch.hang_s
        if report.typical_s is None:
            wanted_s = _START_UP_FACTOR * hang_s
        else:
            wanted_s = max(hang_s, _HANG_STEPS * report.typical_s, _HANG_LONGEST_STEPS * report.longest_s)
        return max(min(wanted_s, (report.timeout_s or 2 * wanted_s) / 2), 1.5 * report.longest_s)
