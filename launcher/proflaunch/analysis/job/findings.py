"""The findings: what slows the job, why, and what it costs per step. `diagnose` lists those of the profiled steps,
and analysis/run/summary.py those of the whole run.

To add one, write a function that yields a Finding, list it in `diagnose`, and add its row to docs/findings.md.
"""

from collections.abc import Iterator

import numpy as np

from proflaunch.analysis import causes
from proflaunch.analysis.job.causes.advice import suggest
from proflaunch.analysis.job.causes.bandwidth import slow_link
from proflaunch.analysis.job.causes.evidence import MIN_SHARE, Evidence, notable_lines
from proflaunch.analysis.job.causes.idle import idle_findings
from proflaunch.analysis.job.causes.tables import by_function, function_of, named_work
from proflaunch.analysis.job.causes.waits import wait_findings
from proflaunch.analysis.job.matching import Matched
from proflaunch.analysis.job.reduced.ranks import ReducedRanks
from proflaunch.analysis.job.stragglers import slow_rank, slowdown, stage_imbalance, uneven_work
from proflaunch.analysis.job.workload import Workload
from proflaunch.analysis.run.summary import Judged
from proflaunch.analysis.run.window import profiler_cost
from proflaunch.analysis.run.wording import ms_text, numbered, short_name, some_steps
from proflaunch.analysis.summaries import Finding, JobSummary

_NOTABLE_FAULT_SHARE = 0.02
_PAUSES = ("gc_pauses", "recompiling")


def diagnose(
    job: JobSummary, reduced: ReducedRanks, matched: Matched, judged: Judged | None, peak_tflops: float | None
) -> tuple[list[Finding], float]:
    """Returns the findings of the profiled steps, and the slowdown caused by uneven ranks."""
    if not (job.common_steps() and job.mean["time"] and job.waits_are_visible):
        return [], 1.0
    # A stall in one of three steps would otherwise pass for a third of every step.
    work = Workload(job, set(np.flatnonzero(judged.is_slow).tolist()) if judged else ())
    if not work.time.any():
        return [], 1.0
    evidence, of_ranks = Evidence(job, reduced, work, peak_tflops), list(slow_link(job))
    if work.is_comparable:  # these compare ranks, and are in stragglers.py
        of_ranks += [*(_with_lines(each, evidence) for each in slow_rank(work, matched)), *stage_imbalance(work)]
        of_ranks += uneven_work(work)
    of_run = judged.findings if judged else []
    has_late_rank = any(
        each.ranks and each.cost_ms > _NOTABLE_FAULT_SHARE * evidence.step_ms for each in of_ranks + of_run
    )
    of_parts = []
    for finding, column in (*((each, "") for each in idle_findings(evidence)), *wait_findings(evidence, has_late_rank)):
        finding.fixes = suggest(evidence, finding, column)
        of_parts.append(finding)
    # The host's time around many small calls goes away with them.
    callers = {line for each in of_parts if each.kind == "small_collectives" for line in each.where}
    of_parts = [each for each in of_parts if each.kind != "host_bound" or not (each.where and callers >= {*each.where})]
    if judged:
        of_ranks, of_parts = (
            [each for each in found if not _is_explained(each, work, judged)] for found in (of_ranks, of_parts)
        )
    faults = [each for each in of_ranks + of_run if each.kind != "cpu_starved"]
    of_parts += _compute_bound(evidence, faults, of_parts)
    for finding in of_parts:
        finding.message += _steps_remark(job, work)
    return [*of_ranks, *of_parts, *_profiler_overhead(evidence, judged)], slowdown(Workload(job))


def _steps_remark(job: JobSummary, work: Workload) -> str:
    """Returns a sentence on why the findings' figures differ from the means in the files, if they do."""
    if job.usual and work.numbers == job.usual.steps:
        return f" This leaves out the slow {numbered('step', job.usual.slow_steps)}."
    if work.numbers == job.averaged_steps:
        return ""
    return f" These figures are of {some_steps(work.numbers)} only, as some ranks lack other steps."


def _with_lines(finding: Finding, evidence: Evidence) -> Finding:
    """Adds the lines on which the slow rank is idle for longer than a typical one."""
    lines = by_function((each.line, each.ms) for each in evidence.typical.idle_by_line)
    usual = {function_of(line): ms for line, ms in lines}
    own = by_function((each.line, each.ms) for each in evidence.of_rank(finding.ranks[0]).idle_by_line)
    finding.where = notable_lines(
        [(line, ms - usual.get(function_of(line), 0)) for line, ms in own], 4 * finding.cost_ms
    )
    finding.message += f" Its extra time is at {finding.where[0]}." if finding.where else ""
    return finding


def _is_explained(finding: Finding, work: Workload, judged: Judged) -> bool:
    """Tells whether a finding of the whole run names the same cause more exactly."""
    if finding.kind in _PAUSES:
        return True  # the whole run shows whether they recur
    if finding.kind not in ("slow_rank", "host_bound", "uneven_work"):
        return False
    paused_ms = sum(judged.paused_ms[step] for step in work.numbers if step < len(judged.paused_ms)) / work.step_count
    for other in judged.findings:
        if other.kind in _PAUSES and finding.kind != "host_bound" and paused_ms > finding.cost_ms / 2:
            return True
        if other.kind == "slowdown_over_time" and other.steps[0] <= work.numbers[0] <= other.steps[1]:
            has_same_line = bool(set(finding.where[:1]) & set(other.where))
            if has_same_line or (finding.kind == "slow_rank" and finding.ranks == other.ranks):
                return True
    return False


def _compute_bound(evidence: Evidence, faults: list[Finding], of_parts: list[Finding]) -> Iterator[Finding]:
    """Yields `compute_bound` if compute is the largest part of a job with no fault.

    Its cost is what its best fix can save. In any other job, its fixes are added to the largest of `of_parts`.
    """
    work, finding = evidence.work, Finding("compute_bound", [], 0.0, "")
    compute_ms = float(work.compute.mean())
    is_largest = compute_ms >= max(work.idle.mean(), work.waits.mean())
    if not is_largest or sum(each.cost_ms for each in faults) > _NOTABLE_FAULT_SHARE * evidence.step_ms:
        for largest in sorted(of_parts, key=lambda each: -each.cost_ms)[:1]:
            largest.fixes += suggest(evidence, finding, with_fallback=False)
    elif fixes := suggest(evidence, finding):
        finding.fixes = sorted(fixes, key=lambda each: -each.saves_at_most_ms)
        finding.cost_ms = finding.fixes[0].saves_at_most_ms
        top = ", ".join(f"{short_name(each.name)} {ms_text(each.ms)}" for each in named_work(evidence.tables)[:3])
        finding.message = f"Compute takes {evidence.share(compute_ms)} of the step. The largest are {top}."
        phases = evidence.tables.phases if finding.fixes[0].rule == "generation" else []
        finding.where = [each.line for each in phases if each.line][:1]
        yield finding


def _profiler_overhead(evidence: Evidence, judged: Judged | None) -> Iterator[Finding]:
    cost, unprofiled = evidence.job.overhead_ms, evidence.job.baseline_ms
    if judged and not ((overhead := profiler_cost(judged, evidence.job.step_times())) and overhead.is_beyond_spread):
        return
    if cost and unprofiled and cost > MIN_SHARE * (unprofiled + cost):
        keys = {causes.STACKS: "profile.with_stack", causes.SHAPES: "profile.record_shapes"}
        costly = " and ".join(key for fact, key in keys.items() if fact in evidence.facts)
        yield Finding(
            "profiler_overhead",
            [],
            cost,
            f"The profiler makes a step {cost / unprofiled:.0%} longer, so the times of the step's parts are too high.",
            "The job pays this only in the profiled steps." + f" To lower it, turn off {costly}." * bool(costly),
        )
