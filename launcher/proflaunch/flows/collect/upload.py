"""Copies ranks' files from the spool to the run folder. It is loaded before launch, so it must not import NumPy."""

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from proflaunch.errors import ProflaunchError
from proflaunch.runs.ascend import CAPTURE_SUFFIX, OUTPUT_FOLDER
from proflaunch.runs.manifest import CONFIG_FILE, RANK_SUMMARY_FILE, StoredFile
from proflaunch.runs.naming import claim
from proflaunch.runs.nodes import encode, started_file, stored_folder
from proflaunch.runs.polling import PollingThread
from proflaunch.runs.record import RECORD_FILE, Capture, open_atomic
from proflaunch.runs.spool import Spool, SpooledRank
from proflaunch.storage.drafts import DRAFT_SUFFIX
from proflaunch.storage.location import Location

_BLOCK_BYTES = 4 << 20
_POLL_INTERVAL_S = 1.0
_PAUSE_AFTER_FAILURE_S = 30.0


def claim_run_folder(spool: Spool) -> Location:
    """Creates the run folder. If another job has taken its name since the check, all nodes use the same other name."""
    destination, rendezvous = spool.destination(), spool.rendezvous()
    destination.info.token = rendezvous.token
    for name in (rendezvous.name, f"{rendezvous.name}-{rendezvous.token[-8:]}"):
        folder = Location.of(destination.output_dir, destination.timeout_s) / name
        if claim(folder, destination.info):
            (folder / CONFIG_FILE).create(destination.info.config_yaml.encode())
            return folder
    raise ProflaunchError(f"{folder} belongs to another job. Move it away.")


def begin_run(spool: Spool) -> Location:
    """Claims the folder, and tells the merging node to wait for this one."""
    folder, rendezvous = claim_run_folder(spool), spool.rendezvous()
    if folder.is_local and rendezvous.nodes > 1:
        started_file(folder, rendezvous.node_rank).write(b"")
    return folder


class Uploader(PollingThread):
    """A thread that uploads each finished trace while the job runs, so that the trace survives the loss of its node."""

    def __init__(self, spool: Spool, on_look: Callable[[Location], None]) -> None:
        """`on_look` is called with the run folder about once a second, once the nodes have agreed on its name."""
        super().__init__(lambda ended: _upload_until(ended, spool, on_look))


def compress_traces(rank: SpooledRank) -> None:
    """Gzips the finished traces. Their paths are updated only in memory, as the rank may still write its record."""
    for capture in rank.record.captures:
        capture.path = capture.path and _compressed(rank, capture.path)


def _compressed(rank: SpooledRank, trace: str) -> str:
    """Gzips a trace unless that is done, and returns its path."""
    if not trace.endswith(".json") or trace in rank.moved:
        return trace
    plain = rank.folder / trace
    with suppress(OSError):  # on a full disk the trace is stored as it is
        if plain.exists():
            _gzip(plain)
            plain.unlink()
    return trace if plain.exists() else f"{trace}.gz"


def rank_files(rank: SpooledRank) -> list[Path]:
    """Returns the files to upload: all but drafts, other attempts, and the record and summary (written from memory)."""

    def is_wanted(path: Path) -> bool:
        top = path.relative_to(rank.folder).parts[0]
        skipped = top.startswith((RECORD_FILE, "attempt_")) or top == RANK_SUMMARY_FILE or top.endswith(DRAFT_SUFFIX)
        return path.is_file() and not skipped

    return sorted(filter(is_wanted, rank.folder.rglob("*")))


def upload(path: Path, file: Location, on_progress: Callable[[int], None] = lambda _bytes: None) -> None:
    is_in_place = file.is_local and Path(file.path) == path
    # Compressed traces and Ascend's raw data never change, and uploads are atomic, so an equal size means it is done.
    is_final = path.name.endswith(".json.gz") or (f"{CAPTURE_SUFFIX}/" in str(path) and OUTPUT_FOLDER not in str(path))
    with suppress(FileNotFoundError):
        if is_in_place or (is_final and file.size() == path.stat().st_size):
            return
    file.copy_from(path, on_progress)


def file_checksum(path: Path) -> StoredFile:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return StoredFile(path.stat().st_size, digest.hexdigest())


def _upload_until(ended: threading.Event, spool: Spool, on_look: Callable[[Location], None]) -> None:
    folder, repeats, retry_at = None, False, 0.0
    uploads: dict[Path, _RankUploads] = {}
    while not ended.wait(_POLL_INTERVAL_S):
        try:
            ranks = spool.ranks()
            for rank in takewhile(lambda _: not ended.is_set(), ranks):
                with suppress(OSError):
                    uploads.setdefault(rank.folder, _RankUploads(rank)).compress_new(rank)  # even if the store is down
            rendezvous = spool.rendezvous()
            if time.monotonic() < retry_at or (rendezvous.nodes > 1 and rendezvous.attempt is None and not ranks):
                continue
            if folder is None:
                repeats, folder = spool.destination().info.profile.get("repeat", 1) != 1, begin_run(spool)
            on_look(folder)
            for each in takewhile(lambda _: not ended.is_set(), uploads.values()):
                each.upload_new(folder, empties_spool=repeats)
        except Exception:  # the delivery after the job repeats all of this, and reports what still fails
            retry_at = time.monotonic() + _PAUSE_AFTER_FAILURE_S


class _RankUploads:
    """What has been uploaded of one rank, so that each look deals only with its new traces."""

    def __init__(self, rank: SpooledRank) -> None:
        self._rank = rank
        self._earlier: list[Capture] = []
        self._capture_files = 0
        self._compressed: dict[str, str] = {}  # each trace's path, by the one that the rank gave
        self._waiting: list[str] = []

    def compress_new(self, rank: SpooledRank) -> None:
        set_aside = rank.earlier_captures(self._capture_files)
        for capture in set_aside + rank.record.captures:
            if capture.path and capture.path not in self._compressed:
                self._compressed[capture.path] = _compressed(rank, capture.path)
                self._waiting.append(self._compressed[capture.path])
            capture.path = capture.path and self._compressed[capture.path]
        self._earlier += set_aside
        self._rank, self._capture_files = rank, rank.record.capture_files

    def upload_new(self, run: Location, empties_spool: bool) -> None:
        if not self._waiting:
            return
        rank, stored = self._rank, run / stored_folder(self._rank.record)
        for trace in self._waiting:
            upload_trace(rank, trace, stored)
        record = replace(rank.record, captures=self._earlier + rank.record.captures, capture_files=0)
        (stored / RECORD_FILE).publish(encode(record))
        uploaded, self._waiting = self._waiting, []
        for trace in uploaded if empties_spool else ():
            remove_stored(rank, trace, stored)


def upload_finished(rank: SpooledRank, stored: Location) -> None:
    """Uploads a rank's finished traces and its record, which is enough for `collect` if this node is lost."""
    compress_traces(rank)
    for capture in rank.record.captures:
        if capture.path:
            upload_trace(rank, capture.path, stored)
    (stored / RECORD_FILE).publish(encode(rank.record))


def upload_trace(rank: SpooledRank, trace: str, stored: Location) -> None:
    for name in _files_of(rank, trace):
        upload(rank.folder / name, stored / name)


def remove_stored(rank: SpooledRank, trace: str, stored: Location) -> None:
    """Removes an uploaded trace from the spool. Its checksums are kept there, for the node's receipt."""
    names = _files_of(rank, trace)
    for name in names if stored.is_local else ():
        with (stored / name).open() as copy:
            os.fsync(copy.fileno())  # it is about to be the only one
    rank.note_moved(trace, {name: file_checksum(rank.folder / name) for name in names})
    if (path := rank.folder / trace).is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def download(stored: Location, names: Iterable[str], folder: Path) -> None:
    for name in names:
        with (stored / name).open() as source:  # opened first, since that refuses a name outside the run
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as copy:
                shutil.copyfileobj(source, copy)


def _files_of(rank: SpooledRank, trace: str) -> list[str]:
    path = rank.folder / trace  # an Ascend capture is a folder
    return [str(file.relative_to(rank.folder)) for file in (path, *path.rglob("*")) if file.is_file()]


def _gzip(plain: Path) -> None:
    from isal import igzip

    with (
        plain.open("rb") as source,
        open_atomic(Path(f"{plain}.gz"), DRAFT_SUFFIX) as file,
        igzip.IGzipFile("", "wb", 2, file, 0) as packed,  # no name or time, so a repeat gives the same bytes
    ):
        shutil.copyfileobj(source, packed, _BLOCK_BYTES)
