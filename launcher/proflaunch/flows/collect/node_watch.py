"""Reads the logs of a node's ranks, for the files in `watch/`. It is loaded before launch, so NumPy comes late."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

import msgspec

from proflaunch.runs.node_status import Exit, NodeStatus
from proflaunch.runs.spool import SpooledRank
from proflaunch.runs.watch_files import DEVICE_STEPS, EVENTS_FILE, ORDINARY, SAMPLES, STEPS, STUCK_FILE, Stuck

if TYPE_CHECKING:
    from proflaunch.analysis.run.stored import NodeWatch

_RECENT_STEPS = 16


def node_status(ranks: Sequence[SpooledRank]) -> NodeStatus:
    latest = [_latest_steps(rank.folder / STEPS.file) for rank in ranks]
    status = NodeStatus(ranks[0].record.world_size, min(rows[-1][0] + 1 if rows else 0 for rows in latest))
    if recent := [ms for _, kind, _, ms, *_ in latest[0] if kind == ORDINARY]:
        status.recent_ms = median(recent)
    for rank in ranks:
        with suppress(OSError, msgspec.DecodeError):
            status.stuck.append(msgspec.json.decode((rank.folder / STUCK_FILE).read_bytes(), type=Stuck))
        if (record := rank.record).exit_status is not None:
            status.exits.append(Exit(record.rank, record.exit_status, record.exit_time_ns or 0))
    return status


def node_watch(ranks: Sequence[SpooledRank]) -> "NodeWatch | None":
    from proflaunch.analysis.run.node import reduce_node
    from proflaunch.analysis.run.rank_log import RawLogs

    # The ranks may still be writing, and each reading must see the same steps.
    sizes = [_size(rank.folder / STEPS.file) for rank in ranks]

    def read_logs() -> Iterator[RawLogs]:
        for rank, size in zip(ranks, sizes, strict=True):
            others = (_read(rank.folder / name) for name in (DEVICE_STEPS.file, SAMPLES.file, EVENTS_FILE))
            yield RawLogs(rank.record.rank, _read(rank.folder / STEPS.file, size), *others)

    return reduce_node(read_logs)


def has_logs(ranks: Sequence[SpooledRank]) -> bool:
    return any((rank.folder / name).exists() for rank in ranks for name in (EVENTS_FILE, STUCK_FILE))


def _latest_steps(path: Path) -> list[tuple[int, int, int, float]]:
    row = STEPS.row
    count = _size(path) // row.size
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, count - _RECENT_STEPS) * row.size)
        return list(row.iter_unpack(file.read(min(count, _RECENT_STEPS) * row.size)))
    return []


def _size(path: Path) -> int:
    return os.path.getsize(path) if path.exists() else 0


def _read(path: Path, size: int = -1) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(size)
    return b""
