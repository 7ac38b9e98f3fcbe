"""A job's or a node's ranks, with their detail added up."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import add
from sys import intern

import msgspec
from msgspec.structs import replace

from proflaunch.analysis import causes
from proflaunch.analysis.causes import Total
from proflaunch.analysis.job.reduced.collectives import Collectives, StoredCollectives
from proflaunch.analysis.job.reduced.kernels import KernelSpread, spreads_of
from proflaunch.analysis.summaries import RankSummary

MEAN_TABLES = (causes.OWNER, causes.LINE, causes.SYNC, causes.PHASE, causes.CALLER)  # shown as means over all ranks


class StoredRanks(msgspec.Struct):
    """`ReducedRanks` as a node stores it."""

    ranks: list[RankSummary]
    with_work: list[int]
    with_structure: list[int]
    totals: list[Total]
    kernels: list[KernelSpread]
    closed: StoredCollectives
    still_open: StoredCollectives


class SummedRows:
    def __init__(self) -> None:
        self._rows: dict[object, Total] = {}

    def add(self, rows: Iterable[Total]) -> None:
        for row in rows:
            key = row.table, row.key, len(row.amount), len(row.part_ms), *row.steps
            if (total := self._rows.get(key)) is None:
                self._rows[key] = replace(row)
                continue
            total.calls, total.ms = list(map(add, total.calls, row.calls)), list(map(add, total.ms, row.ms))
            total.amount = list(map(add, total.amount, row.amount))
            total.part_ms = list(map(add, total.part_ms, row.part_ms))

    @property
    def rows(self) -> list[Total]:
        return list(self._rows.values())


class ReducedRanks:
    """Holds a few kB for each rank and step, however many layers and collectives it has.

    `whole` returns a rank's whole summary. It is called only for each stage's first rank, a typical and a slow one.
    """

    def __init__(self, whole: Callable[[int], RankSummary]) -> None:
        self.whole = whole
        self.ranks: list[RankSummary] = []
        self.with_work: set[int] = set()  # the ranks that list their kernels or operators
        self.with_structure: set[int] = set()
        self.totals = SummedRows()
        self.kernels: dict[tuple[str, int], KernelSpread] = {}
        self.collectives = Collectives()
        self.structure_lines: Mapping[int, bytes] = {}  # see JobSummary

    @classmethod
    def of(cls, summaries: Sequence[RankSummary]) -> "ReducedRanks":
        """Reduces summaries that are in memory anyway, and keeps them whole."""
        reduced = cls({summary.rank: summary for summary in summaries}.__getitem__)
        for summary in summaries:
            reduced._add_detail(summary)
        reduced.ranks = list(summaries)
        return reduced

    def add_rank(self, summary: RankSummary) -> None:
        self._add_detail(summary)
        self.ranks.append(_with_shared_names(_without_detail(summary)))

    def add_node(self, node: StoredRanks) -> None:
        self.ranks += map(_with_shared_names, node.ranks)
        self.with_work.update(node.with_work)
        self.with_structure.update(node.with_structure)
        self.totals.add(node.totals)
        self._add_kernels(node.kernels)
        self.collectives.closed.groups += node.closed.groups
        self.collectives.closed.kinds += node.closed.kinds
        self.collectives.add(node.still_open)

    def stored(self, local_groups: Container[str]) -> StoredRanks:
        """`local_groups` have no rank on another node, so they can be closed even if not all were profiled."""
        self.collectives.close_whole(local_groups)
        return StoredRanks(
            self.ranks,
            sorted(self.with_work),
            sorted(self.with_structure),
            self.totals.rows,
            list(self.kernels.values()),
            self.collectives.closed,
            self.collectives.still_open(),
        )

    def _add_detail(self, summary: RankSummary) -> None:
        for step in summary.steps:
            self.collectives.add_step(summary.rank, step)
            self._add_kernels(spreads_of(summary.rank, step))
        rows = summary.causes.totals
        self.totals.add(row for row in rows if row.table in MEAN_TABLES)
        if summary.structure:
            self.with_structure.add(summary.rank)
        if work := [row for row in rows if row.table in causes.LEVELS]:
            self.with_work.add(summary.rank)
            if not has_only_launches(summary):
                self.totals.add(row for row in rows if row.table == causes.FLOPS)
                self.totals.add(_renamed(row, causes.REMAINDER, "") for row in work)

    def _add_kernels(self, spreads: Iterable[KernelSpread]) -> None:
        for spread in spreads:
            if (known := self.kernels.setdefault((spread.name, spread.step), spread)) is not spread:
                known.add(spread)


def has_only_launches(rank: RankSummary) -> bool:
    return any(notice.code == "host_only_trace" for notice in rank.warnings)


def _renamed(row: Total, *key: str) -> Total:
    return Total(row.table, key, row.steps, row.calls, row.ms)


def _without_detail(summary: RankSummary) -> RankSummary:
    """Keeps the steps' parts and sources, the links, and each column's time in small collectives."""
    rows, kept = summary.causes.totals, SummedRows()
    kept.add(row for row in rows if row.table == causes.LINK)
    small = (row for row in rows if row.table == causes.CALLER and row.key[-1])
    kept.add(_renamed(row, row.key[0], "", "", "", causes.SMALL) for row in small)
    steps = [replace(step, exchanges=[], other_exchanges=[], unknown_kernels={}) for step in summary.steps]
    return replace(summary, steps=steps, structure=None, causes=replace(summary.causes, totals=kept.rows))


def _with_shared_names(summary: RankSummary) -> RankSummary:
    for step in summary.steps:
        step.label = intern(step.label)
        for row in step.sources:
            row.column, row.label, row.evidence = intern(row.column), intern(row.label), intern(row.evidence)
    return summary
