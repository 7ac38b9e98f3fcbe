"""The lines on the whole run and its findings, which the summary and `status` share."""

from proflaunch.analysis.run.wording import duration, ms_text, numbered
from proflaunch.analysis.summaries import AutoWindow, Finding, JobSummary, RunSummary, StuckRanks
from proflaunch.ranges import name_numbers
from proflaunch.reports.names import PART_NAMES, finding_title

_CHANGES_SHOWN = 3
OF_THE_WHOLE_RUN = ("stall", "periodic_steps", "slowdown_over_time", "gc_pauses", "recompiling", "cpu_starved")


def whole_run_lines(run: RunSummary) -> list[str]:
    figures = f"median {ms_text(run.median_ms)}, longest {ms_text(run.longest_ms)} in step {run.longest_step}"
    rates = {"samples": run.samples_per_s, "tokens": run.tokens_per_s}
    facts = [f"{rate_text(rate)} {unit} a second" for unit, rate in rates.items() if rate]
    facts += [f"start-up {duration(run.start_up_s * 1e3)}", f"{run.steps:,} of {run.total_steps:,} steps counted"]
    return [f"The whole run takes {ms_text(run.mean_ms)} a step ({figures})", f"  {'; '.join(facts)}"]


def own_findings(job: JobSummary) -> list[Finding]:
    """Returns the findings without the profiler's overhead, which is no fault of the job's."""
    return [each for each in job.findings if each.kind != "profiler_overhead"]


def in_shown_order(job: JobSummary) -> list[Finding]:
    """The profiler's overhead is last, so the others have the same numbers wherever they are shown."""
    own = own_findings(job)
    return own + [each for each in job.findings if each not in own]


def cost_text(finding: Finding, is_watched: bool) -> tuple[str, str]:
    """Returns the figure, and what it means."""
    if finding.kind == "compute_bound":  # its cost is not the compute, but what the best fix can save
        return f"up to {ms_text(finding.cost_ms)}", "a step to save"
    is_of_run = is_watched and finding.kind in OF_THE_WHOLE_RUN
    return ms_text(finding.cost_ms), "a step over the whole run" if is_of_run else "a step"


def finding_heading(number: int, finding: Finding, is_watched: bool) -> str:
    cost = "" if finding.kind == "hang" else f": {' '.join(cost_text(finding, is_watched))}"
    return f"{number}. {finding_title(finding.kind)}{cost} [{finding.kind}]"


def without_slow_steps_text(job: JobSummary) -> str:
    """Says which steps the usual step leaves out, and what the files have in its place; or returns ""."""
    if not (usual := job.usual):
        return ""
    slow = set(usual.slow_steps)
    numbers = [str(number) for number, each in enumerate(in_shown_order(job), 1) if slow.intersection(each.steps)]
    see = f" (see finding {' and '.join(numbers)})" if numbers else ""
    return (
        f"Without the slow {numbered('step', usual.slow_steps)}{see}. "
        f"With {'them' if len(slow) > 1 else 'it'}, as in the CSVs: {ms_text(usual.with_slow_ms)}."
    )


def with_slow_steps_text(job: JobSummary) -> str:
    return f"These figures include the slow {numbered('step', job.usual.slow_steps)}." if job.usual else ""


def finding_text(finding: Finding, hang: list[StuckRanks]) -> list[str]:
    """Returns the message with its place in the code, and a line for each place at which ranks hang."""
    text = finding.message
    for group in hang:
        text = text.replace(f" {group.text}", f"\n{group.text}")
    if finding.where and finding.where[0] not in f"{text} {finding.advice}":
        text += f" See {finding.where[0]}."
    return text.split("\n")


def advice_lines(finding: Finding) -> list[str]:
    """Returns a line for each change to try."""
    fixes = [
        each.text + (f" Saves at most {ms_text(each.saves_at_most_ms)}." if each.saves_at_most_ms else "")
        for each in finding.fixes
    ]
    return fixes or list(filter(None, [finding.advice]))


def window_text(window: AutoWindow) -> str:
    text = f"{window.name} ({name_numbers('step', window.steps)}) takes {ms_text(window.mean['time'])} a step"
    if not window.against:
        return text
    parts = sorted((part for part in window.changes if part in PART_NAMES), key=lambda part: -abs(window.changes[part]))
    changes = ", ".join(f"{PART_NAMES[part]} {window.changes[part]:+,.1f}" for part in parts[:_CHANGES_SHOWN])
    return f"{text}, {window.changes['time']:+,.1f} ms against {window.against}: {changes}"


def overhead_text(job: JobSummary) -> str:
    """Returns what the profiler adds to a step, with the figure of the finding `profiler_overhead`, or ""."""
    if job.overhead_ms is None or not job.baseline_ms:
        return ""
    without = f"{ms_text(job.baseline_ms)} that nearby steps take without it"
    if any(finding.kind == "profiler_overhead" for finding in job.findings):
        return f"Adds {ms_text(job.overhead_ms)} ({job.overhead_ms / job.baseline_ms:.0%}) to the {without}."
    # The difference is small, within the steps' spread, or has another cause.
    return f"No clear overhead on the {without}."


def rate_text(per_s: float) -> str:
    return f"{per_s:,.0f}" if per_s >= 100 else f"{per_s:.3g}"
