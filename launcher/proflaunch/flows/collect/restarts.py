"""Chooses the attempt of a restarted job that the run's results are made from."""

from collections.abc import Sequence
from dataclasses import replace

from proflaunch.notices import Notice
from proflaunch.runs.manifest import RANK_SUMMARY_FILE, StoredFile
from proflaunch.runs.nodes import encode, load, publish, stored_folder
from proflaunch.runs.record import RECORD_FILE, RankRecord, rank_folder
from proflaunch.storage.location import Location


def choose_attempt(records: Sequence[RankRecord]) -> list[RankRecord]:
    """Returns the records of the last attempt that saved a trace, or else of the last attempt."""
    chosen = max((record.attempt for record in list(filter(_has_trace, records)) or records), default=0)
    return [record for record in records if record.attempt == chosen]


def _has_trace(record: RankRecord) -> bool:
    return any(capture.path for capture in record.captures)


def restart_warnings(records: Sequence[RankRecord], chosen: Sequence[RankRecord]) -> list[Notice]:
    if not (last := max((record.attempt for record in records), default=0)):
        return []
    message = f"the job ran as attempts 0 to {last}, and the results are those of attempt {chosen[0].attempt}."
    return [Notice.of("restarted", f"{message} The others' traces are in the ranks' folders too.")]


def promote(run: Location, chosen: Sequence[RankRecord], files: dict[str, StoredFile]) -> None:
    """Makes each `rank_N/record.json` describe the chosen attempt, so that no reader mixes attempts. Safe to repeat."""
    if not chosen or not chosen[0].attempt or not any(map(_has_trace, chosen)):
        return
    for name in [name for name in files if name.count("/") == 1 and name.endswith(f"/{RECORD_FILE}")]:
        _move_first_attempt(run, name, files)
    for record in chosen:
        source, top = stored_folder(record), rank_folder(record.rank)
        whole = load(run / source / RECORD_FILE, RankRecord)
        publish(run, f"{top}/{RECORD_FILE}", encode(_prefix_paths(whole, f"attempt_{record.attempt}")), files)
        if f"{source}/{RANK_SUMMARY_FILE}" in files:
            publish(run, f"{top}/{RANK_SUMMARY_FILE}", (run / source / RANK_SUMMARY_FILE).read(), files)


def _move_first_attempt(run: Location, name: str, files: dict[str, StoredFile]) -> None:
    record = load(run / name, RankRecord)
    moved = f"{rank_folder(record.rank)}/attempt_0/{RECORD_FILE}"
    publish(run, moved, (run / moved).read() if (run / moved).exists() else encode(_prefix_paths(record, "..")), files)
    publish(run, name, encode(replace(record, captures=[])), files)  # the rank may be in no later attempt


def _prefix_paths(record: RankRecord, prefix: str) -> RankRecord:
    return replace(record, captures=[replace(c, path=c.path and f"{prefix}/{c.path}") for c in record.captures])
