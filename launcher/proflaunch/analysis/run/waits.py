"""Who waits for whom, from the stuck ranks' counts of collectives, sends and receives."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from proflaunch.analysis.run.wording import some_ranks
from proflaunch.ranges import parse_ranges
from proflaunch.runs.watch_files import WAITING, Call, Stuck

# Collectives in which every rank's input has the same size. In an all-to-all or a gather of lists they may differ.
_SAME_INPUTS = ("all_reduce", "broadcast", "reduce", "all_gather_base", "reduce_scatter_base")

_Group = tuple[str, str]  # its name and its ranks


class Wait(NamedTuple):
    call: str
    late: frozenset[int]  # one object for all who wait at the same point, which keeps large jobs cheap
    silent: frozenset[int] = frozenset()


class Mismatch(NamedTuple):
    ranks: list[int]
    text: str


class WaitGraph:
    def __init__(self, reports: Sequence[Stuck], world_size: int) -> None:
        self.reports = {report.rank: report for report in sorted(reports, key=lambda report: report.rank)}
        self.world_size = world_size
        self.silent = [rank for rank in range(world_size) if rank not in self.reports]
        self.waited_s = max((report.waited_s for report in reports), default=0.0)
        self._members = cache(self._members_of)
        self._behind = cache(self._ranks_behind)
        self._waits = {rank: [*self._in_groups(each), *self._in_transfers(each)] for rank, each in self.reports.items()}
        self.waiting = {rank for rank, waits in self._waits.items() if any(wait.late or wait.silent for wait in waits)}

    def waits_in(self, rank: int) -> str | None:
        waits = self._waits[rank]
        return next((wait.call for wait in waits if wait.late), waits[0].call if waits else None)

    def awaited_by(self, ranks: Iterable[int]) -> list[int]:
        return sorted(frozenset().union(*{wait.late for rank in ranks for wait in self._waits[rank]}))

    def awaited_and_not_waiting(self) -> list[int]:
        return [rank for rank in self.awaited_by(self.reports) if rank not in self.waiting]

    def awaited_and_silent(self) -> list[int]:
        """Returns the silent ranks of the groups whose other members have all arrived."""
        sets = {wait.silent for waits in self._waits.values() for wait in waits if not wait.late}
        return sorted(frozenset().union(*sets))

    def cycle(self) -> list[int]:
        """Returns the ranks that wait for one another, without those that only wait for them, or for a silent one."""
        ranks = set(self.waiting)
        while True:
            blocking = {late for late in {wait.late for rank in ranks for wait in self._waits[rank]} if late & ranks}
            awaited = frozenset().union(*blocking)
            kept = {rank for rank in ranks & awaited if any(wait.late in blocking for wait in self._waits[rank])}
            if kept == ranks:
                return sorted(ranks)
            ranks = kept

    def mismatch(self) -> Mismatch | None:
        """Finds a collective that is open somewhere, and that the group's ranks called in different ways."""
        by_call: dict[tuple[int, _Group], dict[int, Call]] = defaultdict(dict)
        for rank, report in self.reports.items():
            for call in report.calls or ():
                if call.group in report.groups:
                    by_call[call.number, (call.group, report.groups[call.group].ranks)][rank] = call
        for (_, (name, _)), calls in sorted(by_call.items()):
            ways = defaultdict(list)
            for rank, call in calls.items():
                ways[f"{call.name} of {call.inputs}" if call.name in _SAME_INPUTS else call.name].append(rank)
            if len(ways) > 1 and any(call.is_open for call in calls.values()):
                label = self.reports[next(iter(calls))].groups[name].label
                told = [f"{some_ranks(ranks)} called {way}" for way, ranks in list(ways.items())[:4]]
                text = f"The ranks disagree on a collective of {label}: {', and '.join(told)}."
                return Mismatch(self._odd_ones(list(ways.values()), calls), text)
        return None

    def _odd_ones(self, ways: list[list[int]], calls: dict[int, Call]) -> list[int]:
        """Returns those whose call is unlike their earlier ones, or else the minority, or else all."""
        for odd in (
            [rank for rank in calls if self.reports[rank].instead_of],
            [rank for rank, call in calls.items() if call.is_new],
            [rank for ranks in ways if len(ranks) < max(map(len, ways)) for rank in ranks],
        ):
            if 0 < len(odd) < len(calls):
                return sorted(odd)
        return sorted(calls)

    def _in_groups(self, report: Stuck) -> Iterable[Wait]:
        for name, state in report.groups.items():
            group = name, state.ranks
            _, silent, has_recorders = self._members(group)
            if has_recorders:
                oldest = next((call for call in report.calls or () if call.group == name and call.is_open), None)
                if oldest:
                    yield Wait(f"{oldest.name} on {state.label}", self._behind(group, oldest.number), silent)
            elif (issued := report.issued.get(name)) is not None:
                late = self._behind(group, issued)
                if late or (silent and report.place.activity in WAITING):
                    yield Wait(f"a collective on {state.label}", late, silent)

    def _in_transfers(self, report: Stuck) -> Iterable[Wait]:
        # A pipeline posts receives early, so an open one does not show that the rank is waiting.
        for peer, (sent, received) in report.transfers.items() if report.place.activity in WAITING else ():
            if peer not in self.reports:
                yield Wait(f"a send or receive with rank {peer}", frozenset(), frozenset([peer]))
                continue
            peer_sent, peer_received = self.reports[peer].transfers.get(report.rank, (0, 0))
            is_described = bool(self.reports[peer].groups)  # a rank that is still running has told no counts
            if received > peer_sent or sent > peer_received or not is_described:
                kind = "a send or receive" if not is_described else "a receive" if received > peer_sent else "a send"
                yield Wait(kind, frozenset([peer]))

    def _members_of(self, group: _Group) -> tuple[list[Stuck], frozenset[int], bool]:
        """Returns the members' reports, the members with none, and whether those that stand still have recorders."""
        ranks = [rank for part in parse_ranges(group[1]) for rank in range(part.start, min(part.stop, self.world_size))]
        reports = [self.reports[rank] for rank in ranks if rank in self.reports]
        has_recorders = all(report.calls is not None for report in reports if report.groups)
        return reports, frozenset(ranks).difference(self.reports), has_recorders

    def _ranks_behind(self, group: _Group, number: int) -> frozenset[int]:
        reports, _, has_recorders = self._members(group)

        def is_behind(report: Stuck) -> bool:
            if has_recorders:  # a rank that is still running lists no calls
                return not any(call.group == group[0] and call.number >= number for call in report.calls or ())
            issued = report.issued.get(group[0], 0)
            return issued is not None and issued < number

        return frozenset(report.rank for report in reports if is_behind(report))
