"""Matches each collective across its group's ranks: the shortest is the transfer, and the rest is waiting."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from proflaunch.analysis.summaries import AxisTransfer, Exchanges, JobSummary
from proflaunch.notices import Notice


@dataclass
class Delay:
    """How long, over all steps, a group's other ranks waited when one rank came last."""

    ms: float = 0.0
    waiters: set[int] = field(default_factory=set)


@dataclass
class Matched:
    transfers: list[AxisTransfer] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    delays: dict[int, dict[str, Delay]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(Delay)))


@dataclass
class _Totals:
    waiting_ms: float = 0.0
    transfer_ms: float = 0.0
    nbytes: float = 0.0
    moving_ms: float = 0.0
    is_lower_bound: bool = False


def match_exchanges(job: JobSummary) -> Matched:
    matched = Matched()
    totals: dict[str, _Totals] = defaultdict(_Totals)
    rank_steps: dict[str, set[tuple[int, int]]] = defaultdict(set)
    never = 0
    for by_step in _shared_exchanges(job):
        # If the counts differ, a collective crossed the step's edge on some ranks, and order tells nothing.
        agreeing = [by_rank for by_rank in by_step.values() if len({len(each.ms) for each in by_rank.values()}) == 1]
        never += not agreeing
        columns: set[str] = set()
        for by_rank in agreeing:
            columns |= _match_group(by_rank, totals, matched, weight=len(by_step) / len(agreeing))
        for column in columns:
            rank_steps[column].update((rank, number) for number, by_rank in by_step.items() for rank in by_rank)
    for column, total in sorted(totals.items()):
        count = len(rank_steps[column])
        rate = total.nbytes / total.moving_ms / 1e6 if total.moving_ms else None
        matched.transfers.append(
            AxisTransfer(column, total.waiting_ms / count, total.transfer_ms / count, rate, total.is_lower_bound)
        )
    if never:
        message = (
            f"in {never} of the groups the ranks' collectives differ in every step, so waiting and transfer are not "
            "told apart there. If these traces come from different runs, analyse each alone."
        )
        matched.warnings.append(Notice.of("collectives_unmatched", message))
    return matched


def _shared_exchanges(job: JobSummary) -> list[dict[int, dict[int, Exchanges]]]:
    """For each group, by step and rank, where several of its ranks were profiled."""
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
    """With `weight`, this step stands also for those in which the group could not be matched."""
    ranks, everyone = list(by_rank), list(by_rank.values())
    first = everyone[0]
    ms = np.array([each.ms for each in everyone])
    transfer, last = ms.min(axis=0), ms.argmin(axis=0)
    waiting = (ms - transfer).sum(axis=0)
    # On the host's clock data may move while the rank computes, so the rate uses the whole time in flight.
    moving = np.min([each.elapsed_ms for each in everyone], axis=0)
    nbytes, columns = np.array(first.nbytes), np.array(first.columns)
    for column in set(first.columns):
        chosen, total = columns == column, totals[column]
        total.waiting_ms += float(waiting[chosen].sum()) * weight
        total.transfer_ms += float(transfer[chosen].sum()) * len(ranks) * weight
        total.nbytes += float(nbytes[chosen].sum())
        total.moving_ms += float(moving[chosen & (nbytes > 0)].sum())
        total.is_lower_bound |= first.size != len(ranks)
        caused = np.bincount(last[chosen], waiting[chosen]) / (len(ranks) - 1)
        late = int(caused.argmax())
        delay = matched.delays[ranks[late]][column]
        delay.ms += float(caused[late]) * weight
        delay.waiters.update(ranks[:late], ranks[late + 1 :])
    return set(first.columns)
