"""Merges the nodes' summaries into the run's results, and writes the manifest last."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from proflaunch.analysis.job.reduced.ranks import ReducedRanks
from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.run.watched import Watched
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import ProflaunchError, first_few
from proflaunch.flows.analyze.outputs import results_with_progress
from proflaunch.flows.analyze.stored_summaries import Reading, StoredRun, summarize_stored
from proflaunch.flows.analyze.watched import read_watched
from proflaunch.flows.collect.missing_data import missing_data_warnings
from proflaunch.flows.collect.restarts import choose_attempt, promote, restart_warnings
from proflaunch.flows.collect.windows import window_results
from proflaunch.flows.console import ProgressBar, no_progress
from proflaunch.notices import Notice, is_partial
from proflaunch.runs.ending import JobEnd, first_of_nodes
from proflaunch.runs.manifest import CONFIG_FILE, FORMAT, MANIFEST_FILE, RANK_SUMMARY_FILE, Manifest, StoredFile
from proflaunch.runs.nodes import (
    RUN_FILE,
    Receipt,
    RunInfo,
    checksum,
    encode,
    publish,
    publish_pieces,
    receipt_sizes,
    stored_folder,
)
from proflaunch.runs.record import RankRecord
from proflaunch.runs.validation import read_receipts, read_run_info
from proflaunch.storage.location import Location


@dataclass
class Merged:
    job: JobSummary | None
    warnings: list[Notice]
    end: JobEnd  # of the whole job, from the receipts that have arrived
    wants_traces: bool = True

    @property
    def is_empty(self) -> bool:
        return self.job is None or (self.wants_traces and not self.job.ranks)

    @property
    def complete(self) -> bool:
        return not self.is_empty and not is_partial(self.warnings)


def merge(run: Location, progress: ProgressBar = no_progress) -> Merged:
    """Merges the run, and again if a receipt arrived meanwhile: its node saw no manifest, and so did not merge."""
    merged, seen = None, None
    while (present := receipt_sizes(run)) != seen or merged is None:
        merged, seen = _merge_once(run, list(present), progress), present
    return merged


@dataclass
class _Gathered:
    """What the nodes have stored, apart from the summaries themselves."""

    info: RunInfo
    files: dict[str, StoredFile]
    stored: StoredRun
    watched: Watched
    end: JobEnd
    attempt: int
    versions: dict[str, str]
    warnings: list[Notice]
    unreadable: list[Notice]


def _gather(run: Location, receipt_names: list[str]) -> _Gathered:
    info = read_run_info(run)
    files = {RUN_FILE: checksum((run / RUN_FILE).read())}
    publish(run, CONFIG_FILE, info.config_yaml.encode(), files)
    receipts = read_receipts(run, receipt_names, info.token, files)
    # A node's own receipt sorts last, so that it overrides one that `collect` wrote in its absence.
    receipts.sort(key=lambda receipt: receipt.end is not None)
    records = {(record.attempt, record.rank): record for receipt in receipts for record in receipt.records}
    files |= {name: stored for receipt in receipts for name, stored in receipt.files.items()}
    attempts = [records[key] for key in sorted(records)]
    chosen = choose_attempt(attempts)
    promote(run, chosen, files)

    names = [f"{stored_folder(record)}/{RANK_SUMMARY_FILE}" for record in chosen]
    windows = window_results(run, info) if info.has_windows else None
    if windows:
        files |= windows.files
        names = names if info.has_schedule else windows.summaries
    names = [name for name in names if name in files]
    end = first_of_nodes(receipt.end for receipt in receipts if receipt.end)
    of_nodes = _warnings_of_nodes(receipts, chosen)
    unreadable = [notice for notice in of_nodes if notice.code == "unreadable"]
    warnings = [notice for notice in of_nodes if notice.code != "unreadable"]
    attempt = chosen[0].attempt if chosen else None
    watched = read_watched(run, info, attempt, end.status, files)
    has_steps = any(record.steps for record in chosen)
    if windows and has_steps:
        warnings += [notice for notice in windows.warnings if notice not in warnings]
    if not chosen and watched.stands_alone:
        message = "no node has stored its ranks, so the results are what the nodes had published while the job ran."
        warnings.append(Notice.of("rank_missing", message))
    elif not (has_steps and info.has_windows and info.profile.get("on_demand")):
        warnings += missing_data_warnings(run, info, chosen, end.status != 0) + restart_warnings(attempts, chosen)
    stored, versions = StoredRun(run, names, files, run.files()), _versions(receipts, chosen)
    return _Gathered(info, files, stored, watched, end, attempt or 0, versions, warnings, unreadable)


def _merge_once(run: Location, receipt_names: list[str], progress: ProgressBar) -> Merged:
    with progress("Reading the nodes' receipts", 0):
        nodes = _gather(run, receipt_names)
    info, options = nodes.info, msgspec.convert(nodes.info.analysis, Options)

    def summarize(read: Reading) -> tuple[JobSummary | None, list[Notice], set[str]]:
        # The manifest does not get the version warnings: whether they apply depends on the release that reads it.
        shown = [
            *nodes.warnings,
            *_changed_file_warnings(nodes.stored, read.changed),
            *nodes.unreadable,
            *read.warnings,
        ]
        has_results = read.ranks.ranks or nodes.watched.stands_alone
        return _summarize(read.ranks, options, shown, nodes.watched) if has_results else None, shown, set(read.changed)

    job, shown, changed = summarize_stored(nodes.stored, options, progress, summarize)
    warnings = nodes.warnings + _changed_file_warnings(nodes.stored, changed)
    if job:
        _publish_results(run, job, info.config_yaml, nodes.files, progress)
    merged = Merged(job, job.warnings if job else shown, nodes.end, info.wants_traces)
    manifest = Manifest(
        format=FORMAT,
        status="complete" if merged.complete else "empty" if merged.is_empty else "partial",
        command=info.command,
        job_status=nodes.end.status,
        versions=nodes.versions,
        analysis=info.analysis,
        warnings=warnings,
        files=dict(sorted(nodes.files.items())),
        summaries=[name for name in nodes.stored.summaries if name not in changed],
        unreadable=nodes.unreadable,
        attempt=nodes.attempt,
    )
    (run / MANIFEST_FILE).publish(msgspec.json.format(encode(manifest)))
    return merged


def _warnings_of_nodes(receipts: Sequence[Receipt], chosen: Sequence[RankRecord]) -> list[Notice]:
    attempt = chosen[0].attempt if chosen else 0
    of_ranks = [notice for record in chosen for notice in record.warnings]
    of_nodes = [notice for each in receipts for notice in each.launcher_warnings + each.warnings.get(attempt, [])]
    return list(dict.fromkeys(of_ranks + of_nodes))


def _changed_file_warnings(run: StoredRun, changed_summaries: Iterable[str]) -> list[Notice]:
    differing = sorted({*run.differing, *changed_summaries})
    message = f"files that a node stored are missing or changed: {first_few(differing)}."
    return [Notice.of("run_incomplete", message)] if differing else []


def _publish_results(
    run: Location, job: JobSummary, config_yaml: str, files: dict[str, StoredFile], progress: ProgressBar
) -> None:
    with results_with_progress(job, run.name, config_yaml, progress) as results:
        for name, content in results.items():
            if isinstance(content, bytes):
                publish(run, name, content, files)
            else:
                publish_pieces(run, name, content, files)


def _summarize(summaries: ReducedRanks, options: Options, warnings: list[Notice], watched: Watched) -> JobSummary:
    try:
        return summarize_job(summaries, options, warnings, watched=watched)
    except ProflaunchError as error:
        if options.steps is None:
            raise
        missed = Notice.of("steps_missing", f"analysis.steps: {error} All of those were averaged.")
        return summarize_job(
            summaries, msgspec.structs.replace(options, steps=None), [*warnings, missed], watched=watched
        )


def _versions(receipts: Sequence[Receipt], chosen: Sequence[RankRecord]) -> dict[str, str]:
    torch = next((record.torch_version for record in chosen if record.torch_version), None)
    return (receipts[-1].versions if receipts else {}) | ({"torch": torch} if torch else {})
