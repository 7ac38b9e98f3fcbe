"""Makes a sweep's ranking and its ND file from the run folders in it."""

import shlex
import signal
from contextlib import suppress
from dataclasses import dataclass, field

from proflaunch.analysis.job import ranking as statuses
from proflaunch.analysis.job.comparison import batch_warnings
from proflaunch.analysis.job.ranking import Outcome, Ranking, rank_outcomes, speed_of
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import ProflaunchError, first_few
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.flows.collect.recover import recover
from proflaunch.flows.console import Console
from proflaunch.notices import Notice, shown_to_user
from proflaunch.reports.files import ND_REAL_FILE
from proflaunch.reports.html.sweep_page import sweep_html
from proflaunch.reports.nd_command import nd_advice
from proflaunch.reports.nd_csv import real_rows
from proflaunch.reports.ranking import SWEEP_CSV, SWEEP_PAGE, ranking_csv, ranking_text
from proflaunch.runs.error_text import is_out_of_memory
from proflaunch.runs.manifest import MANIFEST_FILE
from proflaunch.runs.nodes import receipt_sizes
from proflaunch.runs.sweep_folder import Ended, PlannedRun, finished_start, read_plan, starts_of
from proflaunch.storage.location import Location
from proflaunch.storage.retry import error_text

_KILLED = 128 + signal.SIGKILL


@dataclass
class SweepResults:
    ranking: Ranking
    files: list[str] = field(default_factory=list)  # those that were written
    nd_rows: int = 0
    nd_advice: str = ""
    warnings: list[Notice] = field(default_factory=list)  # about the files


def collect_sweep(folder: Location, console: Console) -> SweepResults:
    """Merges the runs that were stored but not merged, and writes the ranking. Runs in progress are left alone."""
    try:
        runs = read_plan(folder).runs
        for start in (start for run in runs for start in starts_of(folder, run.name)[:1]):
            if not (start / MANIFEST_FILE).exists() and receipt_sizes(start):
                with suppress(ProflaunchError):  # it is then listed as interrupted
                    recover(start, console.progress)
        results = write_results(folder, [stored_outcome(folder, run) for run in runs])
    except OSError as error:
        raise ProflaunchError(f"{folder} cannot be read: {error_text(error)}. Fix this, and collect again.") from error
    if left := [each.name for each in results.ranking.rows if each.status in (statuses.INTERRUPTED, statuses.NOT_RUN)]:
        message = f"{first_few(left)}: not finished. Wait for them, or start the sweep again, and then collect again."
        results.warnings.append(Notice.of("sweep_unfinished", message))
    return results


def stored_outcome(sweep: Location, run: PlannedRun) -> Outcome:
    if run.impossible:
        return Outcome(run.name, run.values, statuses.IMPOSSIBLE, run.impossible, ProflaunchError.status)
    if ended := finished_start(sweep, run.name):
        return outcome_of(run, ended)
    return Outcome(run.name, run.values, statuses.INTERRUPTED if starts_of(sweep, run.name) else statuses.NOT_RUN)


def outcome_of(run: PlannedRun, ended: Ended, job: JobSummary | None = None) -> Outcome:
    """Returns the outcome of a run that has ended. Without `job`, its results are read from its folder."""
    outcome = Outcome(run.name, run.values, statuses.OK, "", ended.end.status, job, ended.folder.name)
    try:
        folder = ended.folder
        outcome.job = job or analyze_paths(
            [folder.path if folder.is_local else folder.fs.unstrip_protocol(folder.path)], Options()
        )
        cause = "no step ran without the profiler after start-up. Run more steps, or raise profile.skip_first"
    except ProflaunchError as error:
        cause = str(error).partition("\n")[0]
    if ended.was_interrupted:
        outcome.status, outcome.cause = statuses.INTERRUPTED, ended.end.reason
    elif ended.end.status:
        outcome.status, outcome.cause = _failure(ended)
    elif not (outcome.job and speed_of(outcome.job)):
        outcome.status, outcome.cause = statuses.UNMEASURED, cause
    return outcome


def write_results(folder: Location, outcomes: list[Outcome]) -> SweepResults:
    """Writes the ranking's files and `nd_real.csv`. One that cannot be written gives a warning."""
    results = SweepResults(rank_outcomes(outcomes))
    finished = [each for each in outcomes if each.status in (statuses.OK, statuses.UNMEASURED)]
    jobs = {each.name: each.job for each in finished if each.job}
    results.ranking.warnings += batch_warnings(jobs)
    if visible := {name: job for name, job in jobs.items() if job.waits_are_visible}:
        try:
            content, rows, results.warnings = real_rows(list(visible.values()), list(visible))
            (folder / ND_REAL_FILE).publish(content)
            results.nd_rows, results.nd_advice = len(rows), nd_advice(rows, str(folder / ND_REAL_FILE))
        except (ProflaunchError, OSError) as error:
            message = f"{folder / ND_REAL_FILE} was not written ({error}). Make it with proflaunch compare --csv."
            results.warnings.append(Notice.of("nd_file_unwritten", message))
    page = sweep_html(results.ranking, folder.name, results.nd_advice)
    for name, content in {SWEEP_CSV: ranking_csv(results.ranking), SWEEP_PAGE: page}.items():
        try:
            (folder / name).publish(content)
            results.files.append(name)
        except (ProflaunchError, OSError) as error:
            message = f"{folder / name} was not written ({error_text(error)}). Make it with proflaunch collect."
            results.warnings.append(Notice.of("sweep_unfinished", message))
    return results


def show_results(folder: Location, results: SweepResults, console: Console) -> None:
    uses_nd = any(each.job and each.job.has_given_dims for each in results.ranking.rows)
    console.warn(shown_to_user([*results.warnings, *results.ranking.warnings], uses_nd))
    if results.nd_rows and uses_nd:
        console.say(f"{results.nd_rows} of {len(results.ranking.rows)} runs have a row in {folder}/{ND_REAL_FILE}")
        console.say(results.nd_advice)
    console.say(ranking_text(results.ranking))
    if results.files:
        compare = shlex.join(["proflaunch", "compare", str(folder)])
        console.say(f"the ranking is in {folder}/ ({', '.join(results.files)}). Part by part: {compare}")


def _failure(ended: Ended) -> tuple[str, str]:
    """Returns the status and the cause. Out of memory on any rank comes first, as the others fail because of it."""
    if error := next(filter(is_out_of_memory, ended.errors), None):
        return statuses.OUT_OF_MEMORY, error
    if ended.end.status == _KILLED:
        return statuses.FAILED, f"{ended.end.reason}, which most often means that the host is out of memory"
    return statuses.FAILED, "; ".join([ended.end.reason, *ended.errors[:1]])
