"""Matches each collective across its group's ranks. Its shortest time is the transfer, and any more is waiting."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from proflaunch.analysis.job.reduced.collectives import GroupStep
from proflaunch.analysis.summaries import AxisTransfer, JobSummary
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


def match_exchanges(job: JobSummary, groups: Iterable[GroupStep]) -> Matched:
    matched = Matched()
    totals: dict[str, _Totals] = defaultdict(_Totals)
    rank_steps: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    unmatched_groups = 0
    for steps in _shared_steps(job, groups):
        agreeing = [step for step in steps if step.sums]
        if not agreeing:
            unmatched_groups += 1
        for step in agreeing:
            _add_step(step, totals, matched, weight=len(steps) / len(agreeing))
        for column in {sums.column for step in agreeing for sums in step.sums}:
            for step in steps:
                rank_steps[column][step.step].update(step.ranks)
    for column, total in sorted(totals.items()):
        count = sum(map(len, rank_steps[column].values()))
        is_known = total.in_flight_ms > max(SIZED_SHARE * (total.in_flight_ms + total.unsized_ms), 1e-9)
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


def _shared_steps(job: JobSummary, groups: Iterable[GroupStep]) -> Iterable[list[GroupStep]]:
    """Returns, for each group, the averaged steps that several of its ranks recorded."""
    chosen, by_group = set(job.averaged_steps), defaultdict(list)
    for step in sorted(groups, key=lambda each: (each.ranks[0], each.step, each.group)):
        if step.step in chosen and len(step.ranks) > 1:
            by_group[step.group].append(step)
    return by_group.values()


def _add_step(step: GroupStep, totals: dict[str, _Totals], matched: Matched, weight: float) -> None:
    """Adds one group's step to the totals. `weight` makes up for its unmatched steps."""
    for sums in step.sums:
        total = totals[sums.column]
        total.waiting_ms += sums.waiting_ms * weight
        total.transfer_ms += sums.transfer_ms * weight
        total.nbytes += sums.nbytes
        total.in_flight_ms += sums.in_flight_ms
        total.unsized_ms += sums.unsized_ms
        total.is_lower_bound |= step.size != len(step.ranks)
        delay = matched.delays[sums.late_rank][sums.column]
        delay.ms += sums.delay_ms * weight
        delay.waiters.update(step.ranks)
        delay.waiters.discard(sums.late_rank)
