"""Says what is slow, why, and what it costs a step."""

from collections.abc import Iterator

from proflaunch.analysis.job.matching import Matched
from proflaunch.analysis.job.stragglers import find_stragglers, slowdown
from proflaunch.analysis.job.workload import Workload, typical
from proflaunch.analysis.parts import WAITS
from proflaunch.analysis.summaries import Finding, JobSummary

_NOTABLE = 0.1  # of the step
_NOTABLE_HOST_IDLE = 0.2

_HOW_TO_HIDE = {
    "dp_wait": "Overlap the gradient reduction with backward, or accumulate more micro-batches for each.",
    "op_wait": "Prefetch parameters, shard over fewer ranks, or use larger micro-batches.",
    "mp_wait": "Lower the tensor-parallel degree, keep its group within a node, or overlap it with the products.",
    "sp_wait": "Lower the tensor-parallel degree, or overlap its gathers with the products.",
    "pp_wait": "Shrink the bubble with more micro-batches, an interleaved schedule or fewer stages.",
    "cp_wait": "Lower the context-parallel degree, or overlap the exchange with attention.",
    "ep_wait": "Keep the expert group within a node, or overlap dispatch with other work.",
}


def diagnose(job: JobSummary, matched: Matched) -> tuple[list[Finding], float]:
    """The findings, most costly first, and the slowdown."""
    work = Workload(job)
    if not (work.step_count and job.mean["time"] and job.waits_are_visible):
        return [], 1.0
    findings = [
        *find_stragglers(work, matched, job.clock),
        *_input_bound(work),
        *_host_bound(work, job.clock),
        *_exposed_communication(job, work),
        *_profiler_overhead(job, work),
    ]
    return sorted(findings, key=lambda finding: -finding.cost_ms), slowdown(work)


def _input_bound(work: Workload) -> Iterator[Finding]:
    loading, time = work.loading.mean(axis=1), float(work.time.mean())
    if loading.mean() > _NOTABLE * time:
        yield Finding(
            "input_bound",
            work.ranks[loading > _NOTABLE * time].tolist(),
            float(loading.mean()),
            f"Waiting for the DataLoader takes {loading.mean() / time:.0%} of the step.",
            "Raise num_workers and prefetch_factor, or prepare the data beforehand.",
        )


def _host_bound(work: Workload, clock: str) -> Iterator[Finding]:
    idle, time = float(typical((work.idle - work.loading - work.copies).mean(axis=1))), float(work.time.mean())
    if idle > _NOTABLE_HOST_IDLE * time:
        what = "The device has nothing to run" if clock == "device" else "A typical rank is outside every operator"
        advice = "Use larger micro-batches or torch.compile, and take out syncs such as .item() and logging."
        yield Finding("host_bound", [], idle, f"{what} for {idle / time:.0%} of the step.", advice)


def _exposed_communication(job: JobSummary, work: Workload) -> Iterator[Finding]:
    """Only what would be left with no rank late, since the other findings answer for that."""
    transfers = {each.column: each for each in job.transfers}
    for column in (column for column in WAITS if job.mean[column] > _NOTABLE * job.mean["time"]):
        cost = float(work.part(column).min(axis=0).mean())
        evidence = "on the rank that waits least" if len(work.ranks) > 1 else "waiting for peers included"
        if (matched := transfers.get(column)) and column != "pp_wait":
            # Sends and broadcasts are not matched, so all of their time stays.
            in_flight = sum(source.ms + source.hidden_ms for source in job.sources if source.column == column)
            if (without_waiting := max(matched.transfer_ms, in_flight - matched.waiting_ms)) < cost:
                cost, evidence = without_waiting, "not counting waiting for peers"
        if cost > _NOTABLE * job.mean["time"]:
            message = f"{column} takes {cost / job.mean['time']:.0%} of the step, {evidence}."
            yield Finding("exposed_communication", [], cost, message, _HOW_TO_HIDE[column])


def _profiler_overhead(job: JobSummary, work: Workload) -> Iterator[Finding]:
    unprofiled, profiled = job.unprofiled_step_ms, float(typical(work.time.mean(axis=0)))  # not a one-off stall
    if unprofiled and (cost := profiled - unprofiled) > _NOTABLE * profiled:
        yield Finding(
            "profiler_overhead",
            [],
            cost,
            f"The median profiled step is {cost / unprofiled:.0%} longer than the rest, so the figures are too high.",
            "Turn off stacks, shapes and memory if they are on. For ND, add compare's --step-trainer column.",
        )
