"""`proflaunch run --multirun`: the runs of a sweep, one after another, and their one ND file."""

import re
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from proflaunch.cli.console import Warner, say
from proflaunch.cli.run_arguments import RunArguments
from proflaunch.config.compose import compose_config
from proflaunch.config.schema import Config
from proflaunch.config.sweep import expand_sweep, unfilled_placeholders
from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.flows.run.launch import launch
from proflaunch.flows.run.prepare import prepare
from proflaunch.launch.checks import check_target
from proflaunch.launch.torchrun import Target
from proflaunch.notices import Notice
from proflaunch.storage.frozen import unless_frozen
from proflaunch.storage.location import Location

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary


class SweptRun(NamedTuple):
    config: Config
    target: Target


def plan_sweep(parsed: RunArguments, target: Target) -> tuple[Location, list[SweptRun]]:
    """Checks every run before the first starts, so that a mistake in the last wastes no time."""
    check_target(target)
    points = expand_sweep(parsed.overrides, target.arguments)
    for message in unfilled_placeholders(parsed.overrides, target.arguments):
        say(f"warning: {message}")
    configs = [compose_config(point.overrides, parsed.config_dir) for point in points]
    first = prepare(configs[0], f"{target.short_name}-sweep", dry_run=True)
    if first.topology.nodes > 1 and not (configs[0].output.name or first.topology.job_id):
        raise UsageError("a sweep on several nodes needs a name that they share. Give output.name.")
    runs = []
    for index, (point, config) in enumerate(zip(points, configs, strict=True)):
        config.output.dir = f"{config.output.dir.rstrip('/')}/{first.folder.name}"
        values = "".join(f"_{key.rpartition('.')[2]}-{value}" for key, value in point.swept.items())
        config.output.name = re.sub(r"[^\w.-]+", "-", f"{index:0{len(str(len(points) - 1))}}{values}")[:100]
        prepare(config, target.short_name, dry_run=True)
        runs.append(SweptRun(config, replace(target, arguments=point.script_arguments)))
    return first.folder, runs


def run_sweep(folder: Location, runs: list[SweptRun], command: list[str]) -> int:
    """The first failed run's status. A failure loses no other run, but being told to stop ends the sweep."""
    jobs: dict[str, JobSummary] = {}
    failures: dict[str, int] = {}
    doubts: list[Notice] = []
    for number, (config, target) in enumerate(runs, 1):
        name = str(config.output.name)
        say(f"run {number} of {len(runs)}: {name}")
        try:
            launched = launch(config, target, command)
        except ProflaunchError as error:
            say(f"error: {error}")
            failures[name] = error.status
            continue
        if launched.status:
            failures[name] = launched.status
        elif launched.job and launched.job.waits_are_visible:
            jobs[name] = launched.job
            # After each run, so that a sweep that is cut short keeps its rows.
            doubts = _write_rows(folder, jobs, doubts)
        if launched.signalled:
            break
    Warner()(doubts)
    for name, status in failures.items():
        say(f"run {name} failed with status {status}, and has no row")
    if jobs:
        compare = shlex.join(["proflaunch", "compare", str(folder)])
        say(f"{len(jobs)} of {len(runs)} runs have a row in {folder}/nd_real.csv. Next: {compare}")
    return next(iter(failures.values()), 0)


def _write_rows(folder: Location, jobs: dict[str, "JobSummary"], earlier: list[Notice]) -> list[Notice]:
    """Returns the doubts about the file as it then stands."""
    from proflaunch.analysis.job.comparison import batch_warnings
    from proflaunch.reports.files import ND_REAL_FILE  # NumPy is not needed before launch
    from proflaunch.reports.nd_csv import real_rows_csv

    try:
        content, notices = real_rows_csv(list(jobs.values()), list(jobs))
        unless_frozen(lambda: (folder / ND_REAL_FILE).publish(content), "its disk", folder.timeout_s)
    except (ProflaunchError, OSError) as error:
        say(f"warning: {folder / ND_REAL_FILE} was not written ({error}). Make it with proflaunch compare --csv.")
        return earlier
    return [*notices, *batch_warnings(jobs)]
