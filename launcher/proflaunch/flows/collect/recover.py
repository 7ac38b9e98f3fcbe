"""`proflaunch collect`: finishes an interrupted run, from this machine's spools and the files already stored."""

import os
import re
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from proflaunch.accelerators import is_parsed_afterwards
from proflaunch.analysis.options import Options
from proflaunch.errors import DamagedError, ProflaunchError
from proflaunch.flows.analyze.stored_options import check_stored_profile, stored_options
from proflaunch.flows.collect.deliver import deliver
from proflaunch.flows.collect.merge import Merged, merge
from proflaunch.flows.collect.store_node import store_attempt, versions
from proflaunch.flows.collect.upload import claim_run_folder, download
from proflaunch.flows.collect.windows import address_window
from proflaunch.flows.console import ProgressBar
from proflaunch.notices import is_partial
from proflaunch.runs.manifest import MANIFEST_FILE, RANK_SUMMARY_FILE
from proflaunch.runs.nodes import (
    RUN_FILE,
    Receipt,
    collect_command,
    encode,
    is_node_summary,
    receipt_sizes,
    stored_folder,
)
from proflaunch.runs.record import RECORD_FILE, RankRecord
from proflaunch.runs.spool import DESTINATION_FILE, Spool, SpooledRank, spool_parent
from proflaunch.runs.stored_windows import is_on_demand, stored_windows
from proflaunch.runs.validation import (
    check_links,
    manifest_or_damage,
    read_receipts,
    read_record,
    read_run_info,
)
from proflaunch.storage.drafts import DRAFT_SUFFIX, is_abandoned
from proflaunch.storage.location import Location
from proflaunch.storage.retry import error_text

_STORING_WAIT_S = 30.0
_STORED_RECORD = re.compile(rf"(rank_\d+(?:/attempt_[1-9]\d*)?)/{RECORD_FILE}")


def recover(given: Location, progress: ProgressBar) -> tuple[Location, Merged]:
    """Finishes the run, and returns its folder and results. `given` is a run folder or a spool."""
    try:
        return _recover(given, progress)
    except OSError as error:
        file = f"{error.filename}: " if error.filename else ""
        advice = f"No trace was lost. Fix this, then run `{collect_command(given)}` again."
        raise ProflaunchError(f"{file}{error_text(error)}. {advice}") from error


def _recover(given: Location, progress: ProgressBar) -> tuple[Location, Merged]:
    with ExitStack() as stack:
        with progress("Checking the run's files", 0):
            run, spools = _find_run_and_spools(given)
        for spool in spools:
            spool.wait_while_stored(_STORING_WAIT_S)
        spools = [spool for spool in spools if spool.path.exists()]
        for spool in spools:
            stack.enter_context(spool.held())
            if spool.is_being_recorded():
                raise ProflaunchError(f"{run} is still being recorded. Collect it once its ranks have ended.")
        if is_on_demand(run):
            windows = _recover_windows(run, spools, progress)
            # The job may be running on another machine, and a manifest here would mark it as ended.
            if not spools and not receipt_sizes(run):
                return windows[-1] if windows else _refuse_empty(run)
        elif read_run_info(run).has_windows:
            _recover_windows(run, spools, progress)
        elif not spools and read_run_info(run).window and not _has_ranks(run):
            _refuse_empty(run)
        deliveries = [deliver(spool, run, progress) for spool in spools]
        _finish_in_place(run, {each.receipt.name for each in deliveries}, progress)
        merged = merge(run, progress)
        for spool, delivered in zip(spools, deliveries, strict=True):
            # If `run` is a copy, the spool is kept for the original.
            if not delivered.keep_spool and Location.of(spool.destination().output_dir).path == run.parent.path:
                spool.remove()
    return run, merged


def _recover_windows(run: Location, spools: list[Spool], progress: ProgressBar) -> list[tuple[Location, Merged]]:
    """Finishes each window of an on-demand run as a run of its own."""
    spooled = [address_window(spool, number, run) for spool in spools for number in spool.windows()]
    delivered = [_recover(Location.of(window.path), progress) for window in spooled]
    done = {folder.path: (folder, merged) for folder, merged in delivered}
    begun = [window.folder for window in stored_windows(run) if (window.folder / RUN_FILE).exists()]
    return [done.get(folder.path) or _recover(folder, progress) for folder in begun if _has_ranks(folder)]


def _has_ranks(run: Location) -> bool:
    return any(map(_STORED_RECORD.fullmatch, run.files()))


def _refuse_empty(run: Location) -> NoReturn:
    raise ProflaunchError(f"no trace has reached {run}. If the job has ended, collect on each of its nodes.")


def _find_run_and_spools(given: Location) -> tuple[Location, list[Spool]]:
    if given.is_local and (given / DESTINATION_FILE).exists() and not (given / RUN_FILE).exists():
        if os.stat(given.path).st_uid != os.getuid():  # the spool decides where we write
            raise ProflaunchError(f"{given} is another user's spool. Collect it as that user.")
        spool = Spool(Path(given.path))
        return claim_run_folder(spool), [spool]
    if (given / RUN_FILE).exists():
        check_links(given)
    if (given / MANIFEST_FILE).is_plain_file():
        manifest_or_damage(given)  # refuses a newer format; a damaged one is about to be written again
    if not (given / RUN_FILE).exists():
        raise ProflaunchError(
            f"{given} is neither a run folder (it has no {RUN_FILE}) nor a spool. "
            "A spool is removed once it is stored; name the run folder instead. For other traces, use analyze."
        )
    info = read_run_info(given)
    check_stored_profile(info.profile, given / RUN_FILE)
    if "\0" in info.spool_dir:
        raise DamagedError(given / RUN_FILE, "spool_dir is not a valid path")
    parents = dict.fromkeys([Path(info.spool_dir), spool_parent(None)])
    return given, [spool for parent in parents for spool in Spool.left_in(parent, info.token)]


def _finish_in_place(run: Location, just_delivered: set[str], progress: ProgressBar) -> None:
    """Removes abandoned drafts, and does what the nodes left undone using only the files in the run folder."""
    info = read_run_info(run)
    options = stored_options(info.analysis, run / RUN_FILE)
    with progress("Checking the run's files", 0):
        files = run.files()
        receipts = [each for each in read_receipts(run, list(receipt_sizes(run)), info.token, {}) if each.end]
    for name in [name for name in files if name.endswith(DRAFT_SUFFIX)]:
        del files[name]
        with suppress(FileNotFoundError):  # the draft's writer has just renamed it
            if not run.is_local or is_abandoned((run / name).path):
                (run / name).remove()
    for receipt in receipts:
        if run.is_local and receipt.name not in just_delivered:
            _store_again(run, receipt, files, options, progress)
    for (attempt, node_rank), records in _without_receipt(run, files, receipts).items():
        receipt = Receipt(info.token, node_rank, attempt, None, versions())
        with tempfile.TemporaryDirectory() as scratch:
            ranks = [_local_rank_folder(run, record, Path(scratch)) for record in records]
            store_attempt(ranks, run, options, receipt, progress)
        (run / receipt.name).publish(encode(receipt))


def _store_again(
    run: Location, receipt: Receipt, files: dict[str, int], options: Options, progress: ProgressBar
) -> None:
    """Processes a node's stored ranks again if an Ascend parse failed, or if only summaries are missing or changed."""
    differing = [name for name, stored in receipt.files.items() if files.get(name) != stored.size]
    lost_summaries = differing and all(
        name.endswith(f"/{RANK_SUMMARY_FILE}") or is_node_summary(name) for name in differing
    )
    for attempt, warnings in list(receipt.warnings.items()):
        records = [record for record in receipt.records if record.attempt == attempt]
        parse_failed = is_partial(warnings) and any(is_parsed_afterwards(record.device) for record in records)
        if not lost_summaries and not parse_failed:
            continue
        folders = [run / stored_folder(record) for record in records]
        ranks = [SpooledRank(Path(folder.path), read_record(folder / RECORD_FILE)) for folder in folders]
        if {rank.record.attempt for rank in ranks} == {attempt}:  # otherwise a later attempt replaced their records
            fresh = replace(receipt, records=[], files={})
            store_attempt(ranks, run, options, fresh, progress)
            receipt.records = [record for record in receipt.records if record.attempt != attempt] + fresh.records
            # The parser may remove raw files that it has finished with.
            receipt.files = {name: file for name, file in receipt.files.items() if (run / name).exists()} | fresh.files
            (run / receipt.name).publish(encode(receipt))


def _without_receipt(
    run: Location, files: dict[str, int], receipts: list[Receipt]
) -> dict[tuple[int, int], list[RankRecord]]:
    """Returns the ranks whose node uploaded traces but no receipt, by attempt and node."""
    accounted = {stored_folder(record) for receipt in receipts for record in receipt.records}
    found = defaultdict(list)
    for match in filter(None, map(_STORED_RECORD.fullmatch, files)):
        if match[1] not in accounted and stored_folder(record := read_record(run / match[0])) == match[1]:
            found[record.attempt, record.node_rank].append(record)
    return found


def _local_rank_folder(run: Location, record: RankRecord, scratch: Path) -> SpooledRank:
    stored = run / stored_folder(record)
    folder = Path(stored.path) if run.is_local else scratch / str(record.rank)
    download(stored, [] if run.is_local else stored.files(), folder)
    return SpooledRank(folder, record)
