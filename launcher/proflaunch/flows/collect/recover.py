"""Finishes a run that was interrupted, from spools on this machine and from what has reached its folder."""

import os
import re
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from proflaunch.accelerators import is_parsed_afterwards
from proflaunch.analysis.options import Options
from proflaunch.errors import ProflaunchError
from proflaunch.flows.analyze.stored_options import check_stored_profile, stored_options
from proflaunch.flows.collect.deliver import deliver
from proflaunch.flows.collect.merge import Merged, merge
from proflaunch.flows.collect.store_node import store_attempt, versions
from proflaunch.flows.collect.upload import claim_run_folder
from proflaunch.flows.collect.windows import address_window
from proflaunch.flows.console import ProgressBar
from proflaunch.notices import is_partial
from proflaunch.runs.manifest import MANIFEST_FILE, RANK_SUMMARY_FILE
from proflaunch.runs.nodes import RUN_FILE, Receipt, encode, receipt_sizes, stored_folder
from proflaunch.runs.record import RECORD_FILE, RankRecord
from proflaunch.runs.spool import DESTINATION_FILE, Spool, SpooledRank, spool_parent
from proflaunch.runs.stored_windows import is_on_demand, stored_windows
from proflaunch.runs.validation import (
    DamagedError,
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
    """`given` is a run folder or a spool."""
    try:
        return _recover(given, progress)
    except OSError as error:
        file = f"{error.filename}: " if error.filename else ""
        raise ProflaunchError(f"{file}{error_text(error)}. Nothing is lost; mend that and collect again.") from error


def _recover(given: Location, progress: ProgressBar) -> tuple[Location, Merged]:
    with ExitStack() as stack:
        run, spools = _find(given)
        for spool in spools:
            spool.wait_while_stored(_STORING_WAIT_S)
        spools = [spool for spool in spools if spool.path.exists()]
        for spool in spools:
            stack.enter_context(spool.held())
            if spool.is_being_recorded():
                raise ProflaunchError(f"{run} is still being recorded. Collect it once its ranks have ended.")
        if is_on_demand(run):
            windows = _recover_windows(run, spools, progress)
            # The job may be running on another machine, and a manifest here would say that it has ended.
            if not spools and not receipt_sizes(run):
                return windows[-1] if windows else _refuse_empty(run)
        elif not spools and read_run_info(run).window and not _has_ranks(run):
            _refuse_empty(run)
        deliveries = [deliver(spool, run, progress) for spool in spools]
        _finish_in_place(run, {each.receipt.name for each in deliveries}, progress)
        merged = merge(run)
        for spool, delivered in zip(spools, deliveries, strict=True):
            # Given a copy of the run, the original still needs the spool.
            if not delivered.keep_spool and Location.of(spool.destination().output_dir).path == run.parent.path:
                spool.remove()
    return run, merged


def _recover_windows(run: Location, spools: list[Spool], progress: ProgressBar) -> list[tuple[Location, Merged]]:
    """Each window of an on-demand run is a run of its own."""
    spooled = [address_window(spool, number, run) for spool in spools for number in spool.windows()]
    delivered = [_recover(Location.of(window.path), progress) for window in spooled]
    done = {folder.path: (folder, merged) for folder, merged in delivered}
    folders = [window.folder for window in stored_windows(run)]
    return [
        done.get(folder.path) or _recover(folder, progress)
        for folder in folders
        if (folder / RUN_FILE).exists() and _has_ranks(folder)
    ]


def _has_ranks(run: Location) -> bool:
    return any(map(_STORED_RECORD.fullmatch, run.files()))


def _refuse_empty(run: Location) -> NoReturn:
    raise ProflaunchError(f"no trace has reached {run}. If the job has ended, collect on each of its nodes.")


def _find(given: Location) -> tuple[Location, list[Spool]]:
    if given.is_local and (given / DESTINATION_FILE).exists() and not (given / RUN_FILE).exists():
        if os.stat(given.path).st_uid != os.getuid():  # it says where to write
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
        raise DamagedError(given / RUN_FILE, "spool_dir is no path")
    parents = dict.fromkeys([Path(info.spool_dir), spool_parent(None)])
    return given, [spool for parent in parents for spool in Spool.left_in(parent, info.token)]


def _finish_in_place(run: Location, just_delivered: set[str], progress: ProgressBar) -> None:
    info = read_run_info(run)
    options = stored_options(info.analysis, run / RUN_FILE)
    files = run.files()
    for name in [name for name in files if name.endswith(DRAFT_SUFFIX)]:
        del files[name]
        with suppress(FileNotFoundError):  # its writer has just finished
            if not run.is_local or is_abandoned((run / name).path):
                (run / name).remove()
    receipts = [each for each in read_receipts(run, list(receipt_sizes(run)), info.token, {}) if each.end]
    for receipt in receipts:
        if run.is_local and receipt.name not in just_delivered:
            _store_again(run, receipt, files, options, progress)
    for (attempt, node_rank), records in _without_receipt(run, files, receipts).items():
        receipt = Receipt(info.token, node_rank, attempt, None, versions())
        with tempfile.TemporaryDirectory() as scratch:
            ranks = [_on_disk(run, record, Path(scratch)) for record in records]
            store_attempt(ranks, run, options, receipt, progress)
        (run / receipt.name).publish(encode(receipt))


def _store_again(
    run: Location, receipt: Receipt, files: dict[str, int], options: Options, progress: ProgressBar
) -> None:
    """Where an Ascend parse failed, or a rank's summary is all that has been lost."""
    differing = [name for name, stored in receipt.files.items() if files.get(name) != stored.size]
    lost_summaries = differing and all(name.endswith(f"/{RANK_SUMMARY_FILE}") for name in differing)
    for attempt, warnings in list(receipt.warnings.items()):
        records = [record for record in receipt.records if record.attempt == attempt]
        if not lost_summaries and not (
            is_partial(warnings) and any(is_parsed_afterwards(record.device) for record in records)
        ):
            continue
        folders = [run / stored_folder(record) for record in records]
        ranks = [SpooledRank(Path(folder.path), read_record(folder / RECORD_FILE)) for folder in folders]
        if {rank.record.attempt for rank in ranks} == {attempt}:  # or else a later attempt has taken their place
            fresh = replace(receipt, records=[], files={})
            store_attempt(ranks, run, options, fresh, progress)
            receipt.records = [record for record in receipt.records if record.attempt != attempt] + fresh.records
            # The parser may remove raw files that it has finished with.
            receipt.files = {name: file for name, file in receipt.files.items() if (run / name).exists()} | fresh.files
            (run / receipt.name).publish(encode(receipt))


def _without_receipt(
    run: Location, files: dict[str, int], receipts: list[Receipt]
) -> dict[tuple[int, int], list[RankRecord]]:
    """Ranks whose node uploaded their traces and was then lost, by attempt and node."""
    accounted = {stored_folder(record) for receipt in receipts for record in receipt.records}
    found = defaultdict(list)
    for match in filter(None, map(_STORED_RECORD.fullmatch, files)):
        if match[1] not in accounted and stored_folder(record := read_record(run / match[0])) == match[1]:
            found[record.attempt, record.node_rank].append(record)
    return found


def _on_disk(run: Location, record: RankRecord, scratch: Path) -> SpooledRank:
    stored = run / stored_folder(record)
    folder = Path(stored.path) if run.is_local else scratch / str(record.rank)
    for name in [] if run.is_local else stored.files():
        with (stored / name).open() as source:  # first, since this refuses a name that leads out
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as copy:
                shutil.copyfileobj(source, copy)
    return SpooledRank(folder, record)
