"""The findings that compare ranks: slow rank, stage imbalance and uneven work. findings.py lists and calls them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.job.matching import Matched
from proflaunch.analysis.job.workload import Matrix, Workload, typical
from proflaunch.analysis.summaries import Finding
from proflaunch.ranges import name_numbers

_MIN_SHARE_OF_STEPS = 0.8  # an excess is reported only if it shows in this share of the steps
_MIN_STEPS_FOR_UNEVEN_WORK = 3


class _Jitter(NamedTuple):
    """Limits up to which extra time is only jitter. An excess must pass all three."""

    share_of_step: float
    share_of_work: float
    ms: float


_DEVICE_JITTER = _Jitter(0.04, 0.08, 0.2)
_HOST_JITTER = _Jitter(0.15, 0.4, 20.0)  # host timings vary with caches, clock speeds and other processes

_ADVICE_BY_CAUSE = {
    "compute": "Check its device for throttling or errors, and whether it is given larger batches than its peers.",
    "data loading": "Check the disk or shard that it reads, and its DataLoader workers.",
    "host time outside operators": "Check its CPUs, and work that only it does (logging, saving, garbage collection).",
}


def _threshold(work: Workload, step_ms: Matrix, work_ms: Matrix) -> Matrix:
    jitter = _DEVICE_JITTER if work.on_device else _HOST_JITTER
    return np.asarray(np.maximum(jitter.share_of_step * step_ms, jitter.share_of_work * work_ms).clip(min=jitter.ms))


def slowdown(work: Workload) -> float:
    """Returns the step time divided by what it would be if no rank were slower than the mean."""
    time = float(work.time.mean())
    excess = float((work.own.max(axis=0) - work.own.mean(axis=0)).mean())
    return time / (time - excess) if 0 < excess < time else 1.0


def slow_rank(work: Workload, matched: Matched) -> Iterator[Finding]:
    """Finds ranks that do more own work than their peers. A slow rank's delay shows as waiting on the others."""
    alone_in_stage = (np.bincount(work.stage)[work.stage] == 1)[:, None]

    def beyond_peers(values: Matrix) -> Matrix:
        return np.asarray(values - np.where(alone_in_stage, typical(values), work.typical_of_stage(values)))

    excesses = [work.compute - work.typical_of_stage(work.compute), beyond_peers(work.loading)]
    excesses.append(beyond_peers(work.idle - work.loading))
    # With a single step, only compute counts: ranks enter it at different times, which distorts their idle time.
    excess = sum(excesses[1:], excesses[0]) if work.step_count > 1 else excesses[0]
    stands_out = excess - work.starved > _threshold(work, work.time, work.own - excess)
    cost = np.where(stands_out.mean(axis=1) >= _MIN_SHARE_OF_STEPS, excess.mean(axis=1), 0)
    worst = int(cost.argmax())
    if cost[worst] <= 0 or np.delete(work.waits, worst, axis=0).mean(axis=1).max() < cost[worst] / 2:
        return
    slow = work.ranks[cost >= cost[worst] / 2].tolist()
    cause = list(_ADVICE_BY_CAUSE)[int(np.argmax([each[worst].mean() for each in excesses]))]
    message = (
        f"{name_numbers('Rank', slow)} {'is' if len(slow) == 1 else 'are'} slow in {cause}: "
        f"{work.own[worst].mean():,.1f} ms of own work per step, against {(work.own - excess)[worst].mean():,.1f} ms "
        f"for a peer, in {int(stands_out[worst].sum())} of {work.step_count} steps."
    )
    message += _delay_chain(int(work.ranks[worst]), matched, float(cost[worst]) * work.step_count)
    yield Finding("slow_rank", slow, float(cost[worst]), message, _ADVICE_BY_CAUSE[cause])


def _delay_chain(root: int, matched: Matched, total_ms: float) -> str:
    """Returns a sentence that names the ranks that `root` delays, directly and through other process groups."""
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
    return f" It delays {', and through them '.join(hops)}." if hops else ""


def stage_imbalance(work: Workload) -> Iterator[Finding]:
    """Finds a pipeline stage that computes for much longer than the others."""
    stages, first_rank = np.unique(work.stage, return_index=True)
    if len(stages) < 2:
        return
    compute, starved = (work.typical_of_stage(each)[first_rank] for each in (work.compute, work.starved))
    heaviest = int(compute.mean(axis=1).argmax())
    others = np.delete(compute, heaviest, axis=0).mean(axis=0)
    stands_out = compute[heaviest] - starved[heaviest] - others > _threshold(work, work.time.mean(axis=0), others)
    if stands_out.mean() >= _MIN_SHARE_OF_STEPS:
        stage = int(stages[heaviest])
        position = ", the last," if heaviest == len(stages) - 1 else ""
        message = (
            f"Pipeline stage {stage}{position} computes for "
            f"{compute[heaviest].mean():,.1f} ms per step, and the other stages for {others.mean():,.1f} ms."
        )
        advice = f"Move layers off stage {stage}, or count the embedding and the loss as layers when splitting."
        cost = float(compute[heaviest].mean() - compute.mean())
        yield Finding("stage_imbalance", work.ranks[work.stage == stage].tolist(), cost, message, advice)


def uneven_work(work: Workload) -> Iterator[Finding]:
    """Finds imbalance that moves from rank to rank between steps, as uneven batches cause."""
    if work.step_count < _MIN_STEPS_FOR_UNEVEN_WORK:
        return
    # Subtract each rank's mean and each step's mean, which leaves the variation that moves between ranks.
    residual = work.compute - work.compute.mean(axis=1, keepdims=True)
    residual -= residual.mean(axis=0)
    stands_out = (residual - work.starved).max(axis=0) > _threshold(
        work, work.time.mean(axis=0), work.compute.mean(axis=0)
    )
    slowest = set(work.ranks[work.compute.argmax(axis=0)].tolist())
    cost = float(work.compute.max(axis=0).mean() - work.compute.mean(axis=1).max())
    if stands_out.mean() >= _MIN_SHARE_OF_STEPS and len(slowest) > 1 and cost > 0:
        message = (
            f"The busiest rank changes from step to step ({len(slowest)} ranks in {work.step_count} steps), and "
            f"computes for {residual.max(axis=0).mean():,.1f} ms longer than its usual time."
        )
        advice = "Balance the batches: group or pack sequences by length, or balance the routing to experts."
        yield Finding("uneven_work", sorted(slowest), cost, message, advice)
