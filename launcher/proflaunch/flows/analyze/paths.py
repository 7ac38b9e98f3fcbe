"""From paths to a job summary."""

from collections.abc import Sequence

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import ProflaunchError
from proflaunch.flows.analyze.stored_options import over_stored
from proflaunch.flows.analyze.stored_summaries import read_summaries
from proflaunch.flows.analyze.summarize import summarize_sources
from proflaunch.flows.console import ProgressBar, no_progress
from proflaunch.notices import Notice
from proflaunch.runs.manifest import CONFIG_FILE
from proflaunch.runs.nodes import RUN_FILE, collect_command
from proflaunch.runs.validation import read_manifest
from proflaunch.storage.location import Location
from proflaunch.traces.discovery import discover


def analyze_paths(
    paths: Sequence[str],
    given: Options,
    progress: ProgressBar = no_progress,
    dask_address: str | None = None,
    from_traces: bool = False,
) -> JobSummary:
    folder = Location.of(paths[0]) if len(paths) == 1 else None
    if folder and not folder.is_local and not from_traces and (job := _from_summaries(folder, given)):
        return job
    inputs = discover(paths)
    if folder and not inputs.is_run and (folder / RUN_FILE).exists() and (folder / CONFIG_FILE).exists():
        message = f"no rank of {folder} has been stored in full. If the job has ended, run: {collect_command(folder)}"
        inputs.warnings.append(Notice.of("run_incomplete", message))
    options = over_stored(given, inputs.manifest)
    with progress("Reading traces", sum(source.size for source in inputs.sources)) as show:
        ranks, warnings = summarize_sources(inputs.sources, options, show, dask_address)
    warnings = inputs.warnings + warnings
    if not ranks:
        reasons = "\n".join(notice.message for notice in warnings)
        raise ProflaunchError(reasons or f"no profiler trace was found in {', '.join(paths)}.")
    return summarize_job(ranks, options, warnings, exact_dims=bool(given.dims) and not inputs.is_run)


def _from_summaries(run: Location, given: Options) -> JobSummary | None:
    """None unless the run is as it was stored, and its traces would give the same summaries again."""
    from importlib.metadata import version  # slow to import

    manifest = read_manifest(run)
    if manifest is None or not manifest.summaries or manifest.versions.get("proflaunch") != version("proflaunch"):
        return None
    options = over_stored(given, manifest)
    if options != over_stored(Options(steps=options.steps), manifest):
        return None  # degrees and rules bear on each wait's axis; the choice of steps does not
    present = run.files()
    if any(present.get(name) != stored.size for name, stored in manifest.files.items()):
        return None
    summaries = read_summaries(run, {name: manifest.files[name] for name in manifest.summaries})
    if len(summaries) < len(manifest.summaries):
        return None
    return summarize_job(list(summaries.values()), options, manifest.warnings + manifest.unreadable)
