"""Merges rank summaries into the job summary."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median, median_low

from proflaunch.analysis.job.causes.advice import write_advice
from proflaunch.analysis.job.causes.bandwidth import bandwidths
from proflaunch.analysis.job.causes.tables import explain
from proflaunch.analysis.job.findings import diagnose
from proflaunch.analysis.job.late_start import find_late_start
from proflaunch.analysis.job.layout import job_layout
from proflaunch.analysis.job.matching import match_exchanges
from proflaunch.analysis.job.reduced.ranks import ReducedRanks
from proflaunch.analysis.job.stages import stage_figures
from proflaunch.analysis.job.waiting_kernels import waiting_kernel_warnings
from proflaunch.analysis.job.warnings import job_warnings
from proflaunch.analysis.options import Options
from proflaunch.analysis.run.summary import Judged, add_throughput, judge_run
from proflaunch.analysis.run.watched import Watched
from proflaunch.analysis.run.window import profiler_cost, untypical_window
from proflaunch.analysis.summaries import (
    AutoWindow,
    CommunicationRow,
    JobSummary,
    RankSummary,
    Step,
    UsualSteps,
    mean_parts,
)
from proflaunch.errors import ProflaunchError
from proflaunch.notices import Notice
from proflaunch.ranges import format_ranges, in_ranges, name_numbers, parse_ranges


def summarize_job(
    summaries: Sequence[RankSummary] | ReducedRanks,
    options: Options,
    warnings: Iterable[Notice] = (),
    exact_dims: bool = False,
    watched: Watched | None = None,
) -> JobSummary:
    """With no `summaries`, the result has the whole run alone."""
    reduced = summaries if isinstance(summaries, ReducedRanks) else ReducedRanks.of(summaries)
    reduced.collectives.close_all()
    reduced.ranks.sort(key=lambda rank: rank.rank)
    ranks = reduced.ranks
    watched = watched or Watched()
    judged = judge_run(watched.series, options) if watched.series else None
    job = _profiled_steps(reduced, options, warnings, exact_dims) if ranks else _no_steps(options, warnings)
    job.warnings += watched.warnings
    job.has_given_dims = bool(options.dims)
    job.windows = _against_first(watched.windows, job if ranks and watched.lead is not None else None)
    if judged:
        _add_whole_run(job, judged, watched.lead)
    elif job.unprofiled_step_ms:  # the median, so that a one-off stall is not counted as overhead
        job.overhead_ms = median_low(job.step_times().values()) - job.unprofiled_step_ms
    if ranks:
        matched = match_exchanges(job, reduced.collectives.closed.groups)
        job.transfers, job.stage_figures = matched.transfers, stage_figures(job, reduced)
        job.warnings += [*job_warnings(job), *matched.warnings]
        job.explanation = explain(job, reduced, set(job.averaged_steps), options.peak_tflops)
        job.explanation.bandwidths = bandwidths(job, reduced.collectives.closed.kinds)
        job.usual = _usual_steps(job, reduced, judged, options.peak_tflops) if judged else None
        findings, job.slowdown = diagnose(job, reduced, matched, judged, options.peak_tflops)
        job.findings += findings
    for finding in job.findings:
        write_advice(finding)
    job.findings.sort(key=lambda finding: -finding.cost_ms)
    if watched.hang:
        job.findings.insert(0, watched.hang.finding)
        job.hang = watched.hang.groups
    return job


def _add_whole_run(job: JobSummary, judged: Judged, lead: int | None) -> None:
    job.run, job.step_series, job.findings = judged.summary, judged.series, list(judged.findings)
    if job.run and judged.series.ranks:
        add_throughput(job.run, judged.series, job.dims, job.inferred_dims)
    times = job.step_times()
    if overhead := profiler_cost(judged, times):
        job.near_window_ms, job.overhead_ms = overhead.unprofiled_ms, overhead.profiled_ms - overhead.unprofiled_ms
    if lead is not None:
        job.warnings += untypical_window(
            judged, times, lead, {step.number for rank in job.ranks for step in rank.steps}
        )


def _usual_steps(
    job: JobSummary, reduced: ReducedRanks, judged: Judged, peak_tflops: float | None
) -> UsualSteps | None:
    slow = [number for number in job.averaged_steps if number < len(judged.is_slow) and judged.is_slow[number]]
    usual = set(job.averaged_steps) - set(slow)
    if not (slow and usual):
        return None
    steps = [step for rank in job.ranks for step in rank.steps if step.number in usual]
    means = mean_parts(steps), _mean_idle_causes(steps), _mean_communication(steps)
    return UsualSteps(sorted(usual), slow, job.mean["time"], *means, explain(job, reduced, usual, peak_tflops))


def _against_first(windows: list[AutoWindow], scheduled: JobSummary | None) -> list[AutoWindow]:
    if not windows:
        return []
    first = AutoWindow(name_numbers("step", scheduled.averaged_steps), [], scheduled.mean) if scheduled else windows[0]
    for window in windows:
        if window is not first:
            window.against = first.name
            window.changes = {part: window.mean.get(part, 0.0) - ms for part, ms in first.mean.items()}
    return windows


def _no_steps(options: Options, warnings: Iterable[Notice]) -> JobSummary:
    return JobSummary([], "", None, dict(options.dims), [], {}, [], {}, {}, [], None, False, list(warnings))


def _profiled_steps(
    reduced: ReducedRanks, options: Options, warnings: Iterable[Notice], exact_dims: bool
) -> JobSummary:
    ranks = reduced.ranks
    chosen = _choose_steps(ranks, options.steps)
    late_warnings = []
    if (late := find_late_start(ranks)) and late.step in chosen:
        is_left_out = options.steps is None and max(chosen) > late.step
        chosen -= {late.step} if is_left_out else set()
        late_warnings.append(late.warning(is_left_out))
    steps = [step for rank in ranks for step in rank.steps if step.number in chosen]
    waiting_kernels = waiting_kernel_warnings(reduced.kernels.values())
    world_size = next((rank.world_size for rank in ranks if rank.world_size), None)
    layout = job_layout(ranks, world_size, options.dims, exact_dims, bool(waiting_kernels))
    unprofiled = [rank.unprofiled_step_ms for rank in ranks if rank.unprofiled_step_ms]
    return JobSummary(
        ranks=ranks,
        structure_lines=reduced.structure_lines,
        clock=" and ".join(sorted({rank.clock for rank in ranks})),
        world_size=world_size,
        dims=layout.dims,
        inferred_dims=[name for name in layout.dims if name in layout.inferred],
        stages=layout.stages,
        averaged_steps=sorted(chosen),
        mean=mean_parts(steps),
        idle_causes=_mean_idle_causes(steps),
        sources=_mean_communication(steps),
        unprofiled_step_ms=median(unprofiled) if unprofiled else None,
        waits_are_visible=all(rank.waits_are_visible for rank in ranks),
        warnings=[
            *warnings,
            *merge_warnings({rank.rank: rank.warnings for rank in ranks}),
            *late_warnings,
            *waiting_kernels,
            *layout.warnings,
            *_unrecorded_steps(options.steps, chosen),
        ],
    )


def merge_warnings(by_rank: dict[int, list[Notice]]) -> list[Notice]:
    """Returns each distinct warning once, prefixed with its ranks unless every rank has it."""
    ranks_of = defaultdict(set)
    for rank, notices in by_rank.items():
        for notice in notices:
            ranks_of[notice].add(rank)
    return [
        notice
        if len(ranks) == len(by_rank)
        else replace(notice, message=f"{name_numbers('rank', ranks)}: {notice.message}")
        for notice, ranks in ranks_of.items()
    ]


def _choose_steps(ranks: Sequence[RankSummary], wanted: str | None) -> set[int]:
    numbers = {step.number for rank in ranks for step in rank.steps}
    if wanted is None:
        return numbers
    ranges = parse_ranges(wanted)
    if chosen := {number for number in numbers if in_ranges(number, ranges)}:
        return chosen
    raise ProflaunchError(f"none of the steps {wanted} was recorded. Choose from {format_ranges(numbers)}.")


def _unrecorded_steps(wanted: str | None, chosen: set[int]) -> Iterable[Notice]:
    if wanted and any(len(each) > sum(number in each for number in chosen) for each in parse_ranges(wanted)):
        message = f"steps {wanted} were requested, but only {format_ranges(chosen)} of them were recorded and averaged."
        yield Notice.of("steps_unrecorded", message)


def _mean_idle_causes(steps: Sequence[Step]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for step in steps:
        for cause, ms in step.idle_causes.items():
            totals[cause] += ms / len(steps)
    return dict(totals)


def _mean_communication(steps: Sequence[Step]) -> list[CommunicationRow]:
    means: dict[tuple[str, str, str], CommunicationRow] = {}
    for step in steps:
        for row in step.sources:
            key = row.column, row.label, row.evidence
            mean = means.get(key) or means.setdefault(key, CommunicationRow(*key))
            mean.ms += row.ms / len(steps)
            mean.hidden_ms += row.hidden_ms / len(steps)
            mean.calls += row.calls / len(steps)
            mean.waits += row.waits / len(steps)
            mean.nbytes += row.nbytes / len(steps)
            mean.shortest_ms = min(filter(None, (mean.shortest_ms, row.shortest_ms)), default=None)
    return sorted(means.values(), key=lambda row: -row.ms)
