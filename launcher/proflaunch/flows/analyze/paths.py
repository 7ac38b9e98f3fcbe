"""Analyzes the traces or the run at the given paths into a job summary."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import JobSummary, RankSummary
from proflaunch.errors import DamagedError, ProflaunchError, first_few
from proflaunch.flows.analyze.rank_summaries import fill_in, read_summaries, version_warnings
from proflaunch.flows.analyze.stored_options import over_stored
from proflaunch.flows.analyze.stored_summaries import Reading, StoredRun, summarize_stored
from proflaunch.flows.analyze.summarize import summarize_sources
from proflaunch.flows.analyze.watched import watched_of
from proflaunch.flows.console import ProgressBar, no_progress
from proflaunch.notices import Notice
from proflaunch.ranges import name_numbers
from proflaunch.runs.manifest import CONFIG_FILE, MANIFEST_FILE, RANK_SUMMARY_FILE, Manifest
from proflaunch.runs.nodes import RUN_FILE, collect_command
from proflaunch.runs.stored_windows import is_on_demand, window_to_read
from proflaunch.runs.validation import check_links, difference_warnings, manifest_or_damage, read_manifest
from proflaunch.storage.location import Location
from proflaunch.traces.discovery import Inputs, discover, locate, without_copies
from proflaunch.traces.sources import TraceSource

_RANK_FOLDER = re.compile(r"(window_\d+/)?rank_\d+/")
_Read = tuple[list[RankSummary], list[Notice]]


def analyze_paths(
    paths: Sequence[str],
    given: Options,
    progress: ProgressBar = no_progress,
    dask_address: str | None = None,
    from_traces: bool = False,
) -> JobSummary:
    folder = locate(paths[0]) if len(paths) == 1 else None
    if folder and not (from_traces or dask_address) and (job := _from_summaries(folder, given, progress)):
        return job
    try:
        inputs = discover([folder] if folder and folder.exists() else paths)
    except ProflaunchError:  # as for an on-demand run with no window
        if folder and is_on_demand(folder) and (job := _whole_run_alone(folder, given, [])):
            return job
        raise
    run = folder if folder and folder.is_folder() and (folder / RUN_FILE).exists() else inputs.run
    if folder and not inputs.is_run and (folder / RUN_FILE).exists() and (folder / CONFIG_FILE).exists():
        message = f"no rank of {folder} has been stored in full. If the job has ended, run: {collect_command(folder)}"
        inputs.warnings.append(Notice.of("run_incomplete", message))
    options = over_stored(given, inputs.manifest)

    def read(sources: list[TraceSource]) -> _Read:
        with progress("Reading traces", sum(source.size for source in sources)) as show:
            return summarize_sources(sources, options, show, dask_address)

    ranks, warnings = _with_missing_ranks(read(inputs.sources), inputs, read)
    manifest = None if from_traces else inputs.manifest
    if folder and manifest and (warnings or len(ranks) < len(manifest.summaries)) and _summaries_fit(manifest, given):
        ranks = _with_stored_summaries(ranks, folder, manifest, warnings)
    warnings = inputs.warnings + warnings
    if not ranks and run and (job := _whole_run_alone(run, given, warnings)):
        return job
    if not ranks:
        reasons = "\n".join(notice.message for notice in warnings)
        if manifest and manifest.summaries and not _summaries_fit(manifest, given):
            reasons = f"other dimensions or rules than the run's own need its traces.\n{reasons}"
        raise ProflaunchError(reasons or f"no profiler trace was found in {', '.join(paths)}.")
    watched = watched_of(run, inputs.manifest if run == inputs.run else manifest_or_damage(run)[0]) if run else None
    return summarize_job(ranks, options, warnings, bool(given.dims) and not inputs.is_run, watched)


def _with_missing_ranks(first: _Read, inputs: Inputs, read: Callable[[list[TraceSource]], _Read]) -> _Read:
    """Looks for the ranks that loose traces lack in the archives beside them, and names links that may hide some."""
    ranks, warnings = first
    if inputs.is_run or not _lacks_ranks(ranks):
        return first
    if inputs.unopened_archives:
        try:
            packed = discover(inputs.unopened_archives)
            if more := without_copies(packed.sources, inputs.sources):
                ranks, warnings = read(inputs.sources + more)
            warnings += packed.warnings
        except ProflaunchError:
            names = first_few([str(archive) for archive in inputs.unopened_archives])
            message = f"{names}: not read, since it holds another run than the traces beside it. To read it, name it."
            warnings.append(Notice.of("archive_skipped", message))
    if inputs.broken_links and _lacks_ranks(ranks):
        names = first_few([str(link) for link in dict.fromkeys(inputs.broken_links)])
        advice = "Copy what it links to, as `cp -rL` and `tar -h` do."
        warnings.append(
            Notice.of("unreadable", f"{names}: the link's target is missing or outside the archive. {advice}")
        )
    return ranks, warnings


def _lacks_ranks(ranks: list[RankSummary]) -> bool:
    return not ranks or any((rank.world_size or 0) > len(ranks) for rank in ranks)


def _whole_run_alone(run: Location, given: Options, warnings: list[Notice]) -> JobSummary | None:
    """Returns the results of a finished job that has no traces, if watching it has given any."""
    check_links(run)
    manifest = read_manifest(run)
    if manifest is None or manifest.summaries or not (watched := watched_of(run, manifest)).stands_alone:
        return None
    return summarize_job([], over_stored(given, manifest), dict.fromkeys(warnings + manifest.warnings), watched=watched)


def _from_summaries(run: Location, given: Options, progress: ProgressBar) -> JobSummary | None:
    """Analyzes a run without its traces. Returns None if it has changed, or the traces would give other summaries."""
    if not (run.is_folder() and (run / RUN_FILE).exists()):
        return None
    warnings: list[Notice] = []
    with progress("Checking the run's files", 0):
        check_links(run)
        manifest, folder = read_manifest(run), run
        if manifest is None and is_on_demand(run):  # the job is still running
            with suppress(ProflaunchError):  # it has no window yet
                manifest = read_manifest(folder := window_to_read(run, warnings))
        if manifest is None or not manifest.summaries or not _summaries_fit(manifest, given):
            return None
        stored = StoredRun(folder, manifest.summaries, manifest.files, folder.files())
        if _traces_may_have_changed(stored, manifest):
            return None
        watched = watched_of(run, manifest if folder == run else None)
    warnings += manifest.warnings + manifest.unreadable
    for notice in difference_warnings(folder, manifest, stored.present):
        warnings.append(replace(notice, message=f"{notice.message} The results are from the stored summaries."))
    options = over_stored(given, manifest)

    def summarize(read: Reading) -> JobSummary | None:
        if read.changed or not read.ranks.ranks:
            return None
        return summarize_job(read.ranks, options, warnings + read.warnings, watched=watched)

    try:
        return summarize_stored(stored, options, progress, summarize)
    except DamagedError:
        return None


def _traces_may_have_changed(run: StoredRun, manifest: Manifest) -> bool:
    """Tells whether the traces may give more than the summaries, as after one was copied again or a node was lost."""
    if any(name in run.present and (name == RUN_FILE or _RANK_FOLDER.match(name)) for name in run.differing):
        return True
    with_new_files = {found[0] for name in run.present if name not in run.files and (found := _RANK_FOLDER.match(name))}
    has_gaps = bool(manifest.unreadable or run.differing)
    return any(has_gaps or folder + RANK_SUMMARY_FILE not in run.files for folder in with_new_files)


def _with_stored_summaries(
    fresh: list[RankSummary], folder: Location, manifest: Manifest, warnings: list[Notice]
) -> list[RankSummary]:
    """Adds the stored summaries of ranks whose traces were not read, if the whole run is in `folder`."""
    if folder.is_folder() and is_on_demand(folder):
        folder = window_to_read(folder, [])
    names = [name for name in folder.files() if name.split("/")[-1] == MANIFEST_FILE] if folder.is_folder() else []
    if not names:
        return fresh
    try:
        stored = read_summaries((folder / min(names, key=len)).parent, manifest.summaries, manifest.files)
    except (ProflaunchError, OSError) as error:
        warnings.append(Notice.of("unreadable", str(error)))
        return fresh
    ranks, chosen = fill_in(fresh, stored.values())
    if used := [summary.rank for summary in chosen if summary.steps]:
        message = f"{name_numbers('rank', used)}: the stored summaries were used in place of the traces."
        warnings.append(Notice.of("run_incomplete", message))
    warnings += version_warnings({summary.rank: summary.version for summary in chosen})
    return ranks


def _summaries_fit(manifest: Manifest, given: Options) -> bool:
    """Tells whether the stored summaries hold for these options. Degrees and rules affect them; steps do not."""
    return over_stored(given, manifest) == over_stored(
        Options(steps=given.steps, peak_tflops=given.peak_tflops, whole=given.whole), manifest
    )
