"""The findings that compare ranks: slow rank, stage imbalance and uneven work. findings.py lists and calls them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.job.matching import Matched
from proflaunch.analysis.job.workload import Matrix, Workload, typical
from proflaunch.analysis.parts import QUEUED, QUEUED_UNKNOWN, WAIT_NAMES
from proflaunch.analysis.summaries import Finding
from proflaunch.ranges import name_numbers
from proflaunch.traces.timeline import Ints, Mask

_MIN_SHARE_OF_STEPS = 0.8  # an excess is reported only if it shows in this share of the steps
_MIN_STEPS_FOR_UNEVEN_WORK = 3
_MAX_RIVAL_SHARE = 1 / 3  # of its excess, that other ranks may have in the remaining steps


class _Jitter(NamedTuple):
    """Limits up to which extra time is only jitter. An excess must pass all three."""

    share_of_step: float
    share_of_work: float
    ms: float


_DEVICE_JITTER = _Jitter(0.04, 0.08, 0.2)
_HOST_JITTER = _Jitter(0.15, 0.4, 20.0)  # host timings vary with caches, clock speeds and other processes

_CHECK_HOST = "Check its CPUs, and work that only it does (logging, saving, garbage collection)."
_ADVICE_BY_CAUSE = {
    "compute": "Check its device for throttling or errors, and whether it is given larger batches than its peers.",
    "data loading": "Check the disk or shard that it reads, and its DataLoader workers.",
    "host time outside operators": _CHECK_HOST,
    "host time, which leaves its device idle": _CHECK_HOST,
    "copies, or gaps between kernels that were launched in time": (
        "Check its link to the host, and look for other processes on its device."
    ),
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
    fast_groups = [group for stage in np.unique(work.stage) if (group := _fast_minority(work, stage)) is not None]

    def of_peers(values: Matrix) -> Matrix:
        result = work.typical_of_stage(values)
        for group in fast_groups:
            result[work.stage == work.stage[group[0]]] = typical(values[group])
        return result

    def beyond_peers(values: Matrix) -> Matrix:
        return np.asarray(values - np.where(alone_in_stage, typical(values), of_peers(values)))

    excesses = [work.compute - of_peers(work.compute), beyond_peers(work.loading)]
    excesses.append(beyond_peers(work.idle - work.loading))
    # With a single step, only compute counts: ranks enter it at different times, which distorts their idle time.
    excess = sum(excesses[1:], excesses[0]) if work.step_count > 1 else excesses[0]
    # Waiting for a core leaves a device idle, but cannot lengthen its kernels.
    excused = np.minimum(work.starved, (excess - excesses[0]).clip(min=0)) if work.on_device else work.starved
    margin = excess - excused - _threshold(work, work.time, work.own - excess)
    stands_out = margin > 0
    cost = np.where(_is_persistent(margin, excess), excess.mean(axis=1), 0)
    worst = int(cost.argmax())
    if cost[worst] <= 0 or np.delete(work.waits, worst, axis=0).mean(axis=1).max() < cost[worst] / 2:
        return
    slow = work.ranks[cost >= cost[worst] / 2].tolist()
    by_cause = [float(each[worst].mean()) for each in excesses]
    if work.on_device:  # a device may idle while its host is inside operators, or for a cause that is not the host
        not_host = work.copies + (work.idle_cause(QUEUED) - work.idle_cause(QUEUED_UNKNOWN))
        not_host_ms = float(beyond_peers(not_host)[worst].mean())
        by_cause[2:] = 0.0, by_cause[2] - not_host_ms, not_host_ms
    cause = list(_ADVICE_BY_CAUSE)[int(np.argmax(by_cause))]
    message = (
        f"{name_numbers('Rank', slow)} {'is' if len(slow) == 1 else 'are'} slow in {cause}: "
        f"{work.own[worst].mean():,.1f} ms a step apart from communication, against "
        f"{(work.own - excess)[worst].mean():,.1f} ms on other ranks, "
        f"in {int(stands_out[worst].sum())} of {work.step_count} steps."
    )
    message += _delay_chain(slow, matched, float(cost[worst]) * work.step_count)
    for group in fast_groups:
        if work.stage[group[0]] == work.stage[worst]:
            fast = name_numbers("rank", sorted(work.ranks[group].tolist()))
            message += f" As these are the majority, {fast} may instead have been given less work."
    yield Finding("slow_rank", slow, float(cost[worst]), message, _ADVICE_BY_CAUSE[cause])


def _fast_minority(work: Workload, stage: int) -> Ints | None:
    """Returns the rows of a stage's ranks that steadily wait for most of the others, whose median is then slow."""
    rows = np.flatnonzero(work.stage == stage)
    if not work.on_device or work.step_count < 2 or len(rows) < 3:
        return None
    rows = rows[np.argsort(work.own[rows].mean(axis=1))]
    fast, slow = np.split(rows, [int(np.diff(work.own[rows].mean(axis=1)).argmax()) + 1])
    fast_ms = work.own[fast].max(axis=0)
    gap = work.own[slow].min(axis=0) - fast_ms
    is_apart = gap > _threshold(work, work.time[rows].mean(axis=0), fast_ms)
    waits = work.waits[fast].min(axis=0) - typical(work.waits[slow]) > gap / 2
    return fast if len(fast) < len(slow) and (is_apart & waits).mean() >= _MIN_SHARE_OF_STEPS else None


def _is_persistent(margin: Matrix, excess: Matrix) -> Mask:
    """Tells for each rank whether it stands out often enough. `margin` is by how much its excess passes jitter."""
    stands_out = margin > 0
    share = stands_out.mean(axis=1)
    # A few exceptions must not hide a slow rank. Ranks that take turns are uneven work instead.
    rivals = ~stands_out @ (excess * stands_out).max(axis=0)
    in_most = (share > 0.5) & (margin.mean(axis=1) > 0) & (rivals < _MAX_RIVAL_SHARE * excess.sum(axis=1))
    return np.asarray((share >= _MIN_SHARE_OF_STEPS) | in_most)


def _delay_chain(slow: list[int], matched: Matched, total_ms: float) -> str:
    """Returns a sentence that names the ranks that the slow ones delay, directly and through other process groups."""
    reached, frontier, hops = set(slow), set(slow), []
    while frontier:
        by_axis: dict[str, set[int]] = {}
        for rank in frontier:
            for column, delay in matched.delays.get(rank, {}).items():
                if delay.ms > total_ms / 3 and delay.waiters - reached:
                    by_axis.setdefault(column, set()).update(delay.waiters - reached)
        frontier = set().union(*by_axis.values())
        reached |= frontier
        if frontier:
            delayed = (f"{name_numbers('rank', ranks)} ({WAIT_NAMES[column]})" for column, ranks in by_axis.items())
            hops.append(" and ".join(delayed))
    subject = "It delays" if len(slow) == 1 else "They delay"
    return f" {subject} {', and through them '.join(hops)}." if hops else ""


def stage_imbalance(work: Workload) -> Iterator[Finding]:
    """Finds a pipeline stage that computes for much longer than the others."""
    stages, first_rank = np.unique(work.stage, return_index=True)
    if len(stages) < 2:
        return
    compute, starved = (work.typical_of_stage(each)[first_rank] for each in (work.compute, work.starved_compute))
    heaviest = int(compute.mean(axis=1).argmax())
    others = np.delete(compute, heaviest, axis=0).mean(axis=0)
    stands_out = compute[heaviest] - starved[heaviest] - others > _threshold(work, work.time.mean(axis=0), others)
    if stands_out.mean() >= _MIN_SHARE_OF_STEPS:
        stage = int(stages[heaviest])
        position = ", the last," if heaviest == len(stages) - 1 else ""
        message = (
            f"Pipeline stage {stage}{position} computes for "
            f"{compute[heaviest].mean():,.1f} ms a step, and the other stages for {others.mean():,.1f} ms."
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
    stands_out = (residual - work.starved_compute).max(axis=0) > _threshold(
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
