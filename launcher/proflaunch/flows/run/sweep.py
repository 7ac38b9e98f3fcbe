"""Starts the runs of a sweep one after another, and ranks them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from proflaunch.errors import ProflaunchError, first_few
from proflaunch.flows.console import Console
from proflaunch.flows.run.bounded_console import BoundedConsole
from proflaunch.flows.run.launch import Launched
from proflaunch.flows.run.sweep_plan import Sweep, store_plan
from proflaunch.notices import Notice
from proflaunch.runs.nodes import collect_command
from proflaunch.runs.sweep_folder import finished_start, read_ending
from proflaunch.storage.frozen import FrozenError, unless_frozen
from proflaunch.storage.retry import error_text

if TYPE_CHECKING:
    from proflaunch.analysis.job.ranking import Outcome
    from proflaunch.flows.collect.sweep_results import SweepResults


def run_sweep(sweep: Sweep, command: list[str], new_console: Callable[[], Console]) -> int:
    """Returns the first failed run's status. The sweep goes on after a failure, but not after a signal."""
    return _Runner(sweep, command, new_console).run()


class _Runner:
    def __init__(self, sweep: Sweep, command: list[str], new_console: Callable[[], Console]) -> None:
        self._sweep, self._command, self._new_console = sweep, command, new_console
        self._console = BoundedConsole(new_console())
        self._launched: dict[int, Launched] = {}
        self._refusals: dict[int, str] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._statuses: dict[int, int] = {}
        self._results: SweepResults | None = None
        self._failure: Notice | None = None  # of the last try to write the ranking
        self._is_frozen = False

    def run(self) -> int:
        sweep = self._sweep
        if sweep.is_stored:
            store_plan(sweep)
        self._announce()
        stop_status = 0
        for position, index in enumerate(sweep.left, 1):
            launched = self._launch(index)
            self._update_ranking()  # after each run, so that a sweep that is killed keeps its rows
            if launched.signalled or launched.in_background or self._is_frozen:
                stop_status = self._stop(launched, sweep.left[position:])
                break
        if not sweep.left:
            self._update_ranking()
        self._report()
        return next((status for _, status in sorted(self._statuses.items()) if status), stop_status)

    def _announce(self) -> None:
        sweep = self._sweep
        self._console.warn(sweep.warnings)
        if sweep.done:
            self._console.say(sweep.resumption)
        for index, planned in enumerate(sweep.plan.runs):
            if planned.impossible and sweep.only in (None, index):
                self._console.say(f"run {planned.name} is not started: {planned.impossible}")
                self._statuses[index] = ProflaunchError.status

    def _launch(self, index: int) -> Launched:
        runs = self._sweep.plan.runs
        self._console.say(f"run {index + 1} of {len(runs)}: {runs[index].name}")
        try:
            # A new console, so that each run shows all its warnings.
            launched = self._sweep.runs[index].launch(
                self._command, BoundedConsole(self._new_console()), self._sweep.filled[index]
            )
        except ProflaunchError as error:
            self._console.say(f"error: {error}")
            launched, self._refusals[index] = Launched(error.status), str(error)
        self._launched[index], self._statuses[index] = launched, launched.status
        return launched

    def _stop(self, last: Launched, left: list[int]) -> int:
        """Says why the sweep stops. Returns the status to exit with if no run has failed."""
        sweep = self._sweep
        if not left and not last.was_cut_short:
            return 0
        cause = "after a signal or a frozen disk"
        if last.in_background:
            cause = "since the command has left ranks running, which would slow the next run. Make it wait for them"
        names = first_few([sweep.plan.runs[index].name for index in left])
        again = f" To go on, repeat the command with output.name={sweep.folder.name}" if sweep.is_stored else ""
        self._console.say(f"the sweep stops {cause}.{f' Not started: {names}.' if left else ''}{again}")
        return 128 + last.signal_number if last.signal_number else ProflaunchError.status

    @property
    def _makes_ranking(self) -> bool:
        """Array tasks leave the ranking to `collect`, and of several nodes the one that merges the runs makes it."""
        sweep, topology = self._sweep, self._sweep.topology
        is_first = topology.nodes == 1 or (topology.is_static and topology.node_rank == 0)
        return (
            sweep.is_stored and sweep.only is None and (is_first or any(each.job for each in self._launched.values()))
        )

    def _update_ranking(self) -> None:
        """Nothing that goes wrong here may stop the sweep, but for a frozen disk."""
        folder, is_signalled = self._sweep.folder, any(each.signalled for each in self._launched.values())
        work = self._write_ranking if self._makes_ranking else self._read_statuses
        try:
            unless_frozen(work, str(folder), folder.timeout_s, lambda: is_signalled)
            self._failure = None
        except (ProflaunchError, OSError) as error:
            self._results, self._is_frozen = None, isinstance(error, FrozenError)
            message = f"the ranking was not made ({error_text(error)}). Make it with: {collect_command(folder)}"
            self._failure = Notice.of("sweep_unfinished", message)

    def _read_statuses(self) -> None:
        """Adds the statuses of the runs that an earlier start has finished."""
        for index in self._sweep.done:
            if index not in self._statuses:
                ended = finished_start(self._sweep.folder, self._sweep.plan.runs[index].name)
                self._statuses[index] = ended.end.status if ended else 0

    def _write_ranking(self) -> None:
        from proflaunch.flows.collect.sweep_results import write_results  # NumPy is not needed before launch

        self._read_statuses()
        outcomes = [self._outcome(index) for index in range(len(self._sweep.runs))]
        self._results = write_results(self._sweep.folder, outcomes)

    def _outcome(self, index: int) -> "Outcome":
        from proflaunch.analysis.job.ranking import FAILED, INTERRUPTED, NOT_RUN, UNMEASURED, Outcome
        from proflaunch.flows.collect.sweep_results import outcome_of, stored_outcome

        planned, launched = self._sweep.plan.runs[index], self._launched.get(index)
        if index in self._outcomes:
            return self._outcomes[index]
        if launched is None and index in self._sweep.left:
            return Outcome(planned.name, planned.values, NOT_RUN)
        if launched is None:
            outcome = stored_outcome(self._sweep.folder, planned)
        elif launched.folder and (ended := read_ending(launched.folder)):
            outcome = outcome_of(planned, ended, launched.job)
        else:
            status = INTERRUPTED if launched.was_cut_short else FAILED if launched.status else UNMEASURED
            cause = self._refusals.get(index, f"it ended with status {launched.status}, and has no results")
            outcome = Outcome(planned.name, planned.values, status, cause, launched.status)
        return self._outcomes.setdefault(index, outcome)

    def _report(self) -> None:
        sweep, console = self._sweep, self._console
        for index, status in sorted(self._statuses.items()):
            if status and not sweep.plan.runs[index].impossible:
                console.say(f"run {sweep.plan.runs[index].name} failed with status {status}")
        console.warn([self._failure] if self._failure else [])
        if self._results:
            from proflaunch.flows.collect.sweep_results import show_results

            show_results(sweep.folder, self._results, console)
        elif sweep.is_stored and sweep.only is not None:
            console.say(f"when all {len(sweep.runs)} runs have ended, rank them: {collect_command(sweep.folder)}")
