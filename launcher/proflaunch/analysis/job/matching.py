"""Matches each collective across its group's ranks. Its shortest time is the transfer, and any more is waiting."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from proflaunch.analysis.summaries import AxisTransfer, Exchanges, JobSummary
from proflaunch.notices import Notice

SIZED_SHARE = 0.75  # of some calls' time, that those with a known size must have for a bandwidth to mean anything


@dataclass
class Delay:
    """How long a group's other ranks waited for one rank that arrived last, summed over all steps."""

    ms: float = 0.0
    waiters: set[int] = field(default_factory=set)


@dataclass
class Matched:
    """The result of matching. `delays` is keyed by the late rank, then by column."""

    transfers: list[AxisTransfer] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    delays: dict[int, dict[str, Delay]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(Delay)))


@dataclass
class _Totals:
    waiting_ms: float = 0.0
    transfer_ms: float = 0.0
    nbytes: float = 0.0
    in_flight_ms: float = 0.0  # of the calls with a size
    unsized_ms: float = 0.0
    is_lower_bound: bool = False


def match_exchanges(job: JobSummary) -> Matched:
    matched = Matched()
    totals: dict[str, _Totals] = defaultdict(_Totals)
    rank_steps: dict[str, set[tuple[int, int]]] = defaultdict(set)
    unmatched_groups = 0
    for by_step in _shared_exchanges(job):
        # If the counts differ, a collective crossed a step boundary on some ranks, so order cannot match them.
        agreeing = [by_rank for by_rank in by_step.values() if len({len(each.ms) for each in by_rank.values()}) == 1]
        if not agreeing:
            unmatched_groups += 1
        columns: set[str] = set()
        for by_rank in agreeing:
            columns |= _match_group(by_rank, totals, matched, weight=len(by_step) / len(agreeing))
        for column in columns:
            rank_steps[column].update((rank, number) for number, by_rank in by_step.items() for rank in by_rank)
    for column, total in sorted(totals.items()):
        count = len(rank_steps[column])
        is_known = total.in_flight_ms > SIZED_SHARE * (total.in_flight_ms + total.unsized_ms)
        rate = total.nbytes / total.in_flight_ms / 1e6 if is_known else None
        matched.transfers.append(
            AxisTransfer(column, total.waiting_ms / count, total.transfer_ms / count, rate, total.is_lower_bound)
        )
    if unmatched_groups:
        message = (
            f"in {unmatched_groups} of the process groups, the ranks' collectives differ in every step, so waiting "
            "cannot be separated from transfer. If these traces come from different runs, analyze each separately."
        )
        matched.warnings.append(Notice.of("collectives_unmatched", message))
    return matched


def _shared_exchanges(job: JobSummary) -> list[dict[int, dict[int, Exchanges]]]:
    """Returns each group's collectives by step and rank, for the steps that several of its ranks recorded."""
    groups: dict[str, dict[int, dict[int, Exchanges]]] = defaultdict(lambda: defaultdict(dict))
    for rank in job.ranks:
        for step in job.averaged(rank):
            for exchanges in step.exchanges:
                groups[exchanges.group][step.number][rank.rank] = exchanges
    shared = ({number: each for number, each in by_step.items() if len(each) > 1} for by_step in groups.values())
    return list(filter(None, shared))


def _match_group(
    by_rank: dict[int, Exchanges], totals: dict[str, _Totals], matched: Matched, weight: float
) -> set[str]:
    """Adds one group's step to the totals, and returns its columns. `weight` makes up for its unmatched steps."""
    ranks, members = list(by_rank), list(by_rank.values())
    first = members[0]
    ms = np.array([each.ms for each in members])
    transfer, last = ms.min(axis=0), ms.argmin(axis=0)
    waiting = (ms - transfer).sum(axis=0)
    # On the host's clock data may move while the rank computes, so the rate uses the whole time in flight.
    in_flight = np.min([each.elapsed_ms for each in members], axis=0)
    nbytes, columns = np.array(first.nbytes), np.array(first.columns)
    has_data = np.array(first.kinds or first.columns) != "barrier"
    for column in set(first.columns):
        chosen, total = columns == column, totals[column]
        total.waiting_ms += float(waiting[chosen].sum()) * weight
        total.transfer_ms += float(transfer[chosen].sum()) * len(ranks) * weight
        total.nbytes += float(nbytes[chosen].sum())
        total.in_flight_ms += float(in_flight[chosen & (nbytes > 0)].sum())
        total.unsized_ms += float(in_flight[chosen & (nbytes == 0) & has_data].sum())
        total.is_lower_bound |= first.size != len(ranks)
        caused = np.bincount(last[chosen], waiting[chosen]) / (len(ranks) - 1)
        late = int(caused.argmax())
        delay = matched.delays[ranks[late]][column]
        delay.ms += float(caused[late]) * weight
        delay.waiters.update(ranks[:late], ranks[late + 1 :])
    return set(first.columns)
