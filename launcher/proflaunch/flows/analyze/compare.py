"""Analyzes several runs, one after another, and compares them."""

from collections.abc import Sequence
from dataclasses import replace

from proflaunch.analysis.job.comparison import ComparedRun, compare_jobs, comparison_warnings
from proflaunch.analysis.options import Options
from proflaunch.errors import ProflaunchError, printable
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.flows.console import ProgressBar, no_progress
from proflaunch.notices import Notice
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.stored_windows import is_on_demand, stored_windows
from proflaunch.storage.location import Location


def find_runs(paths: Sequence[str]) -> list[str]:
    """Expands a folder of runs, such as a sweep's, into its runs by name, and an on-demand run into its windows."""
    found = []
    for path in paths:
        folder = Location.of(path)
        if folder.is_folder() and is_on_demand(folder):
            found += [f"{path.rstrip('/')}/{window.folder.name}" for window in stored_windows(folder)] or [path]
            continue
        is_parent = folder.is_folder() and not (folder / RUN_FILE).exists()
        inside = [name.split("/") for name in folder.files()] if is_parent else []
        found += [f"{path.rstrip('/')}/{first}" for first, *rest in inside if rest == [RUN_FILE]] or [path]
    return found


def compare_paths(
    paths: Sequence[str], options: Sequence[Options], progress: ProgressBar = no_progress, need_all: bool = False
) -> tuple[list[ComparedRun], list[Notice]]:
    """Compares the runs, each with its own options. An unreadable run gives a warning, or an error with `need_all`."""
    names, jobs, warnings = [], [], []
    for path, name, run_options in zip(paths, _names(paths), options, strict=True):
        try:
            job = analyze_paths([path], run_options, progress)
        except ProflaunchError as error:
            if need_all:
                raise ProflaunchError(f"{name} cannot be compared: {error}") from error
            warnings.append(Notice.of("run_left_out", f"{name} is left out: {error}"))
            continue
        names.append(name)
        jobs.append(job)
        warnings += [replace(notice, message=f"{name}: {notice.message}") for notice in job.warnings]
    if not jobs:
        raise ProflaunchError("\n".join(notice.message for notice in warnings))
    runs = compare_jobs(names, jobs)
    return runs, [*warnings, *comparison_warnings(runs)]


def _names(paths: Sequence[str]) -> list[str]:
    locations = [Location.of(path) for path in paths]
    are_distinct = len({each.name for each in locations}) == len(set(locations))
    return [printable(each.name if are_distinct else str(each)) for each in locations]
