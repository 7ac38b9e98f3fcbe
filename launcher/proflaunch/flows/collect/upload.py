"""Moves a rank's files from the spool to the run folder. Light to import, as it runs beside the job."""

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
from proflaunch.runs.record import RECORD_FILE, open_atomic
from proflaunch.runs.spool import Spool, SpooledRank
from proflaunch.storage.drafts import DRAFT_SUFFIX
from proflaunch.storage.location import Location

_BLOCK_BYTES = 4 << 20
_LOOK_INTERVAL_S = 1.0
_PAUSE_AFTER_FAILURE_S = 30.0


def claim_run_folder(spool: Spool) -> Location:
    """If another job took the name after we had checked it, all of our nodes step aside to the same new one."""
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


class Uploader:
    """Uploads each trace once it is finished, so that a node that vanishes later has not taken it along."""

    def __init__(self, spool: Spool, on_look: Callable[[Location], None]) -> None:
        """`on_look` gets the run folder about once a second, from when the nodes have agreed on it."""
        self._ended = threading.Event()
        self._thread = threading.Thread(target=_upload_until, args=(self._ended, spool, on_look), daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._ended.set()

    def finish(self) -> None:
        """Stops it, and waits for the upload that is under way."""
        self.stop()
        if self._thread.is_alive():
            self._thread.join()


def compress_traces(rank: SpooledRank) -> None:
    """Changes the record only in memory: on disk it may still be the rank's."""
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
    """All but the record and the summary, which are written from memory."""

    def is_wanted(path: Path) -> bool:
        top = path.relative_to(rank.folder).parts[0]
        is_ours = top.startswith((RECORD_FILE, "attempt_")) or top == RANK_SUMMARY_FILE or top.endswith(DRAFT_SUFFIX)
        return path.is_file() and not is_ours

    return sorted(filter(is_wanted, rank.folder.rglob("*")))


def upload(path: Path, file: Location, on_progress: Callable[[int], None] = lambda _bytes: None) -> None:
    is_in_place = file.is_local and Path(file.path) == path
    # A compressed trace and Ascend's raw data never change, and an upload appears only when whole.
    is_final = path.name.endswith(".json.gz") or (f"{CAPTURE_SUFFIX}/" in str(path) and OUTPUT_FOLDER not in str(path))
    if not is_in_place and not (is_final and _size(file) == path.stat().st_size):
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
    while not ended.wait(_LOOK_INTERVAL_S):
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
        except Exception:  # collection does all of this again, and reports what still fails
            ended.wait(_PAUSE_AFTER_FAILURE_S)


def upload_finished(rank: SpooledRank, stored: Location) -> None:
    """Enough for `collect` to work from, should this node be lost."""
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


def _size(file: Location) -> int | None:
    try:
        return file.size()
    except FileNotFoundError:
        return None
