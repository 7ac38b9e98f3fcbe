"""The spool: a private local folder that ranks write to, and from which the launcher fills the run folder."""

import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from proflaunch.errors import ProflaunchError
from proflaunch.notices import Notice
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.manifest import StoredFile
from proflaunch.runs.nodes import RunInfo, decode, encode
from proflaunch.runs.processes import is_alive, is_rank_of, start_time
from proflaunch.runs.record import RECORD_FILE, Capture, RankRecord, captures_file, write_json
from proflaunch.runs.spool_files import (
    FAILURES_FILE,
    RendezvousInfo,
    done_marker,
    read_rendezvous,
    window_folder,
    window_numbers,
)

DESTINATION_FILE = "destination.json"
_END_FILE = "end.json"
_WARNINGS_FILE = "warnings.json"
_MOVED_FILE = f"{RECORD_FILE}.moved"
_LOCK_FILE = "lock"
_PREFIX = "proflaunch-"


@dataclass
class SpooledRank:
    folder: Path
    record: RankRecord
    moved: dict[str, dict[str, StoredFile]] = field(default_factory=dict)  # see `note_moved`

    def earlier_captures(self, first_file: int = 0) -> list[Capture]:
        """Returns the captures that the rank has set aside, which come before those in its record."""
        files = (captures_file(self.folder, number) for number in range(first_file, self.record.capture_files))
        return [capture for file in files for capture in decode(file.read_bytes(), list[Capture], file)]

    def whole(self) -> "SpooledRank":
        """Returns the rank with all its captures, and with the traces that have left the spool."""
        record = replace(self.record, captures=self.earlier_captures() + self.record.captures, capture_files=0)
        moved: dict[str, dict[str, StoredFile]] = {}
        with suppress(FileNotFoundError):
            for line in (self.folder / _MOVED_FILE).read_bytes().splitlines():
                with suppress(ValueError):  # a full disk cut the line short, and so its trace was not removed
                    moved |= msgspec.json.decode(line, type=dict[str, dict[str, StoredFile]])
        return SpooledRank(self.folder, record, moved)

    def note_moved(self, trace: str, files: dict[str, StoredFile]) -> None:
        """Notes that a trace is now in the run folder alone. It and its files are named within the rank's folder."""
        with (self.folder / _MOVED_FILE).open("ab") as file:
            file.write(b"\n" + encode({trace: files}))
        self.moved[trace] = files


@dataclass
class Destination:
    """Where to store a spool. It is saved in the spool, so that `collect` can deliver it if the launcher dies."""

    output_dir: str
    timeout_s: float
    info: RunInfo
    merge_wait_s: float = 0.0


def spool_parent(configured: str | None) -> Path:
    return Path(configured or tempfile.gettempdir()).expanduser().resolve()


@dataclass
class Spool:
    path: Path

    @classmethod
    def create(cls, parent: str | None) -> "Spool":
        spool_parent(parent).mkdir(parents=True, exist_ok=True)
        return cls(Path(tempfile.mkdtemp(prefix=_PREFIX, dir=spool_parent(parent))))  # with mode 0700

    @classmethod
    def left_in(cls, parent: Path, token: str) -> Iterator["Spool"]:
        """Yields the spools that this user's job with `token` has left in `parent`, its windows' included."""
        for path in sorted([*parent.glob(f"{_PREFIX}*"), *parent.glob(f"{_PREFIX}*/window_*")]):
            with suppress(OSError, ValueError, TypeError):
                is_ours = path.stat().st_uid == os.getuid() and (path / DESTINATION_FILE).exists()
                if is_ours and read_rendezvous(path).token == token:
                    yield cls(path)

    def ranks(self) -> list[SpooledRank]:
        """Returns every rank of every attempt, sorted by attempt and then rank, with its latest captures only."""
        found = [
            SpooledRank(path.parent, msgspec.json.decode(path.read_bytes(), type=RankRecord))
            for path in self.path.glob(f"attempt_*/rank_*/{RECORD_FILE}")
        ]
        return sorted(found, key=lambda rank: (rank.record.attempt, rank.record.rank))

    def current_ranks(self) -> list[SpooledRank]:
        ranks = self.ranks()
        return [rank for rank in ranks if rank.record.attempt == ranks[-1].record.attempt]

    def runs(self, record: RankRecord) -> bool:
        """Tells whether the process that wrote the record is still running."""
        if record.process_start is None:  # the record is from an earlier release
            return is_rank_of(record.pid, self.path)
        return start_time(record.pid) == record.process_start

    def is_being_recorded(self) -> bool:
        """Tells whether a rank may still write here. The lock cannot: a window has none, and ranks may outlive it."""
        if not window_numbers([self.path.name]):
            return any(self.runs(each.record) for each in self.ranks())
        return any(not done_marker(each.folder).exists() and is_alive(each.record.pid) for each in self.ranks())

    def keep_fresh(self) -> None:
        """Touches every file, since cleaners of the temporary folder remove old files and a job may run for days."""
        for path in (self.path, *self.path.rglob("*")):
            with suppress(OSError):
                os.utime(path)

    def windows(self) -> dict[int, "Spool"]:
        """Returns the spools of triggered windows that are not yet stored, by number."""
        return {number: Spool(self.path / window_folder(number)) for number in window_numbers(os.listdir(self.path))}

    def failures(self) -> list[tuple[int, int]]:
        """Returns each failed rank and its return code, in the order that torchrun noticed them."""
        path = self.path / FAILURES_FILE
        return [(rank, code) for rank, code in json.loads(path.read_bytes())] if path.exists() else []

    def rendezvous(self) -> RendezvousInfo:
        return read_rendezvous(self.path)

    def destination(self) -> Destination:
        path = self.path / DESTINATION_FILE
        return decode(path.read_bytes(), Destination, path)

    def end(self) -> JobEnd | None:
        """Returns how the job ended, or None if the launcher has not recorded that, as when it was killed."""
        path = self.path / _END_FILE
        return decode(path.read_bytes(), JobEnd, path) if path.exists() else None

    def note_end(self, end: JobEnd) -> None:
        with suppress(OSError):  # a full disk must not stop the upload
            write_json(self.path / _END_FILE, end)

    def warnings(self) -> list[Notice]:
        """Returns the launcher's saved warnings. A missing or damaged file gives none, so that the upload goes on."""
        with suppress(OSError, ProflaunchError):
            return decode((self.path / _WARNINGS_FILE).read_bytes(), list[Notice], _WARNINGS_FILE)
        return []

    def note_warnings(self, notices: Iterable[Notice]) -> None:
        """Saves the launcher's own warnings for the run's results, replacing those saved before."""
        with suppress(OSError):
            write_json(self.path / _WARNINGS_FILE, list(notices))

    @contextmanager
    def held(self, wait: bool = False) -> Iterator[None]:
        """Locks the spool against `collect` while the job runs. The lock is not inherited, and ends at exit."""
        with (self.path / _LOCK_FILE).open("a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except (BlockingIOError, PermissionError) as error:
                raise ProflaunchError(f"{self.path} is in use by a running proflaunch. Wait for it to end.") from error
            except OSError:
                pass  # a file system without locks
            yield

    def wait_while_stored(self, timeout_s: float) -> None:
        """Waits while another proflaunch stores this spool's finished job. That process then removes the spool."""
        deadline = time.monotonic() + timeout_s
        with suppress(FileNotFoundError):
            while time.monotonic() < deadline and self.end() and not self.is_being_recorded():
                with suppress(ProflaunchError), self.held():
                    return
                time.sleep(0.1)

    def remove(self) -> None:
        if self.windows():
            return  # the windows' traces have not been stored yet
        # Rename it and remove the destination first, so that a half-removed spool is never delivered without traces.
        removed = self.path.rename(self.path.with_suffix(".stored"))
        (removed / DESTINATION_FILE).unlink(missing_ok=True)
        shutil.rmtree(removed, ignore_errors=True)
