"""The findings: what slows the job, why, and what it costs per step. `diagnose` lists those of the profiled steps,
and analysis/run/summary.py those of the whole run.

To add one, write a function that yields a Finding, list it in `diagnose`, and add its row to docs/findings.md.
"""

from collections.abc import Iterator

import numpy as np

from proflaunch.analysis.job.matching import Matched
from proflaunch.analysis.job.stragglers import slow_rank, slowdown, stage_imbalance, uneven_work
from proflaunch.analysis.job.workload import Workload, typical
from proflaunch.analysis.parts import WAITS
from proflaunch.analysis.run.summary import Judged
from proflaunch.analysis.run.window import profiler_cost
from proflaunch.analysis.summaries import Finding, JobSummary

_MIN_SHARE = 0.1  # of the step; smaller costs are not reported
_MIN_HOST_IDLE_SHARE = 0.2

_ADVICE_BY_COLUMN = {
    "dp_wait": "Overlap the gradient reduction with backward, or accumulate more micro-batches per reduction.",
    "op_wait": "Prefetch parameters, shard over fewer ranks, or use larger micro-batches.",
    "mp_wait": "Lower the tensor-parallel degree, keep its group within a node, or overlap it with the matmuls.",
    "sp_wait": "Lower the tensor-parallel degree, or overlap its all-gathers with the matmuls.",
    "pp_wait": "Shrink the pipeline bubble with more micro-batches, an interleaved schedule or fewer stages.",
    "cp_wait": "Lower the context-parallel degree, or overlap its communication with attention.",
    "ep_wait": "Keep the expert group within a node, or overlap dispatch with other work.",
}


def diagnose(job: JobSummary, matched: Matched, judged: Judged | None) -> tuple[list[Finding], float]:
    """Returns the findings of the profiled steps, and the slowdown caused by uneven ranks."""
    if not (job.common_steps() and job.mean["time"] and job.waits_are_visible):
        return [], 1.0
    # A stall in one of three steps would otherwise pass for a third of every step.
    work = Workload(job, set(np.flatnonzero(judged.is_slow).tolist()) if judged else ())
    findings: list[Finding] = []
    if work.is_comparable:  # these compare ranks, and are in stragglers.py
        findings += slow_rank(work, matched)
        findings += stage_imbalance(work)
        findings += uneven_work(work)
    findings += _input_bound(work)
    findings += _host_bound(work)
    findings += _exposed_communication(job, work)
    findings += _profiler_overhead(job, work, judged)
    return [each for each in findings if not (judged and _is_explained(each, work, judged))], slowdown(Workload(job))


def _is_explained(finding: Finding, work: Workload, judged: Judged) -> bool:
    """Tells whether a finding of the whole run names the same cause more exactly."""
    if finding.kind not in ("slow_rank", "host_bound", "uneven_work"):
        return False
    paused_ms = sum(judged.paused_ms[step] for step in work.numbers if step < len(judged.paused_ms)) / work.step_count
    for other in judged.findings:
        if other.kind in ("gc_pauses", "recompiling") and paused_ms > finding.cost_ms / 2:
            return True
        is_in_slowdown = other.kind == "slowdown_over_time" and other.steps[0] <= work.numbers[0] <= other.steps[1]
        if is_in_slowdown and finding.kind == "slow_rank" and finding.ranks == other.ranks:
            return True
    return False


def _input_bound(work: Workload) -> Iterator[Finding]:
    loading, time = work.loading.mean(axis=1), float(work.time.mean())
    if loading.mean() > _MIN_SHARE * time:
        yield Finding(
            "input_bound",
            work.ranks[loading > _MIN_SHARE * time].tolist(),
            float(loading.mean()),
            f"Waiting for the DataLoader takes {loading.mean() / time:.0%} of the step.",
            "Raise num_workers and prefetch_factor, or preprocess the data offline.",
        )


def _host_bound(work: Workload) -> Iterator[Finding]:
    idle, time = float(typical((work.idle - work.loading - work.copies).mean(axis=1))), float(work.time.mean())
    if idle > _MIN_HOST_IDLE_SHARE * time:
        what = "The device has nothing to run" if work.on_device else "A typical rank runs no operator"
        advice = "Use larger micro-batches or torch.compile, and remove host-device syncs such as .item() and logging."
        yield Finding("host_bound", [], idle, f"{what} for {idle / time:.0%} of the step.", advice)


def _exposed_communication(job: JobSummary, work: Workload) -> Iterator[Finding]:
    """Reports the communication that would remain if no rank were late. The other findings cover late ranks."""
    transfers = {each.column: each for each in job.transfers}
    time = float(work.time.mean())
    for column in (column for column in WAITS if work.part(column).mean() > _MIN_SHARE * time):
        cost = float(work.part(column).min(axis=0).mean())
        evidence = "on the rank that waits least" if len(work.ranks) > 1 else "including waiting for peers"
        if (matched := transfers.get(column)) and column != "pp_wait":
            # Sends and broadcasts are not matched, so all of their time counts.
            in_flight = sum(source.ms + source.hidden_ms for source in job.sources if source.column == column)
            if (without_waiting := max(matched.transfer_ms, in_flight - matched.waiting_ms)) < cost:
                cost, evidence = without_waiting, "not counting waiting for peers"
        if cost > _MIN_SHARE * time:
            message = f"{column} takes {cost / time:.0%} of the step, {evidence}."
            yield Finding("exposed_communication", [], cost, message, _ADVICE_BY_COLUMN[column])


def _profiler_overhead(job: JobSummary, work: Workload, judged: Judged | None) -> Iterator[Finding]:
    # The median, so that a one-off stall is not counted as overhead.
    unprofiled, profiled = job.unprofiled_step_ms, float(typical(work.time.mean(axis=0)))
    if judged:
        overhead = profiler_cost(judged, job.step_times())
        if not (overhead and overhead.is_beyond_spread):
            return
        profiled, unprofiled, _ = overhead
    if unprofiled and (cost := profiled - unprofiled) > _MIN_SHARE * profiled:
        yield Finding(
            "profiler_overhead",
            [],
            cost,
            f"The median profiled step is {cost / unprofiled:.0%} longer than an unprofiled one, "
            "so the times of the step's parts are too high.",
            "The job pays this only in the window. Stacks, shapes and memory add to it, if they are recorded.",
        )
