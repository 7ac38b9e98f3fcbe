"""The lines on the whole run and its findings, which the summary and `status` share."""

from proflaunch.analysis.run.wording import duration, ms_text
from proflaunch.analysis.summaries import AutoWindow, Finding, JobSummary, RunSummary, StuckRanks
from proflaunch.ranges import name_numbers
from proflaunch.reports.part_names import PART_NAMES, finding_title

_CHANGES_SHOWN = 3
OF_THE_WHOLE_RUN = ("stall", "periodic_steps", "slowdown_over_time", "gc_pauses", "recompiling", "cpu_starved")


def whole_run_lines(run: RunSummary) -> list[str]:
    figures = f"median {ms_text(run.median_ms)}, longest {ms_text(run.longest_ms)} in step {run.longest_step:,}"
    rates = {"samples": run.samples_per_s, "tokens": run.tokens_per_s}
    facts = [f"{rate_text(rate)} {unit} a second" for unit, rate in rates.items() if rate]
    facts += [f"start-up {duration(run.start_up_s * 1e3)}", f"{run.steps:,} of {run.total_steps:,} steps counted"]
    return [f"The whole run takes {ms_text(run.mean_ms)} a step ({figures})", f"  {'; '.join(facts)}"]


def finding_heading(number: int, finding: Finding, is_watched: bool) -> str:
    cost = "" if finding.kind == "hang" else f": {ms_text(finding.cost_ms)} a step"
    if finding.kind == "compute_bound":  # its cost is not the compute, but what the best fix can save
        cost = f": up to {ms_text(finding.cost_ms)} a step to save"
    basis = " over the whole run" if is_watched and finding.kind in OF_THE_WHOLE_RUN else ""
    return f"{number}. {finding_title(finding.kind)}{cost}{basis} [{finding.kind}]"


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
