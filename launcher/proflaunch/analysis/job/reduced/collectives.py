"""Compares each collective across its group's ranks as they are added, so that only one rank's calls are held.

Once a group has all its ranks it is closed, and only its sums remain.
"""

import struct
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.job.reduced.figures import LARGEST_SUM, Count, Rank, Ranks, Sum
from proflaunch.analysis.parts import UNCLASSIFIED, WAITS
from proflaunch.analysis.rules import POINT_TO_POINT
from proflaunch.analysis.summaries import Exchanges, Step

Floats = NDArray[np.float64]
COLUMNS = (*WAITS, UNCLASSIFIED)  # stored by index, so the order must not change
_BARRIER = "barrier"
_REMEMBERED_LISTS = 64  # ranks and steps mostly repeat each other's kinds and sizes


class ColumnSums(msgspec.Struct, array_like=True):
    """One column's collectives on one group in one step."""

    column: str
    waiting_ms: Sum  # summed over the ranks, as is the next
    transfer_ms: Sum
    nbytes: Sum
    in_flight_ms: Sum  # of the calls with a size
    unsized_ms: Sum
    late_rank: Rank  # the one that the others waited for most
    delay_ms: Sum  # how long each of them waited for it


class GroupStep(msgspec.Struct):
    """One group's synchronizing collectives in one step. The shortest time of each is its transfer."""

    group: str
    step: Count
    size: Count | None
    ranks: Ranks
    # While it is open, float64 rows with a figure for each call.
    times: bytes  # the shortest time, the rank that had it, the sum of the times, and the shortest time in flight
    calls: bytes  # on the lowest rank: the bytes, the column, and whether it moves data
    sums: list[ColumnSums] = []  # once it is closed; none if the ranks' counts of calls differ

    @property
    def key(self) -> object:
        return self.group, self.step

    def add(self, later: "GroupStep") -> None:
        """Adds ranks whose lowest is above this one's."""
        self.ranks += later.ranks
        # If the counts differ, a collective crossed a step boundary on some ranks, so order cannot match them.
        if not self.times or len(self.times) != len(later.times):
            self.times = self.calls = b""
            return
        ours, theirs = _rows(self.times, 4).copy(), _rows(later.times, 4)
        is_theirs = (theirs[0] < ours[0]) | ((theirs[0] == ours[0]) & (theirs[1] < ours[1]))
        np.putmask(ours[1], is_theirs, theirs[1])
        np.minimum(ours[0], theirs[0], out=ours[0])
        ours[2] += theirs[2]
        np.minimum(ours[3], theirs[3], out=ours[3])
        self.times = ours.tobytes()

    def close(self) -> None:
        (shortest, last, total, in_flight), (nbytes, columns, has_data) = _rows(self.times, 4), _rows(self.calls, 3)
        self.times = self.calls = b""
        if (count := len(self.ranks)) == 1:
            return
        waiting = (total - count * shortest).clip(min=0)
        lowest = min(self.ranks)
        for number in np.flatnonzero(np.bincount(columns.astype(np.intp))):
            chosen = columns == number
            caused = np.bincount(last[chosen].astype(np.intp) - lowest, waiting[chosen]) / (count - 1)
            sums = (
                waiting[chosen].sum(),
                shortest[chosen].sum() * count,
                nbytes[chosen].sum(),
                # On the host's clock data may move while the rank computes, so a rate uses the whole time in flight.
                in_flight[chosen & (nbytes > 0)].sum(),
                in_flight[chosen & (nbytes == 0) & (has_data > 0)].sum(),
            )
            waiting_ms, transfer_ms, total_bytes, in_flight_ms, unsized_ms = map(float, sums)
            late = lowest + int(caused.argmax()), float(caused.max())
            self.sums.append(
                ColumnSums(COLUMNS[number], waiting_ms, transfer_ms, total_bytes, in_flight_ms, unsized_ms, *late)
            )

    def is_valid(self) -> bool:
        times, calls = _rows(self.times, 4), _rows(self.calls, 3)
        return all(each.column in COLUMNS for each in self.sums) and (
            not (self.times or self.calls)
            or (
                times.shape[1] == calls.shape[1]
                and _are_finite(times)
                and _are_finite(calls)
                and min(self.ranks) <= times[1].min() <= times[1].max() <= max(self.ranks)
                and 0 <= calls[1].min() <= calls[1].max() < len(COLUMNS)
            )
        )


class KindSums(msgspec.Struct, array_like=True):
    calls: Sum
    ms: Sum
    sized_calls: Sum
    sized_ms: Sum
    nbytes: Sum

    @classmethod
    def of(cls, nbytes: Floats, ms: Floats) -> "KindSums":
        is_sized = nbytes > 0
        return cls(len(ms), float(ms.sum()), int(np.count_nonzero(is_sized)), float(ms @ is_sized), float(nbytes.sum()))


class KindStep(msgspec.Struct):
    """One kind of collective on one group in one step. The last rank to arrive does not wait, so its time counts."""

    group: str
    step: Count
    size: Count | None
    ranks: Ranks
    kind: str
    column: str
    is_what_was_sent: bool  # the sizes are not those of the buffers
    is_compared: bool  # otherwise the sums are the lowest rank's, as for sends, or if the counts of calls differ
    sums: KindSums  # the lowest rank's, until it is closed
    calls: bytes  # while it is open, float64 rows with each call's largest size and shortest time

    @classmethod
    def each_of(cls, each: Exchanges, step: int, rank: int, elapsed_ms: bytes) -> Iterator["KindStep"]:
        for kind, chosen in _by_kind(tuple(each.kinds)).items():
            if kind != _BARRIER:
                nbytes, ms = _sizes(tuple(each.sent_bytes or each.nbytes))[chosen], np.frombuffer(elapsed_ms)[chosen]
                place, is_compared = (each.group, step, each.size, [rank], kind), kind not in POINT_TO_POINT
                column, calls = each.columns[chosen.argmax()], nbytes.tobytes() + ms.tobytes() if is_compared else b""
                yield cls(*place, column, bool(each.sent_bytes), is_compared, KindSums.of(nbytes, ms), calls)

    @property
    def key(self) -> object:
        return self.group, self.step, self.kind

    def add(self, later: "KindStep") -> None:
        """Adds ranks whose lowest is above this one's."""
        self.ranks += later.ranks
        if not self.is_compared or len(self.calls) != len(later.calls):
            self.is_compared, self.calls = False, b""
            return
        ours, theirs = _rows(self.calls, 2), _rows(later.calls, 2)
        self.calls = np.maximum(ours[0], theirs[0]).tobytes() + np.minimum(ours[1], theirs[1]).tobytes()

    def close(self) -> None:
        if self.calls:
            self.sums, self.calls = KindSums.of(*_rows(self.calls, 2)), b""

    def is_valid(self) -> bool:
        sums = self.sums
        has_calls = sums.calls >= 1 and sums.nbytes >= 0 and (sums.sized_calls >= 1 or not sums.nbytes)
        return has_calls and self.column in COLUMNS and _are_finite(_rows(self.calls, 2))


class StoredCollectives(msgspec.Struct):
    groups: list[GroupStep]
    kinds: list[KindStep]


class Collectives:
    def __init__(self) -> None:
        self.closed = StoredCollectives([], [])
        self._open_groups: dict[object, GroupStep] = {}
        self._open_kinds: dict[object, KindStep] = {}

    def add_step(self, rank: int, step: Step) -> None:
        for each in step.exchanges:
            ms, elapsed_ms = _packed(each.ms), _packed(each.elapsed_ms)
            known = self._open_groups.get((each.group, step.number))
            calls = b"" if known and known.ranks[0] < rank else _described(each)
            times = b"".join((ms, _packed([rank]) * len(each.ms), ms, elapsed_ms))
            matched = GroupStep(each.group, step.number, each.size, [rank], times, calls)
            self.add(StoredCollectives([matched], list(KindStep.each_of(each, step.number, rank, elapsed_ms))))
        for each in step.other_exchanges:
            self.add(StoredCollectives([], list(KindStep.each_of(each, step.number, rank, _packed(each.elapsed_ms)))))

    def add(self, more: StoredCollectives) -> None:
        """Adds groups that are open."""
        _join(self._open_groups, more.groups)
        _join(self._open_kinds, more.kinds)

    def close_whole(self, also: Container[str] = ()) -> None:
        """Closes the groups that have all their ranks, and those in `also`."""
        self._close(also)

    def close_all(self) -> None:
        self._close(None)

    def _close(self, groups: Container[str] | None) -> None:
        self.closed.groups += _take_closed(self._open_groups, groups)
        self.closed.kinds += _take_closed(self._open_kinds, groups)

    def still_open(self) -> StoredCollectives:
        return StoredCollectives(list(self._open_groups.values()), list(self._open_kinds.values()))


_Entry = TypeVar("_Entry", GroupStep, KindStep)


def _join(entries: dict[object, _Entry], more: list[_Entry]) -> None:
    for entry in more:
        known = entries.setdefault(entry.key, entry)
        if known is not entry:
            first, later = (known, entry) if known.ranks[0] <= entry.ranks[0] else (entry, known)
            first.add(later)
            entries[entry.key] = first


def _take_closed(entries: dict[object, _Entry], groups: Container[str] | None) -> list[_Entry]:
    done = [
        each
        for each in entries.values()
        # Only a name with its first rank, after the @, is sure to be one group's alone.
        if groups is None or each.group in groups or ("@" in each.group and len(each.ranks) >= (each.size or np.inf))
    ]
    for each in done:
        del entries[each.key]
        each.close()
    return done


def _rows(packed: bytes, count: int) -> Floats:
    return np.frombuffer(packed).reshape(count, -1)


def _are_finite(values: Floats) -> bool:
    return bool((np.abs(values) <= LARGEST_SUM).all())


def _packed(values: Sequence[float]) -> bytes:
    return struct.Struct(f"{len(values)}d").pack(*values)  # over twice as fast as np.array


def _described(each: Exchanges) -> bytes:
    barriers = _by_kind(tuple(each.kinds)).get(_BARRIER, np.zeros(len(each.ms), np.bool_))
    rows = _sizes(tuple(each.nbytes)), _column_numbers(tuple(each.columns)), (~barriers).astype(np.float64)
    return b"".join(row.tobytes() for row in rows)


@lru_cache(_REMEMBERED_LISTS)
def _sizes(nbytes: tuple[int, ...]) -> Floats:
    return np.array(nbytes, np.float64)


@lru_cache(_REMEMBERED_LISTS)
def _column_numbers(columns: tuple[str, ...]) -> Floats:
    return np.array(list(map(COLUMNS.index, columns)), np.float64)


@lru_cache(_REMEMBERED_LISTS)
def _by_kind(kinds: tuple[str, ...]) -> dict[str, NDArray[np.bool_]]:
    names = np.array(kinds, object)
    return {kind: names == kind for kind in dict.fromkeys(kinds)}
