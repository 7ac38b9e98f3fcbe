"""Warnings that the mean over the profiled ranks and steps may not represent the job."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, median, median_low

from proflaunch.analysis.parts import DATA_LOADING, UNCLASSIFIED
from proflaunch.analysis.run.wording import ms_text
from proflaunch.analysis.summaries import JobSummary, RankSummary
from proflaunch.errors import first_few
from proflaunch.notices import Notice
from proflaunch.ranges import format_ranges, name_numbers

_ODD_STEP_RATIO = 1.5
_JITTER_MS = 10
_OF_SINGLE_STEPS = ("stall", "periodic_steps", "gc_pauses", "recompiling")
_NOTABLE_UNCLASSIFIED_SHARE = 0.02


def job_warnings(job: JobSummary) -> Iterable[Notice]:
    ranks, mean = job.ranks, job.mean
    yield from _stage_warnings(job)
    if len({rank.clock for rank in ranks}) > 1:
        yield Notice.of("mixed_clocks", "only some ranks have device records, so the mean mixes two clocks.")
    if mean[UNCLASSIFIED] > _NOTABLE_UNCLASSIFIED_SHARE * mean["time"]:
        or_dims = "" if job.has_given_dims else ", or give the parallel degrees"
        yield Notice.of(
            "unclassified",
            f"{mean[UNCLASSIFIED] / mean['time']:.0%} of the step is communication on an unknown axis. "
            f"Name its group or call site in a rules file{or_dims}.",
        )
    if not job.common_steps():
        message = "the ranks have no step in common, so they cannot be compared, and there are no findings."
        yield Notice.of(
            "no_common_step", f"{message} If these traces come from different runs, analyze each separately."
        )
    yield from _odd_steps(job)


def _odd_steps(job: JobSummary) -> Iterable[Notice]:
    ranks = job.ranks
    step_times = job.step_times()
    typical = median(step_times.values()) if len(step_times) > 2 else min(step_times.values())
    odd = {
        number
        for number, ms in step_times.items()
        if max(ms, typical) > _ODD_STEP_RATIO * min(ms, typical) and abs(ms - typical) > _JITTER_MS
    }
    cause = "perhaps because of an evaluation, a checkpoint save or a skipped update"
    if known := [each for each in job.findings if each.kind in _OF_SINGLE_STEPS and odd & set(each.steps)]:
        odd &= {step for each in known for step in each.steps}
        cause = f"as the finding {' and '.join(dict.fromkeys(each.kind for each in known))} explains"
    if odd and len(odd) < len(step_times):
        times = first_few([ms_text(step_times[number]) for number in sorted(odd)])
        others = format_ranges(set(step_times) - odd)
        advice = f"To leave that out of every result, run proflaunch analyze with --steps {others}."
        if not known and _is_loading(job, odd, fmean(step_times[number] for number in odd) - typical):
            cause = "mostly in waiting for the DataLoader"
            advice = "If that recurs in the job, it belongs in the mean." if len(odd) > 1 else advice
        yield Notice.of(
            "odd_step",
            f"{name_numbers('step', odd)} took {times} against a typical "
            f"{ms_text(typical)}, {cause}."
            f"{_late_rank_note(ranks, odd)} {advice}",
        )


def _is_loading(job: JobSummary, odd: set[int], extra_ms: float) -> bool:
    """Tells whether data loading, on the rank with the most, makes up most of the odd steps' extra time."""
    loading: dict[int, float] = {}
    for rank in job.ranks:
        for step in job.averaged(rank):
            loading[step.number] = max(loading.get(step.number, 0.0), step.idle_causes.get(DATA_LOADING, 0.0))
    usual = median(ms for number, ms in loading.items() if number not in odd)
    return fmean(loading[number] for number in odd) - usual > extra_ms / 2 > 0


def _late_rank_note(ranks: Sequence[RankSummary], numbers: set[int]) -> str:
    own = {rank.rank: sum(step.own for step in rank.steps if step.number in numbers) for rank in ranks}
    worst = max(own, key=own.__getitem__)
    stands_out = own[worst] > _ODD_STEP_RATIO * median_low(own.values())
    return f" The other ranks waited for rank {worst}." if stands_out else ""


def _stage_warnings(job: JobSummary) -> Iterable[Notice]:
    stages, rank_count = job.dims.get("PP", 1), len(job.ranks)
    ranks_per_stage = Counter(job.stages.values())
    advice = "so the mean does not represent the whole pipeline. Profile with profile.ranks=per_stage or all."
    if missing := set(range(stages)) - set(ranks_per_stage) if ranks_per_stage else None:
        yield Notice.of("stage_missing", f"no profiled rank is in pipeline {name_numbers('stage', missing)}, {advice}")
    elif rank_count < stages:
        yield Notice.of("stage_missing", f"{rank_count} ranks cannot cover {stages} pipeline stages, {advice}")
    elif len(set(ranks_per_stage.values())) > 1:
        yield Notice.of("stages_uneven", f"some pipeline stages have more profiled ranks than others, {advice}")
