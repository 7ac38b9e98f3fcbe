"""Copies ranks' files from the spool to the run folder. It is loaded before launch, so it must not import NumPy."""

import hashlib
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from proflaunch.errors import ProflaunchError
from proflaunch.runs.ascend import CAPTURE_SUFFIX, OUTPUT_FOLDER
from proflaunch.runs.manifest import CONFIG_FILE, RANK_SUMMARY_FILE, StoredFile
from proflaunch.runs.naming import claim
from proflaunch.runs.nodes import encode, started_file, stored_folder
from proflaunch.runs.polling import PollingThread
from proflaunch.runs.record import RECORD_FILE, open_atomic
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
        if capture.path and capture.path.endswith(".json"):
            plain = rank.folder / capture.path
            with suppress(OSError):  # on a full disk the trace is stored as it is
                if plain.exists():
                    _gzip(plain)
                    plain.unlink()
            if not plain.exists():
                capture.path += ".gz"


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
    folder = None
    uploaded: dict[Path, list[str]] = {}
    while not ended.wait(_POLL_INTERVAL_S):
        try:
            rendezvous = spool.rendezvous()
            if rendezvous.nodes > 1 and rendezvous.attempt is None and not spool.ranks():
                continue
            folder = folder or begin_run(spool)
            on_look(folder)
            for rank in takewhile(lambda _: not ended.is_set(), spool.ranks()):
                finished = [capture.path for capture in rank.record.captures if capture.path]
                if finished != uploaded.get(rank.folder, []):
                    upload_finished(rank, folder / stored_folder(rank.record))
                    uploaded[rank.folder] = finished
        except Exception:  # the delivery after the job repeats all of this, and reports what still fails
            ended.wait(_PAUSE_AFTER_FAILURE_S)


def upload_finished(rank: SpooledRank, stored: Location) -> None:
    """Uploads a rank's finished traces and its record, which is enough for `collect` if this node is lost."""
    compress_traces(rank)
    for trace in (rank.folder / capture.path for capture in rank.record.captures if capture.path):
        for path in filter(Path.is_file, [trace, *trace.rglob("*")]):  # an Ascend capture is a folder
            upload(path, stored / str(path.relative_to(rank.folder)))
    (stored / RECORD_FILE).publish(encode(rank.record))


def _gzip(plain: Path) -> None:
    from isal import igzip

    with (
        plain.open("rb") as source,
        open_atomic(Path(f"{plain}.gz"), DRAFT_SUFFIX) as file,
        igzip.IGzipFile("", "wb", 2, file, 0) as packed,  # no name or time, so a repeat gives the same bytes
    ):
        shutil.copyfileobj(source, packed, _BLOCK_BYTES)
