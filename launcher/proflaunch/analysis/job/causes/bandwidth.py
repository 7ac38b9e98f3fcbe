"""Algorithm and bus bandwidth by group and kind, and the finding `slow_link`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median

import numpy as np
from msgspec.structs import astuple

from proflaunch.analysis.causes import Bandwidth, LinkRate
from proflaunch.analysis.job.matching import SIZED_SHARE
from proflaunch.analysis.job.reduced.collectives import KindStep, KindSums
from proflaunch.analysis.parts import AXIS_NAMES
from proflaunch.analysis.rules import POINT_TO_POINT
from proflaunch.analysis.run.wording import duration, size_text, some_ranks
from proflaunch.analysis.summaries import Finding, JobSummary
from proflaunch.traces.collective_names import bus_factor

_LARGE_BYTES = 1e6  # smaller messages show latency, not bandwidth
_SLOW_RATIO, _MIN_SHARE = 0.6, 0.01
_FEWEST_LINKS = 3


def bandwidths(job: JobSummary, kinds: Iterable[KindStep]) -> list[Bandwidth]:
    chosen, by_kind = set(job.averaged_steps), defaultdict(list)
    for each in sorted(kinds, key=lambda each: (each.step, each.ranks[0])):
        if each.step in chosen:
            by_kind[each.group, each.kind].append(each)
    return sorted(map(_bandwidth, by_kind.values()), key=lambda row: (-row.ms, row.group, row.kind))


def _bandwidth(steps: list[KindStep]) -> Bandwidth:
    """Returns a group's bandwidth for one kind of collective."""
    last, kind = steps[-1], steps[-1].kind
    sums = KindSums(*(sum(values) / len(steps) for values in zip(*(astuple(each.sums) for each in steps), strict=True)))
    is_whole = kind not in POINT_TO_POINT and all(
        (len(each.ranks) if each.is_compared else 1) == each.size for each in steps
    )
    is_known = sums.nbytes > 0 and sums.sized_ms >= max(SIZED_SHARE * sums.ms, 1e-9)
    total, (calls, total_ms) = sums.nbytes, (sums.sized_calls, sums.sized_ms) if is_known else (sums.calls, sums.ms)
    ranks = sorted({rank for each in steps for rank in each.ranks})
    row = Bandwidth(last.group, last.column, kind, last.size, ranks, calls, None, total_ms, None, None, not is_whole)
    if is_known and last.is_what_was_sent and kind not in POINT_TO_POINT:
        row.busbw = total / total_ms / 1e6
    elif is_known:
        row.nbytes, row.algbw = total, total / total_ms / 1e6
        has_factor = last.size or kind in POINT_TO_POINT
        row.busbw = row.algbw * bus_factor(kind, last.size or 2) if has_factor else None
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
