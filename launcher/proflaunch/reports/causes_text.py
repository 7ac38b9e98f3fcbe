"""The summary's lines on what the step's parts are made of: top kernels and operators, phases, and FLOP/s."""

from collections.abc import Iterator

from proflaunch.analysis.causes import ASCEND, KERNEL, NO_OPERATOR, OPERATOR, REMAINDER, Explanation, Flops
from proflaunch.analysis.job.causes.tables import work_of_step
from proflaunch.analysis.parts import COPIES, IDLE, LATE, PAUSES, QUEUED, QUEUED_UNKNOWN
from proflaunch.analysis.run.wording import ms_text, short_name, upper_first
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.names import IDLE_CAUSE_NAMES, idle_cause_name
from proflaunch.reports.run_text import rate_text

_SHOWN = 3
_MIN_PHASE_SHARE, _MIN_COVER = 0.01, 0.05


def main_idle_causes(job: JobSummary, least_share: float = 0.001) -> dict[str, float]:
    """Returns the causes of idle that are worth showing, by their names, the largest first. No two overlap."""
    ms = {cause: job.idle_causes.get(cause, 0.0) for cause in IDLE_CAUSE_NAMES}
    ms[QUEUED] -= ms[QUEUED_UNKNOWN]
    ms[LATE] = job.idle_causes.get(LATE, job.mean[IDLE] - ms[COPIES]) - sum(ms[cause] for cause in PAUSES)
    least_ms = max(0.0005, least_share * job.mean["time"])
    shown = sorted((cause for cause in ms if ms[cause] >= least_ms), key=lambda cause: -ms[cause])
    return {idle_cause_name(cause, job.clock): ms[cause] for cause in shown}


def cause_lines(job: JobSummary) -> Iterator[tuple[str, str]]:
    """Yields each line's label and text."""
    tables = job.explanation
    yield "Operators", _top_work(tables, OPERATOR)
    lacks_list = job.clock == "device" and not tables.kernels and ASCEND in job.ranks[0].causes.facts
    yield (
        "Kernels",
        "They are unknown without the capture's kernel_details.csv." if lacks_list else _top_work(tables, KERNEL),
    )
    phases = [
        each for each in tables.phases if each.name != REMAINDER and each.ms > _MIN_PHASE_SHARE * job.mean["time"]
    ]
    yield "Phases", ", ".join(f"{short_name(each.name)} {ms_text(each.ms)}" for each in phases[:_SHOWN])
    yield "FLOP/s", _flops_text(tables.flops) if tables.flops else ""


def _top_work(tables: Explanation, level: str) -> str:
    rows = [each for each in work_of_step(tables, level) if each.name not in (REMAINDER, NO_OPERATOR)]
    return ", ".join(f"{short_name(each.name)} {ms_text(each.ms)} ({each.calls:,.0f}x)" for each in rows[:_SHOWN])


def _flops_text(flops: Flops) -> str:
    if flops.tflops is None:
        return upper_first(flops.note)
    if flops.cover < _MIN_COVER:
        return f"Unknown: only {flops.cover:.0%} of compute is matmuls of known shape. Graphs and fusion hide shapes."
    rate = f"{rate_text(flops.tflops)} TFLOP/s" if flops.tflops >= 1 else f"{rate_text(flops.tflops * 1e3)} GFLOP/s"
    text = f"At least {rate} a rank"
    if flops.mfu is not None:
        text += f", or {flops.mfu:.1%} of the {flops.peak_type} peak of {flops.peak_tflops:,.0f} TFLOP/s (MFU)"
    return f"{text}; FLOPs were counted for {flops.cover:.0%} of compute. {flops.note}".strip()
