"""Findings that come from comparing ranks: a slow one, a heavy stage, work that moves about."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.job.matching import Matched
from proflaunch.analysis.job.workload import Matrix, Workload, typical
from proflaunch.analysis.summaries import Finding
from proflaunch.ranges import name_numbers

_PERSISTENT = 0.8  # of the steps
_FEWEST_STEPS_FOR_A_PATTERN = 3


class _Bar(NamedTuple):
    """What an excess must pass to be more than jitter."""

    of_step: float
    of_work: float
    ms: float

    def over(self, time: Matrix, work: Matrix) -> Matrix:
        return np.asarray(np.maximum(np.maximum(self.of_step * time, self.of_work * work), self.ms))


_DEVICE_BAR = _Bar(0.04, 0.08, 0.2)
_HOST_BAR = _Bar(0.15, 0.4, 20.0)  # host timings vary with caches, clocks and neighbours

_CAUSES = {
    "compute": "Check its device for throttling or errors, and whether it is given larger batches than its peers.",
    "data loading": "Check the disk or shard that it reads, and its DataLoader workers.",
    "host time outside operators": "Look at what only it does (logging, saving, garbage collection) and at its CPUs.",
}


def find_stragglers(work: Workload, matched: Matched, clock: str) -> Iterator[Finding]:
    if len(work.ranks) > 1 and work.is_comparable:
        bar = _DEVICE_BAR if clock == "device" else _HOST_BAR
        yield from _slow_rank(work, matched, bar)
        yield from _stage_imbalance(work, bar)
        yield from _uneven_work(work, bar)


def slowdown(work: Workload) -> float:
    """The step, over what it would take if no rank were slower than the mean."""
    time = float(work.time.mean())
    excess = float((work.own.max(axis=0) - work.own.mean(axis=0)).mean())
    return time / (time - excess) if 0 < excess < time else 1.0


def _slow_rank(work: Workload, matched: Matched, bar: _Bar) -> Iterator[Finding]:
    # Waiting is what a late rank does to others, so it is found by the time that it spends on itself.
    alone = (np.bincount(work.stage)[work.stage] == 1)[:, None]

    def beyond_peers(values: Matrix) -> Matrix:
        return np.asarray(values - np.where(alone, typical(values), work.typical_of_stage(values)))

    excesses = [work.compute - work.typical_of_stage(work.compute), beyond_peers(work.loading)]
    excesses.append(beyond_peers(work.idle - work.loading))
    # Ranks enter a lone step at different times, which says nothing of their hosts.
    excess = sum(excesses[1:], excesses[0]) if work.step_count > 1 else excesses[0]
    stands_out = excess - work.starved > bar.over(work.time, work.own - excess)
    cost = np.where(stands_out.mean(axis=1) >= _PERSISTENT, excess.mean(axis=1), 0)
    worst = int(cost.argmax())
    if cost[worst] <= 0 or np.delete(work.waits, worst, axis=0).mean(axis=1).max() < cost[worst] / 2:
        return
    slow = work.ranks[cost >= cost[worst] / 2].tolist()
    cause = list(_CAUSES)[int(np.argmax([each[worst].mean() for each in excesses]))]
    message = (
        f"{name_numbers('Rank', slow)} {'is' if len(slow) == 1 else 'are'} slow in {cause}: "
        f"{work.own[worst].mean():,.1f} ms of own work a step, against {(work.own - excess)[worst].mean():,.1f} ms "
        f"for a peer, in {int(stands_out[worst].sum())} of {work.step_count} steps."
    )
    message += _who_waits(int(work.ranks[worst]), matched, float(cost[worst]) * work.step_count)
    yield Finding("slow_rank", slow, float(cost[worst]), message, _CAUSES[cause])


def _who_waits(root: int, matched: Matched, total_ms: float) -> str:
    """Follows the delay from group to group."""
    reached, frontier, hops = {root}, {root}, []
    while frontier:
        by_axis: dict[str, set[int]] = {}
        for rank in frontier:
            for column, delay in matched.delays.get(rank, {}).items():
                if delay.ms > total_ms / 3 and delay.waiters - reached:
                    by_axis.setdefault(column, set()).update(delay.waiters - reached)
        frontier = set().union(*by_axis.values())
        reached |= frontier
        if frontier:
            hops.append(" and ".join(f"{name_numbers('rank', ranks)} in {axis}" for axis, ranks in by_axis.items()))
    return f" It holds up {', and through them '.join(hops)}." if hops else ""


def _stage_imbalance(work: Workload, bar: _Bar) -> Iterator[Finding]:
    stages, first_rank = np.unique(work.stage, return_index=True)
    if len(stages) < 2:
        return
    compute, starved = (work.typical_of_stage(each)[first_rank] for each in (work.compute, work.starved))
    heaviest = int(compute.mean(axis=1).argmax())
    others = np.delete(compute, heaviest, axis=0).mean(axis=0)
    stands_out = compute[heaviest] - starved[heaviest] - others > bar.over(work.time.mean(axis=0), others)
    if stands_out.mean() >= _PERSISTENT:
        stage = int(stages[heaviest])
        message = (
            f"Pipeline stage {stage}{', the last,' * (heaviest == len(stages) - 1)} computes for "
            f"{compute[heaviest].mean():,.1f} ms a step, and the others for {others.mean():,.1f} ms."
        )
        advice = f"Move layers off stage {stage}, or count the embedding and the loss as layers when splitting."
        cost = float(compute[heaviest].mean() - compute.mean())
        yield Finding("stage_imbalance", work.ranks[work.stage == stage].tolist(), cost, message, advice)


def _uneven_work(work: Workload, bar: _Bar) -> Iterator[Finding]:
    if work.step_count < _FEWEST_STEPS_FOR_A_PATTERN:
        return
    # What is left once each rank's habit, and each step's common load, are taken out.
    swing = work.compute - work.compute.mean(axis=1, keepdims=True)
    swing -= swing.mean(axis=0)
    stands_out = (swing - work.starved).max(axis=0) > bar.over(work.time.mean(axis=0), work.compute.mean(axis=0))
    slowest = set(work.ranks[work.compute.argmax(axis=0)].tolist())
    cost = float(work.compute.max(axis=0).mean() - work.compute.mean(axis=1).max())
    if stands_out.mean() >= _PERSISTENT and len(slowest) > 1 and cost > 0:
        message = (
            f"The busiest rank changes from step to step ({len(slowest)} ranks in {work.step_count} steps), and "
            f"computes for {swing.max(axis=0).mean():,.1f} ms more than it usually does."
        )
        advice = "Balance the batches: group or pack sequences by length, or even out the experts' routing."
        yield Finding("uneven_work", sorted(slowest), cost, message, advice)
