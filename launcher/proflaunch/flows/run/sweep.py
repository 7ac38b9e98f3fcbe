"""`proflaunch run --multirun`: the runs of a sweep, one after another, and their one ND file."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from proflaunch.config.sweep import expand_sweep, unfilled_placeholders
from proflaunch.errors import ProflaunchError, UsageError, first_few
from proflaunch.flows.console import Console
from proflaunch.flows.run.launch import Run, launch_script
from proflaunch.flows.run.prepare import Preparation
from proflaunch.launch.checks import check_target
from proflaunch.launch.torchrun import Target
from proflaunch.notices import Notice
from proflaunch.storage.frozen import unless_frozen
from proflaunch.storage.location import Location

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary


def plan_sweep(
    overrides: list[tuple[str, str]], config_dir: Path | None, target: Target, console: Console
) -> tuple[Location, list[Run]]:
    """Returns the sweep's folder and its runs. All are checked now, so that a mistake in the last wastes no time."""
    check_target(target)
    points = expand_sweep(overrides, target.arguments)
    console.warn(Notice.of("placeholder_unfilled", each) for each in unfilled_placeholders(overrides, target.arguments))
    runs = [Run.of(each.overrides, config_dir, replace(target, arguments=each.script_arguments)) for each in points]
    first = Preparation(runs[0].config, f"{target.short_name}-sweep", dry_run=True).check_all()
    if first.topology.nodes > 1 and not (runs[0].config.output.name or first.topology.job_id):
        raise UsageError("a sweep on several nodes needs a name that they share. Give output.name.")
    for index, (point, run) in enumerate(zip(points, runs, strict=True)):
        config = run.config
        config.output.dir = f"{config.output.dir.rstrip('/')}/{first.folder.name}"
        values = "".join(f"_{key.rpartition('.')[2]}-{value}" for key, value in point.swept.items())
        config.output.name = re.sub(r"[^\w.-]+", "-", f"{index:0{len(str(len(points) - 1))}}{values}")[:100]
        run.prepare(dry_run=True)
    return first.folder, runs


def run_sweep(folder: Location, runs: list[Run], command: list[str], new_console: Callable[[], Console]) -> int:
    """Returns the first failed run's status. The sweep goes on after a failure, but not after a signal."""
    console = new_console()
    jobs: dict[str, JobSummary] = {}
    failures: dict[str, int] = {}
    warnings: list[Notice] = []
    for number, run in enumerate(runs, 1):
        name = str(run.config.output.name)
        console.say(f"run {number} of {len(runs)}: {name}")
        try:
            launched = launch_script(run, command, new_console())  # so that each run shows all its warnings
        except ProflaunchError as error:
            console.say(f"error: {error}")
            failures[name] = error.status
            continue
        if launched.status:
            failures[name] = launched.status
        elif launched.job and launched.job.waits_are_visible:
            jobs[name] = launched.job
            # After each run, so that a sweep that is cut short keeps its rows.
            warnings = _write_rows(folder, jobs)
        if launched.signalled:
            if left := [str(each.config.output.name) for each in runs[number:]]:
                console.say(f"the sweep stops after a signal or a frozen disk. Not started: {first_few(left)}")
            break
    console.warn(warnings)
    for name, status in failures.items():
        console.say(f"run {name} failed with status {status}, and has no row")
    if jobs:
        compare = shlex.join(["proflaunch", "compare", str(folder)])
        console.say(f"{len(jobs)} of {len(runs)} runs have a row in {folder}/nd_real.csv. Next: {compare}")
    return next(iter(failures.values()), 0)


def _write_rows(folder: Location, jobs: dict[str, "JobSummary"]) -> list[Notice]:
    """Writes the sweep's nd_real.csv, and returns the warnings about it."""
    from proflaunch.analysis.job.comparison import batch_warnings
    from proflaunch.reports.files import ND_REAL_FILE  # NumPy is not needed before launch
    from proflaunch.reports.nd_csv import real_rows_csv

    try:
        content, notices = real_rows_csv(list(jobs.values()), list(jobs))
        unless_frozen(lambda: (folder / ND_REAL_FILE).publish(content), "its disk", folder.timeout_s)
    except (ProflaunchError, OSError) as error:
        message = f"{folder / ND_REAL_FILE} was not written ({error}). Make it with proflaunch compare --csv."
        return [Notice.of("nd_file_unwritten", message)]
    return [*notices, *batch_warnings(jobs)]
