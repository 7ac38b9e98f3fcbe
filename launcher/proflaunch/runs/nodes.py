"""`run.json` and the nodes' receipts, through which nodes with no shared disk fill one run folder."""

import hashlib
import re
import shlex
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from proflaunch.errors import DamagedError
from proflaunch.notices import Notice
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.manifest import FORMAT, StoredFile
from proflaunch.runs.record import RankRecord, rank_folder
from proflaunch.storage.location import Location

T = TypeVar("T")

RUN_FILE = "run.json"
NODES_FOLDER = "nodes"
_NODE_FILE = re.compile(r"node_(\d+)(?:\.attempt_\d+)?\.(json|started)")
_READS_AT_ONCE = 16

encode = msgspec.json.encode


@dataclass
class RunInfo:
    """`run.json`, the folder's first file. It identifies the job that owns the folder, and holds what a merge needs."""

    token: str
    command: list[str]
    config_yaml: str
    profile: dict[str, Any]
    analysis: dict[str, Any]
    spool_dir: str
    format: int = FORMAT  # also here, so that an older release refuses a run that has no manifest yet
    window: int | None = None  # the window's number, if this is a window of an on-demand run
    wrap_command: str | None = None  # under `run`: the `wrap` command to advise if the script starts its own ranks
    scheduler_job: str | None = None  # the same each time that the scheduler starts this job
    is_watched: bool = False
    auto_capture: bool = False
    sweep_arguments: list[str] | None = None  # in a sweep: this run's overrides, script and arguments, filled in

    @property
    def has_windows(self) -> bool:
        """Tells whether windows may be opened while the job runs, each with a folder of its own."""
        return bool(self.profile.get("on_demand") or self.auto_capture) and not self.window

    @property
    def has_schedule(self) -> bool:
        """Tells whether the ranks' own folders get traces."""
        return bool(self.profile.get("window", True)) and not self.profile.get("on_demand")

    @property
    def wants_traces(self) -> bool:
        return self.has_schedule or bool(self.profile.get("on_demand"))


@dataclass
class Receipt:
    """`nodes/node_N.json`, which lists what one node has stored. It is written after all of those files."""

    token: str
    node_rank: int
    attempt: int  # the last attempt that the node took part in
    end: JobEnd | None  # None if `collect` wrote this receipt, for ranks whose node left none
    versions: dict[str, str]
    records: list[RankRecord] = field(default_factory=list)  # without their groups, which grow with the job
    files: dict[str, StoredFile] = field(default_factory=dict)
    warnings: dict[int, list[Notice]] = field(default_factory=dict)  # by attempt
    launcher_warnings: list[Notice] = field(default_factory=list)  # these apply to every attempt

    @property
    def name(self) -> str:
        return f"{NODES_FOLDER}/node_{self.node_rank}{f'.attempt_{self.attempt}' if self.attempt else ''}.json"


def stored_folder(record: RankRecord) -> str:
    """Returns `rank_N`, or `rank_N/attempt_K` after a restart. Attempt 0 is stored before any restart is known."""
    return rank_folder(record.rank) + (f"/attempt_{record.attempt}" if record.attempt else "")


def collect_command(run_or_spool: Location | Path) -> str:
    return shlex.join(["proflaunch", "collect", str(run_or_spool)])


def receipt_sizes(run: Location) -> dict[str, int]:
    files = (run / NODES_FOLDER).files()
    return {f"{NODES_FOLDER}/{name}": size for name, size in files.items() if name.endswith(".json")}


def node_states(run: Location) -> tuple[set[int], set[int]]:
    """Returns the nodes that have started, and those of them that have finished."""
    found = list(filter(None, map(_NODE_FILE.fullmatch, (run / NODES_FOLDER).files())))
    return {int(each[1]) for each in found}, {int(each[1]) for each in found if each[2] == "json"}


def read_many(run: Location, names: Sequence[str]) -> Iterator[tuple[str, bytes | None]]:
    """Yields each file's name and content, or None for a missing file. Remote files are read in parallel."""

    def read(name: str) -> tuple[str, bytes | None]:
        try:
            return name, (run / name).read()
        except FileNotFoundError:
            return name, None

    if run.is_local:
        yield from map(read, names)
        return
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        reads: deque[Future[tuple[str, bytes | None]]] = deque()
        for name in names:
            reads.append(pool.submit(read, name))
            if len(reads) > _READS_AT_ONCE:  # or the contents would pile up in memory
                yield reads.popleft().result()
        while reads:
            yield reads.popleft().result()


def publish(run: Location, name: str, content: bytes, files: dict[str, StoredFile]) -> None:
    """Writes a file to the run folder, and adds its checksum to `files`."""
    (run / name).publish(content)
    files[name] = checksum(content)


def checksum(content: bytes) -> StoredFile:
    return StoredFile(len(content), hashlib.sha256(content).hexdigest())


def publish_pieces(run: Location, name: str, pieces: Iterable[bytes], files: dict[str, StoredFile]) -> None:
    """Like `publish`, for content that may be too large to hold."""
    digest, size = hashlib.sha256(), 0

    def counted() -> Iterator[bytes]:
        nonlocal size
        for piece in pieces:
            digest.update(piece)
            size += len(piece)
            yield piece

    (run / name).publish_pieces(counted())
    files[name] = StoredFile(size, digest.hexdigest())


def node_summary_file(node_rank: int, attempt: int) -> str:
    return f"{NODES_FOLDER}/node_{node_rank}.attempt_{attempt}.msgpack"


def is_node_summary(name: str) -> bool:
    return name.endswith(".msgpack") and name.startswith(f"{NODES_FOLDER}/")


def started_file(run: Location, node_rank: int) -> Location:
    return run / NODES_FOLDER / f"node_{node_rank}.started"


def decode(content: bytes, kind: type[T], file: object) -> T:
    try:
        return msgspec.json.decode(content.removeprefix(BOM_UTF8), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedError(file, str(error)) from error


def load(file: Location, kind: type[T]) -> T:
    return decode(file.read(), kind, file)
