"""Builds the tables of communication: by axis and caller, waiting against transfer, and bandwidth."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from proflaunch.analysis.causes import SMALL_MESSAGE_BYTES, Bandwidth, Caller
from proflaunch.analysis.parts import AXIS_NAMES, WAIT_NAMES
from proflaunch.analysis.rank.axes import INFERRED
from proflaunch.analysis.run.wording import numbered, size_text, source_name
from proflaunch.analysis.summaries import CommunicationRow, JobSummary
from proflaunch.reports.blocks import (
    HALF,
    NESTED,
    TOTAL,
    TWICE_NESTED,
    Row,
    Table,
    count,
    figure,
    shown_name,
)

_SOURCES_SHOWN, _CALLERS_SHOWN, _LINKS_SHOWN = 12, 6, 5
_OWN_BYTES_SHARE = 0.9  # of a kind of collective on an axis, for its bandwidth to be that of one source

Alike = dict[tuple[str, str], list[Bandwidth]]  # the groups with a known bandwidth, by column and kind


def communication_tables(job: JobSummary) -> Iterator[Table]:
    alike: Alike = defaultdict(list)
    for each in job.explanation.bandwidths:
        # A small call's time is latency, and says nothing of the bandwidth.
        if each.busbw and (each.nbytes or math.inf) > SMALL_MESSAGE_BYTES * each.calls:
            alike[each.column, each.kind.replace("_", "-")].append(each)
    if job.sources:
        yield _by_caller(job, alike)
    if job.transfers:
        yield _transfers(job)
    if alike:
        yield _bandwidths(job, alike)
    if links := sorted(job.explanation.links, key=lambda each: each.gb_per_s)[:_LINKS_SHOWN]:
        rows = [
            Row(
                f"rank {each.rank}, link {each.link}",
                [figure(each.mb, 1), figure(each.ms), figure(each.gb_per_s, 2)],
                each.transport,
            )
            for each in links
        ]
        note = "A link's ends are numbered within its process group."
        yield Table("links", ["The slowest links", "MB a step", "ms a step", "GB/s"], rows, note, style=HALF)


def _by_caller(job: JobSummary, alike: Alike) -> Table:
    callers = defaultdict(list)
    for caller in job.explanation.callers:
        callers[caller.column, caller.label].append(caller)
    rows, is_cut = [], False
    for column in dict.fromkeys(source.column for source in job.sources):
        sources = [source for source in job.sources if source.column == column]
        hidden_ms, calls = sum(each.hidden_ms for each in sources), sum(each.calls for each in sources)
        cells = [figure(job.mean[column]), figure(hidden_ms or None), count(calls), "", ""]
        rows.append(Row(WAIT_NAMES[column], cells, bar=job.mean[column], part=column, style=TOTAL))
        is_cut |= len(sources) > _SOURCES_SHOWN
        for source in sources[:_SOURCES_SHOWN]:
            rows += _source_rows(source, callers.pop((column, source.label), []), _own_rate(source, sources, alike))
    note = "For one rank and step. A wait is the time in which the rank computes nothing."
    note += " summary.json has the smaller sources too." * is_cut
    headings = ["By axis and caller", "Wait, ms", "Overlapped, ms", "Calls", "Size of a call", "Bus GB/s"]
    return Table("callers", headings, rows, note).without_empty_columns()


def _source_rows(source: CommunicationRow, callers: list[Caller], rate: str) -> Iterator[Row]:
    """Yields the source, and its callers below it. A single caller is named in the source's own row."""
    notes = [callers[0].line if len(callers) == 1 else "", "axis inferred" if source.evidence == INFERRED else ""]
    sized: list[Caller] | list[CommunicationRow] = callers or [source]  # the findings quote the callers' sizes
    nbytes = sum(each.nbytes or 0 for each in sized) if all(each.nbytes for each in sized) else None
    size = _call_size(nbytes, sum(each.calls for each in sized))
    cells = [figure(source.ms), figure(source.hidden_ms or None), count(source.calls), size, rate]
    yield Row(shown_name(source_name(source.label)), cells, ", ".join(filter(None, notes)), style=NESTED)
    for each in callers[:_CALLERS_SHOWN] if len(callers) > 1 and any(each.line for each in callers) else ():
        cells = [figure(each.ms), "", count(each.calls), _call_size(each.nbytes, each.calls), ""]
        yield Row(shown_name(each.line or "(line not recorded)"), cells, is_code=True, style=TWICE_NESTED)


def _call_size(nbytes: float | None, calls: float) -> str:
    return size_text(nbytes / calls) if nbytes and calls else ""


def _own_rate(source: CommunicationRow, of_axis: list[CommunicationRow], alike: Alike) -> str:
    """Returns the bandwidth of the collective that the source's label names, if nearly all its data is the source's."""
    kinds = {kind for column, kind in alike if column == source.column}
    for kind in sorted(kinds.intersection(source.label.split())) if source.nbytes else ():
        # A label that names none of the axis's collectives could be of this kind too.
        rivals = [each for each in of_axis if kind in each.label.split() or kinds.isdisjoint(each.label.split())]
        if source.nbytes >= _OWN_BYTES_SHARE * sum(each.nbytes for each in rivals):
            return _median_rate(alike[source.column, kind])
    return ""


def _transfers(job: JobSummary) -> Table:
    rows = []
    for each in job.transfers:
        at_least, at_most = ("≥ ", "≤ ") if each.is_lower_bound else ("", "")
        cells = [at_least + figure(each.waiting_ms), at_most + figure(each.transfer_ms)]
        rows.append(Row(AXIS_NAMES[each.column], cells, part=each.column))
    note = (
        "Of a collective's times on its ranks, the shortest counts as moving data, and the rest as waiting for late "
        "ranks. Overlapped time is included; sends and broadcasts are not."
    )
    note += _bound_note(job) if any(each.is_lower_bound for each in job.transfers) else ""
    return Table(
        "transfers", ["Late ranks or slow transfer", "Waiting for ranks, ms", "Moving data, ms"], rows, note, style=HALF
    )


def _bandwidths(job: JobSummary, alike: Alike) -> Table:
    rows = []
    for (column, kind), groups in alike.items():
        slowest, note = min(groups, key=lambda each: each.busbw or 0), ""
        if len(groups) > 1:
            note = f"{len(groups):,} groups, the slowest with {numbered('rank', slowest.ranks)}"
        cells = [_median_rate(groups), note and _median_rate([slowest])]
        rows.append(Row(f"{AXIS_NAMES[column]} {kind}", cells, part=column, detail=note))
    note = "Bus bandwidth compares with a link's speed, if calls have several MiB. It is the median over the groups."
    note += _bound_note(job) if any(each.is_lower_bound for groups in alike.values() for each in groups) else ""
    headings = ["Bandwidth", "Bus GB/s", "Slowest group"]
    return Table("bandwidth", headings, rows, note, style=HALF).without_empty_columns()


def _median_rate(groups: list[Bandwidth]) -> str:
    rate = median(each.busbw or 0 for each in groups)
    return "≥ " * any(each.is_lower_bound for each in groups) + (figure(rate, 2) if rate >= 0.1 else f"{rate:.2g}")


def _bound_note(job: JobSummary) -> str:
    """Says why some figures are bounds. Ranks are said to be missing only where that is known."""
    sizes = [job.world_size or 0, *(each.size or 0 for each in job.explanation.bandwidths)]
    why = (
        "some ranks were not profiled" if max(sizes) > len(job.ranks) else "its calls could not be matched across ranks"
    )
    return f" A figure with ≥ or ≤ is a bound, because {why}."
