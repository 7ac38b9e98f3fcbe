"""Algorithm and bus bandwidth by group and kind, and the finding `slow_link`."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import numpy as np

from proflaunch.analysis.causes import Bandwidth, LinkRate
from proflaunch.analysis.job.matching import SIZED_SHARE
from proflaunch.analysis.parts import AXIS_NAMES
from proflaunch.analysis.rules import POINT_TO_POINT
from proflaunch.analysis.run.wording import duration, size_text, some_ranks
from proflaunch.analysis.summaries import Exchanges, Finding, JobSummary
from proflaunch.traces.collective_names import bus_factor

_LARGE_BYTES = 1e6  # smaller messages show latency, not bandwidth
_SLOW_RATIO, _MIN_SHARE = 0.6, 0.01
_FEWEST_LINKS = 3


def bandwidths(job: JobSummary) -> list[Bandwidth]:
    by_kind: dict[tuple[str, str], dict[int, dict[int, Exchanges]]] = defaultdict(lambda: defaultdict(dict))
    for rank in job.ranks:
        for step in job.averaged(rank):
            for each in (*step.exchanges, *step.other_exchanges):
                for kind in set(each.kinds) - {"barrier"}:
                    by_kind[each.group, kind][step.number][rank.rank] = each
    rows = [_bandwidth(group, kind, by_step) for (group, kind), by_step in by_kind.items()]
    return sorted(rows, key=lambda row: (-row.ms, row.group, row.kind))


def _bandwidth(group: str, kind: str, by_step: dict[int, dict[int, Exchanges]]) -> Bandwidth:
    """Returns a group's bandwidth for one kind of collective.

    The last rank to arrive does not wait, so each call's shortest time over the ranks is its transfer.
    """
    sizes, times, is_whole = [], [], kind not in POINT_TO_POINT
    for by_rank in by_step.values():
        members = [(each, np.array(each.kinds) == kind) for each in by_rank.values()]
        if kind in POINT_TO_POINT or len({int(chosen.sum()) for _, chosen in members}) > 1:
            members = members[:1]
        first, chosen = members[0]
        is_whole &= len(members) == first.size
        sizes.append(
            np.max([np.array(each.sent_bytes or each.nbytes, np.float64)[chosen] for each, chosen in members], axis=0)
        )
        times.append(np.min([np.array(each.elapsed_ms)[chosen] for each, chosen in members], axis=0))
    nbytes, ms = np.concatenate(sizes), np.concatenate(times)
    is_known = nbytes.any() and ms[nbytes > 0].sum() >= max(SIZED_SHARE * ms.sum(), 1e-9)
    counted = nbytes > 0 if is_known else np.ones(len(ms), np.bool_)
    calls, total, total_ms = (float(each.sum()) / len(by_step) for each in (counted, nbytes, ms[counted]))
    ranks = sorted({rank for by_rank in by_step.values() for rank in by_rank})
    column = first.columns[int(chosen.argmax())]
    row = Bandwidth(group, column, kind, first.size, ranks, calls, None, total_ms, None, None, not is_whole)
    if is_known and first.sent_bytes and kind not in POINT_TO_POINT:
        row.busbw = total / total_ms / 1e6
    elif is_known:
        row.nbytes, row.algbw = total, total / total_ms / 1e6
        has_factor = first.size or kind in POINT_TO_POINT
        row.busbw = row.algbw * bus_factor(kind, first.size or 2) if has_factor else None
    return row


def slow_link(job: JobSummary) -> Iterator[Finding]:
    """Yields the slow group or link that costs most.

    A host's times vary too much with its load, so this needs a device's clock.
    """
    found = [*_slow_groups(job), *_slow_links(job.explanation.links)] if job.clock == "device" else []
    worst = max(found, key=lambda each: each.cost_ms, default=None)
    if worst and worst.cost_ms > _MIN_SHARE * job.mean["time"]:
        worst.message += f" It is the worst of {len(found)}." if len(found) > 1 else ""
        yield worst


def _slow_groups(job: JobSummary) -> Iterator[Finding]:
    peers = defaultdict(list)
    for row in job.explanation.bandwidths:
        if row.busbw and row.nbytes and not row.is_lower_bound and row.nbytes / row.calls >= _LARGE_BYTES:
            peers[row.column, row.kind, row.size].append((row, row.busbw, row.nbytes / row.calls))
    means = job.rank_means() if peers else {}
    for (column, kind, _), rows in peers.items():
        usual, usual_bytes = (sorted(each)[len(rows) // 2] for each in list(zip(*rows, strict=True))[1:])
        for row, busbw, nbytes in rows:
            if busbw < _SLOW_RATIO * usual and nbytes > usual_bytes / 2:
                waited_ms = max(means[rank][column] for rank in row.ranks)
                message = (
                    f"The {AXIS_NAMES[column]} {kind.replace('_', '-')} between {some_ranks(row.ranks)} has a bus "
                    f"bandwidth of {busbw:,.1f} GB/s, and similar groups have {usual:,.1f} GB/s, "
                    f"with calls of {size_text(nbytes)}."
                )
                advice = (
                    "Check whether that group spans more nodes than the others, and then its links and network cards."
                )
                yield Finding("slow_link", row.ranks, min(row.ms * (1 - busbw / usual), waited_ms), message, advice)


def _slow_links(links: list[LinkRate]) -> Iterator[Finding]:
    peers = defaultdict(list)
    for link in links:
        peers[link.transport, round(np.log(link.mb) / np.log(4))].append(link)  # with a like amount to carry
    for (transport, _), alike in peers.items():
        usual = median(link.gb_per_s for link in alike)
        for link in alike if len(alike) >= _FEWEST_LINKS else ():
            if link.gb_per_s < _SLOW_RATIO * usual:
                message = (
                    f"Rank {link.rank}'s {transport} link {link.link} (numbered within its group) runs at "
                    f"{link.gb_per_s:,.1f} GB/s for {duration(link.ms)}, and similar links at {usual:,.1f} GB/s."
                )
                advice = "Check that link's ports and cable, with hccn_tool or npu-smi."
                yield Finding("slow_link", [link.rank], link.ms * (1 - link.gb_per_s / usual), message, advice)
