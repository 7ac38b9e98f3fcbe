"""Reads a trace source into a Timeline: picks the reader, reports progress and checks the limits on inputs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from io import BufferedReader, RawIOBase
from typing import IO, Any, cast

import numpy as np

from proflaunch.errors import TraceError
from proflaunch.limits import SPAN_DEPTH, TOO_DEEP, check_ranks, check_trace_size
from proflaunch.notices import Notice
from proflaunch.runs import marks
from proflaunch.runs.record import Capture, RankRecord
from proflaunch.storage.archives import packed_size
from proflaunch.storage.compression import Decompressed, compression_of
from proflaunch.storage.location import Location
from proflaunch.traces.ascend.folders import bytes_to_read
from proflaunch.traces.file_kinds import HEAD_BYTES, begins_as_trace, check_head
from proflaunch.traces.kineto.reader import read_kineto
from proflaunch.traces.timeline import HostSpans, Timeline
from proflaunch.traces.workers import ONE_CORE, Cores

OnProgress = Callable[[int], None]

# LLaMA-Factory's rank_3/, Megatron's rank-3, torchtitan's rank3_, Accelerate's profile_3, TensorBoard's worker3.
_RANK_IN_NAME = re.compile(r"(?i)(?:(?<![a-z])(?<!lora[_-])(?:rank[_-]?|worker)|^profile_)(\d{1,6})(?!\d)")
_NAMING_LEVELS = 3  # how many trailing parts of a path are searched for the rank
_BUFFER_BYTES = 1 << 20
_USUAL_EXPANSION = 12  # of a compressed trace
_INVALID_MARK_NUMBER = re.compile(rf"^{re.escape(marks.LAYER)}(?![0-9]{{1,9}}\Z)|(seq|bytes|site|peer)=-?\d{{16}}")


@dataclass
class TraceSource:
    """One profiling cycle of one rank: a trace file, an Ascend capture or one rank of a cluster table."""

    location: Location
    size: int
    named: bool = True  # by the user or a run's record, rather than found in a folder
    record: RankRecord | None = None
    capture: Capture | None = None
    rank: int | None = None  # the one to read from a table of many ranks


def trace_size(location: Location) -> int:
    """Returns how many bytes will be read from a trace file or an Ascend capture's folder."""
    return bytes_to_read(location.files()) if location.is_folder() else location.size()


def read_timeline(
    source: TraceSource, on_progress: OnProgress = lambda _bytes: None, cores: Cores = ONE_CORE
) -> Timeline:
    _keep_freed_memory()
    try:
        timeline = _read(source, on_progress, cores)
    except RecursionError as error:
        raise TraceError(TOO_DEEP) from error
    except OSError as error:
        raise TraceError(f"it cannot be read ({error.strerror or error})") from error
    if source.record and source.capture:
        first = source.capture.first_step
        timeline.attach(source.record, range(first, first + source.capture.whole_steps))
    if timeline.rank is None:
        timeline.rank = rank_in_path(source.location.path)
    check_bounds(timeline)
    return timeline


def is_trace(source: TraceSource) -> bool:
    """Tells from its first bytes whether a file that was found in a folder is a trace."""
    try:
        with source.location.open() as file:
            return begins_as_trace(_plain_bytes(file, lambda _bytes: None).peek(HEAD_BYTES))
    except (TraceError, OSError):
        return False


def rank_in_path(path: str) -> int | None:
    for name in path.split("/")[: -_NAMING_LEVELS - 1 : -1]:
        if match := _RANK_IN_NAME.search(name):
            return int(match[1])
    return None


def check_bounds(timeline: Timeline) -> None:
    """Raises TraceError if a rank, a degree, the nesting depth or a number in one of our ranges is out of bounds."""
    members = (max(group.ranks, default=0) for group in timeline.groups.values())
    check_ranks(max(timeline.rank or 0, timeline.world_size or 0, *timeline.stated_dims.values(), *members))
    _check_depth(timeline.host)
    for name in timeline.names:
        if name.startswith(marks.PREFIX) and _INVALID_MARK_NUMBER.search(name):
            raise TraceError(f"its range {name[:60]!r} has a number that proflaunch never writes")


def _check_depth(host: HostSpans) -> None:
    for thread in np.flatnonzero(np.bincount(host.thread) > SPAN_DEPTH):
        rows = host.thread == thread
        start, end = host.start[rows], host.end[rows]
        start.sort()
        end.sort()
        if (start[SPAN_DEPTH:] < end[:-SPAN_DEPTH]).any():
            raise TraceError(f"its operators and frames are nested over the limit of {SPAN_DEPTH:,} deep")


@cache
def _keep_freed_memory() -> None:
    """Frees one large block, after which glibc keeps freed memory for the next piece of a file.

    Otherwise it returns that to the system each time, and page faults take up to a third of the reading.
    """
    bytes(8 << 20)


def _read(source: TraceSource, on_progress: OnProgress, cores: Cores) -> Timeline:
    if source.rank is None and not source.location.is_folder():
        check_trace_size(source.size, source.size)
        timeline = _read_file(source, on_progress, cores, detailed=bool(source.record and source.record.marks_layers))
        if not source.record:
            _warn_if_ascend_trace(timeline)
        return timeline
    # Imported here, so that other traces do not wait for SQLite.
    from proflaunch.traces.ascend.reader import read_ascend, read_totals_alone
    from proflaunch.traces.ascend.step_totals import read_cluster_totals

    def open_counted(file: Location) -> IO[bytes]:
        return BufferedReader(_CountingReader(file.open(), on_progress), _BUFFER_BYTES)

    if source.rank is None:
        return read_ascend(source.location, open_counted, source.capture.whole_steps if source.capture else None, cores)
    with source.location.open() as file:
        return read_totals_alone(source.rank, read_cluster_totals(file)[source.rank])


def _warn_if_ascend_trace(timeline: Timeline) -> None:
    """Warns about torch_npu's Chrome trace given on its own, which would otherwise look like a CPU job."""
    if not len(timeline.device) and any(name.startswith(("aclnn", "Hccl")) for name in timeline.names):
        timeline.backend = timeline.backend or "hccl"
        message = "this is an Ascend trace, so only host events are read. Give the folder that has kernel_details.csv."
        timeline.warnings.append(Notice.of("ascend_trace_alone", message))


def _read_file(source: TraceSource, on_progress: OnProgress, cores: Cores, detailed: bool) -> Timeline:
    with source.location.open() as file:
        plain = _plain_bytes(file, on_progress, packed_size(source.location, source.size) / max(source.size, 1))
        check_head(plain.peek(HEAD_BYTES))
        plain_size = source.size * (_USUAL_EXPANSION if isinstance(plain.file, Decompressed) else 1)
        return read_kineto(cast(IO[bytes], plain), detailed=detailed, cores=cores.worth_using(plain_size))


def _plain_bytes(file: IO[bytes], on_progress: OnProgress, packed_share: float = 1.0) -> "_CountingReader":
    """Decompresses the file if need be. `packed_share` is what an archive around it has reduced it to."""
    stored = _CountingReader(file, on_progress)
    if not (compression := compression_of(stored.peek(HEAD_BYTES))):
        return stored
    unpacked = cast(IO[bytes], Decompressed(cast(IO[bytes], stored), compression))
    plain = _CountingReader(unpacked, lambda _bytes: check_trace_size(plain.total, int(stored.total * packed_share)))
    return plain


class _CountingReader(RawIOBase):
    def __init__(self, file: IO[bytes], on_progress: OnProgress) -> None:
        self.file = file
        self._on_progress = on_progress
        self._peeked = b""
        self.total = 0

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self.file.close()
        super().close()

    def peek(self, size: int) -> bytes:
        """Returns the file's first bytes, which `read` then returns again."""
        self._peeked = self._peeked or self.file.read(size)
        return self._peeked

    def read(self, size: int = -1) -> bytes:
        block = self._peeked if size < 0 else self._peeked[:size]
        self._peeked = self._peeked[len(block) :]
        if size != len(block):
            block += self.file.read(max(size - len(block), -1))
        self.total += len(block)
        self._on_progress(len(block))
        return block

    def readinto(self, buffer: Any) -> int:
        block = self.read(len(buffer))
        buffer[: len(block)] = block
        return len(block)
