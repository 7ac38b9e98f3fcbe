"""Analyzes several runs, one after another, and compares them."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher

from proflaunch.analysis.job.comparison import ComparedRun, compare_jobs, compare_sides, comparison_warnings
from proflaunch.analysis.options import Options
from proflaunch.errors import ProflaunchError, printable
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.flows.console import ProgressBar, no_progress
from proflaunch.notices import Notice
from proflaunch.runs.manifest import Manifest
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.spool_files import window_numbers
from proflaunch.runs.stored_windows import is_on_demand, stored_windows
from proflaunch.runs.sweep_folder import finished_start, is_sweep, read_plan
from proflaunch.runs.validation import manifest_or_damage, read_run_info
from proflaunch.storage.credentials import scrub
from proflaunch.storage.location import Location

_OUTPUT_KEY = re.compile(r"\+*output\.(name|dir)=|--$")


def find_runs(paths: Sequence[str], by_window: bool = True) -> list[str]:
    """Expands a folder of runs, such as a sweep's, into its runs by name, and an on-demand run into its windows.

    Without `by_window`, an on-demand run stays one run: all its steps, with the parts of its latest window.
    """
    found = []
    for path in paths:
        folder = Location.of(path)
        if by_window and folder.is_folder() and is_on_demand(folder) and read_run_info(folder).wants_traces:
            found += [f"{path.rstrip('/')}/{window.folder.name}" for window in stored_windows(folder)] or [path]
            continue
        if is_sweep(folder):  # of a run that was started again, only the start that counts
            starts = (finished_start(folder, run.name) for run in read_plan(folder).runs)
            if finished := [f"{path.rstrip('/')}/{each.folder.name}" for each in starts if each]:
                found += finished
                continue
        is_parent = folder.is_folder() and not (folder / RUN_FILE).exists()
        inside = [name.split("/") for name in folder.files()] if is_parent else []
        found += [f"{path.rstrip('/')}/{first}" for first, *rest in inside if rest == [RUN_FILE]] or [path]
    return found


def window_warnings(given: Sequence[str]) -> list[Notice]:
    """Warns if an on-demand run is split into its windows though it was given to be set against another run."""
    folders = map(Location.of, given if len(given) > 1 else ())
    if not any(each.is_folder() and is_on_demand(each) and read_run_info(each).wants_traces for each in folders):
        return []
    command = f"proflaunch compare --before {shlex.quote(given[0])} --after {shlex.quote(given[1])}"
    message = f"each triggered window is a column of its own. For a verdict on the whole runs, use: {command}"
    return [Notice.of("windows_compared", scrub(message))]


def compare_paths(
    paths: Sequence[str],
    options: Sequence[Options],
    progress: ProgressBar = no_progress,
    need_all: bool = False,
    before: int | None = None,
    from_traces: bool = False,
) -> tuple[list[ComparedRun], list[Notice]]:
    """Compares the runs, each with its own options. An unreadable run gives a warning, or an error with `need_all`.

    With `before`, that many of the paths are one side's repeated runs, and the rest are the other's.
    """
    names, jobs, manifests, filled, owners, warnings = [], [], [], [], [], []
    for path, name, run_options in zip(paths, _names(paths), options, strict=True):
        try:
            job = analyze_paths([path], run_options, progress, from_traces=from_traces)
        except ProflaunchError as error:
            if need_all or before:
                raise ProflaunchError(f"{name} cannot be compared: {error}") from error
            warnings.append(Notice.of("run_left_out", f"{name} is left out: {error}"))
            continue
        names.append(name)
        jobs.append(job)
        owners.append(_run_of_window(Location.of(path)))
        manifests.append(_manifest(Location.of(path)))
        filled.append(_sweep_arguments(Location.of(path)) if manifests[-1] else None)
        warnings += [replace(notice, message=f"{name}: {notice.message}") for notice in job.warnings]
    if not jobs:
        raise ProflaunchError("\n".join(notice.message for notice in warnings))
    runs = compare_sides(jobs[:before], jobs[before:]) if before else compare_jobs(names, jobs)
    for run, index in zip(runs[1:], range(before or 1, len(jobs)), strict=False):
        if manifests[0] and (manifest := manifests[index]):
            run.differences = list(_differences(manifests[0], manifest, filled[0], filled[index]))
    if (
        not before and owners[0] and len(set(owners)) > 1
    ):  # one run's windows alone are meant to be set against each other
        for run, owner in zip(runs, owners, strict=True):
            run.is_of_baseline = owner == owners[0]
    statuses = [each.job_status if each else None for each in manifests]
    for run in runs:
        run.failed_status, statuses = next(filter(None, statuses[: len(run.jobs)]), None), statuses[len(run.jobs) :]
    return runs, [*warnings, *comparison_warnings(runs)]


def _run_of_window(folder: Location) -> Location | None:
    return folder.parent if window_numbers([folder.name]) and is_on_demand(folder.parent) else None


def _manifest(run: Location) -> Manifest | None:
    return manifest_or_damage(run)[0] if run.is_folder() and (run / RUN_FILE).exists() else None


def _sweep_arguments(run: Location) -> list[str] | None:
    with suppress(ProflaunchError, OSError):
        return read_run_info(run).sweep_arguments
    return None


def _differences(
    old: Manifest, new: Manifest, old_filled: list[str] | None, new_filled: list[str] | None
) -> Iterator[str]:
    """Yields what differs in the commands, apart from where the results went, and in the versions."""
    # The runs of a sweep share its command.
    lines = (
        (old_filled, new_filled)
        if old_filled and new_filled and old_filled != new_filled
        else (old.command, new.command)
    )
    before, after = ([word for word in line if not _OUTPUT_KEY.match(word)] for line in lines)
    changes = [
        each for each in SequenceMatcher(None, before, after, autojunk=False).get_opcodes() if each[0] != "equal"
    ]
    for kind, start, end, new_start, new_end in changes:
        # A value says little without its flag.
        flag = before[start - 1 : start] if kind == "replace" and not before[start].startswith("-") else []
        flag = [word for word in flag if word.startswith("-") and word != "--" and "=" not in word]
        was, now = shlex.join(flag + before[start:end]), shlex.join(flag + after[new_start:new_end])
        yield {"insert": f"with {now}", "delete": f"without {was}", "replace": f"{now} in place of {was}"}[kind]
    versions = [name for name in old.versions if new.versions.get(name, old.versions[name]) != old.versions[name]]
    yield from (f"{name} {new.versions[name]} in place of {old.versions[name]}" for name in versions)
    if not changes and not (old_filled and new_filled) and "--multirun" in old.command:
        yield "the same sweep, whose runs' own arguments were not stored"
    elif not changes and not versions:
        yield "the same command and versions"


def _names(paths: Sequence[str]) -> list[str]:
    locations = [Location.of(path) for path in paths]
    are_distinct = len({each.name for each in locations}) == len(set(locations))
    return [printable(each.name if are_distinct else str(each)) for each in locations]
