"""Averages the rows that ranks store, over some of their steps."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from proflaunch.analysis.causes import Total
from proflaunch.analysis.summaries import RankSummary


class Mean(NamedTuple):
    key: tuple[str, ...]
    calls: float
    ms: float
    amount: float
    part_ms: float


Means = dict[str, list[Mean]]  # by table, the largest first


def mean_rows(
    ranks: Sequence[RankSummary], steps: Collection[int], tables: Collection[str], summed: Iterable[Total] | None = None
) -> Means:
    """Returns means per step and rank, of the ranks' own rows or of those already `summed` over them."""
    chosen = set(steps)
    count = sum(step.number in chosen for rank in ranks for step in rank.steps)
    sums: dict[tuple[str, tuple[str, ...]], list[float]] = defaultdict(lambda: [0.0] * 4)
    for row in (row for rank in ranks for row in rank.causes.totals) if summed is None else summed:
        if row.table in tables and any(is_chosen := list(map(chosen.__contains__, row.steps))):
            total = sums[row.table, row.key]
            for index, values in enumerate((row.calls, row.ms, row.amount, row.part_ms)):
                total[index] += sum(compress(values, is_chosen))
    means: Means = {table: [] for table in tables}
    for (table, key), total in sorted(sums.items(), key=lambda item: (-item[1][1], item[0])):
        means[table].append(Mean(key, *(value / count for value in total)))
    return means
