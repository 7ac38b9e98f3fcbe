"""Merges rank summaries into the job's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, median, median_low

from proflaunch.analysis.dimensions import JobLayout, job_layout
from proflaunch.analysis.findings import diagnose
from proflaunch.analysis.matching import match_exchanges
from proflaunch.analysis.options import Options
from proflaunch.analysis.parts import COMPUTE, IDLE, PARTS, UNCLASSIFIED
from proflaunch.analysis.structure.stages import stage_figures
from proflaunch.analysis.summaries import JobSummary, RankSummary, Source, Step
from proflaunch.errors import Notice, ProflaunchError
from proflaunch.ranges import format_ranges, in_ranges, name_numbers, parse_ranges

_ODD_STEP_RATIO = 1.5
_JITTER_MS = 10
_NOTABLE_UNCLASSIFIED_SHARE = 0.02


def summarise_job(
    ranks: Sequence[RankSummary], options: Options, warnings: Iterable[Notice] = (), exact_dims: bool = False
) -> JobSummary:
    ranks = sorted(ranks, key=lambda rank: rank.rank)
    chosen = _choose_steps(ranks, options.steps)
    steps = [step for rank in ranks for step in rank.steps if step.number in chosen]
    world_size = next((rank.world_size for rank in ranks if rank.world_size), None)
    layout = job_layout(ranks, world_size, options.dims, exact_dims)
    unprofiled = [rank.unprofiled_step_ms for rank in ranks if rank.unprofiled_step_ms]
    mean = mean_parts(steps)
    clocks = sorted({rank.clock for rank in ranks})
    job = JobSummary(
        ranks=ranks,
        clock=" and ".join(clocks),
        world_size=world_size,
        dims=layout.dims,
        inferred_dims=[name for name in layout.dims if name in layout.inferred],
        stages=layout.stages,
        averaged_steps=sorted(chosen),
        mean=mean,
        idle_causes=_mean_idle_causes(steps),
        sources=_mean_sources(steps),
        unprofiled_step_ms=median(unprofiled) if unprofiled else None,
        waits_are_visible=all(rank.waits_are_visible for rank in ranks),
        warnings=[
            *warnings,
            *merge_warnings({rank.rank: rank.warnings for rank in ranks}),
            *layout.warnings,
            *_stage_doubts(layout, len(ranks)),
            *_doubts(ranks, steps, mean, clocks),
        ],
    )
    matched = match_exchanges(job)
    job.transfers, job.stage_figures = matched.transfers, stage_figures(job)
    job.warnings += matched.warnings
    job.findings, job.slowdown = diagnose(job, matched)
    return job


def mean_parts(steps: Sequence[Step]) -> dict[str, float]:
    parts = {part: fmean([step.parts.get(part, 0.0) for step in steps]) for part in PARTS}
    return {
        "time": fmean([step.time for step in steps]),
        "comp": sum(parts[part] for part in COMPUTE),
        **parts,
    }


def merge_warnings(by_rank: dict[int, list[Notice]]) -> list[Notice]:
    """Each distinct warning once. It names its ranks unless all gave it."""
    givers = defaultdict(set)
    for rank, notices in by_rank.items():
        for notice in notices:
            givers[notice].add(rank)
    return [
        notice
        if len(ranks) == len(by_rank)
        else replace(notice, message=f"{name_numbers('rank', ranks)}: {notice.message}")
        for notice, ranks in givers.items()
    ]


def _choose_steps(ranks: Sequence[RankSummary], wanted: str | None) -> set[int]:
    numbers = {step.number for rank in ranks for step in rank.steps}
    if wanted is None:
        return numbers
    ranges = parse_ranges(wanted)
    if chosen := {number for number in numbers if in_ranges(number, ranges)}:
        return chosen
    raise ProflaunchError(f"none of the steps {wanted} was recorded. Choose from {format_ranges(numbers)}.")


def _mean_idle_causes(steps: Sequence[Step]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for step in steps:
        for cause, ms in step.idle_causes.items():
            totals[cause] += ms / len(steps)
    return dict(totals)


def _mean_sources(steps: Sequence[Step]) -> list[Source]:
    means: dict[tuple[str, str, str], Source] = {}
    for step in steps:
        for source in step.sources:
            key = source.column, source.label, source.evidence
            mean = means.get(key) or means.setdefault(key, Source(*key))
            mean.ms += source.ms / len(steps)
            mean.hidden_ms += source.hidden_ms / len(steps)
            mean.calls += source.calls / len(steps)
            mean.waits += source.waits / len(steps)
            mean.nbytes += source.nbytes / len(steps)
            mean.shortest_ms = min(filter(None, (mean.shortest_ms, source.shortest_ms)), default=None)
    return sorted(means.values(), key=lambda source: -source.ms)


def _doubts(
    ranks: Sequence[RankSummary], steps: Sequence[Step], mean: dict[str, float], clocks: list[str]
) -> Iterable[Notice]:
    """Reasons why the mean may not stand for the job."""
    if len(clocks) > 1:
        yield Notice("mixed_clocks", "only some ranks have device records, so the mean mixes two clocks.")
    if mean[UNCLASSIFIED] > _NOTABLE_UNCLASSIFIED_SHARE * mean["time"]:
        yield Notice(
            "unclassified",
            f"{mean[UNCLASSIFIED] / mean['time']:.0%} of the step is communication of no known axis, "
            "which ND will see as idle. Name its group or call site in a rules file, or give the parallel degrees.",
        )
    times = defaultdict(list)
    for step in steps:
        times[step.number].append(step.time)
    step_times = {number: fmean(each) for number, each in times.items()}
    typical = median(step_times.values()) if len(step_times) > 2 else min(step_times.values())
    odd = {
        number
        for number, ms in step_times.items()
        if max(ms, typical) > _ODD_STEP_RATIO * min(ms, typical) and abs(ms - typical) > _JITTER_MS
    }
    if odd and len(odd) < len(step_times):
        yield Notice(
            "odd_step",
            f"{name_numbers('step', odd)} took {fmean(step_times[n] for n in odd):.1f} ms against a typical "
            f"{typical:.1f} ms, as an evaluation, a checkpoint save or a skipped update would."
            f"{_busiest(ranks, odd)} To average the others, use --steps {format_ranges(set(step_times) - odd)}.",
        )


def _busiest(ranks: Sequence[RankSummary], numbers: set[int]) -> str:
    own = {
        rank.rank: sum(step.compute + step.parts.get(IDLE, 0) for step in rank.steps if step.number in numbers)
        for rank in ranks
    }
    worst = max(own, key=own.__getitem__)
    return f" The others waited for rank {worst}." * (own[worst] > _ODD_STEP_RATIO * median_low(own.values()))


def _stage_doubts(layout: JobLayout, rank_count: int) -> Iterable[Notice]:
    stages = layout.dims.get("PP", 1)
    ranks_per_stage = Counter(layout.stages.values())
    advice = "so the mean does not stand for the whole pipeline. Profile with profile.ranks=per_stage or all."
    if missing := set(range(stages)) - set(ranks_per_stage) if ranks_per_stage else None:
        yield Notice("stage_missing", f"no profiled rank is in pipeline {name_numbers('stage', missing)}, {advice}")
    elif rank_count < stages:
        yield Notice("stage_missing", f"{rank_count} ranks cannot cover {stages} pipeline stages, {advice}")
    elif len(set(ranks_per_stage.values())) > 1:
        yield Notice("stages_uneven", f"some pipeline stages have more profiled ranks than others, {advice}")
