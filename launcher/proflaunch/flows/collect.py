"""Fills the run folder from the spool: traces first, then results, and the manifest last."""

import hashlib
import platform
import shutil
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import msgspec
from isal import igzip

from proflaunch.analysis.job import summarise_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import JobSummary
from proflaunch.config.schema import ProfileConfig
from proflaunch.errors import Notice, is_partial
from proflaunch.flows.analyse import ProgressBar
from proflaunch.flows.ascend_parse import parse_ascend_captures
from proflaunch.flows.shortfalls import find_shortfalls
from proflaunch.flows.summarise import summarise_sources
from proflaunch.reports.files import result_files
from proflaunch.runs.manifest import FORMAT, MANIFEST_FILE, RANK_SUMMARY_FILE, Manifest, StoredFile
from proflaunch.runs.record import RECORD_FILE, rank_folder, write_json
from proflaunch.runs.spool import Spool, SpooledRank
from proflaunch.runs.storage import Location
from proflaunch.traces.sources import TraceSource

_BLOCK_BYTES = 4 << 20


@dataclass
class Run:
    """What the launcher knows of a run."""

    folder: Location
    command: list[str]
    profile: ProfileConfig
    options: Options
    job_status: int


@dataclass
class Collected:
    job: JobSummary | None
    warnings: list[Notice]
    complete: bool
    files: list[str]  # the results' names


def collect(spool: Spool, run: Run, files: dict[str, bytes], progress: ProgressBar) -> Collected:
    """`files` are stored in the run folder with the rest. The spool is removed once all is stored."""
    stored: dict[str, StoredFile] = {}
    attempts = spool.ranks()
    ranks = _best_attempt(attempts)
    parse_warnings = parse_ascend_captures(attempts, progress)
    for rank in attempts:
        _compress_traces(rank)
        prefix = rank_folder(rank.record.rank) + ("" if rank in ranks else f"/attempt_{rank.record.attempt}")
        for path in sorted(path for path in rank.folder.rglob("*") if path.is_file()):
            name = f"{prefix}/{path.relative_to(rank.folder)}"
            (run.folder / name).copy_from(path)
            stored[name] = _describe_file(path)

    records = [rank.record for rank in ranks]
    warnings = list(dict.fromkeys(notice for record in records for notice in record.warnings))
    warnings += parse_warnings + find_shortfalls(records, run.profile, job_failed=run.job_status != 0)
    sources = [source for rank in ranks for source in _sources(rank)]
    with progress("Reading traces", sum(source.size for source in sources)) as show:
        summaries, unreadable = summarise_sources(sources, run.options, show)
    job = summarise_job(summaries, run.options, warnings + unreadable) if summaries else None
    results = result_files(job) if job else {}
    files = files | results
    for summary in summaries:
        files[f"{rank_folder(summary.rank)}/{RANK_SUMMARY_FILE}"] = msgspec.json.encode(summary)
    for name, content in files.items():
        (run.folder / name).write(content)
        stored[name] = StoredFile(len(content), hashlib.sha256(content).hexdigest())

    all_warnings = job.warnings if job else warnings + unreadable
    complete = job is not None and not is_partial(all_warnings)
    versions = {"proflaunch": version("proflaunch"), "python": platform.python_version()}
    if records and records[0].torch_version:
        versions["torch"] = records[0].torch_version
    manifest = Manifest(
        format=FORMAT,
        status="complete" if complete else "partial" if job else "empty",
        command=run.command,
        job_status=run.job_status,
        versions=versions,
        analysis=msgspec.to_builtins(run.options),
        warnings=warnings,
        files=dict(sorted(stored.items())),
    )
    (run.folder / MANIFEST_FILE).write(msgspec.json.format(msgspec.json.encode(manifest)))
    shutil.rmtree(spool.path)
    return Collected(job, all_warnings, complete, list(results))


def _best_attempt(attempts: list[SpooledRank]) -> list[SpooledRank]:
    """The last attempt that saved a trace, or else the last."""
    traced = [rank for rank in attempts if any(capture.path for capture in rank.record.captures)]
    return [rank for rank in attempts if rank.record.attempt == (traced or attempts)[-1].record.attempt]


def _compress_traces(rank: SpooledRank) -> None:
    for capture in rank.record.captures:
        if capture.path and capture.path.endswith(".json"):
            plain = rank.folder / capture.path
            with plain.open("rb") as source, igzip.open(f"{plain}.gz", "wb") as packed:
                shutil.copyfileobj(source, packed, _BLOCK_BYTES)
            capture.path += ".gz"
            write_json(rank.folder / RECORD_FILE, rank.record)
            plain.unlink()


def _sources(rank: SpooledRank) -> list[TraceSource]:
    traces = [(Location.of(rank.folder / each.path), each) for each in rank.record.captures if each.path]
    return [TraceSource(file, file.size(), record=rank.record, capture=capture) for file, capture in traces]


def _describe_file(path: Path) -> StoredFile:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return StoredFile(path.stat().st_size, digest.hexdigest())
