"""Ranks the runs of a sweep by samples a second without the profiler, and finds those that tie within noise."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

from proflaunch.analysis.job.layout import job_layout
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import first_few
from proflaunch.notices import Notice

# In the order of the ranking's rows.
STATUSES = OK, UNMEASURED, OUT_OF_MEMORY, FAILED, IMPOSSIBLE, INTERRUPTED, NOT_RUN = (
    "ok",
    "unmeasured",
    "out_of_memory",
    "failed",
    "impossible",
    "interrupted",
    "not_run",
)
_BATCH_FACTORS = ("DP", "MB", "MBS")
_LIKE_BATCH_SIZE = re.compile(r"batch(?!es|_?norm|_?first)|bsz|(?<![a-z])[gm]?bs(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Speed:
    """A job's speed without its start-up and the profiler."""

    step_ms: float
    samples_per_s: float | None
    noise: float | None  # as a share of either figure


@dataclass
class Outcome:
    """What became of one run of a sweep."""

    name: str
    values: dict[str, str]
    status: str
    cause: str = ""
    exit_status: int = 0
    job: JobSummary | None = None
    folder: str = ""  # within the sweep's
    place: int | None = None  # runs that tie share one
    is_tied: bool = False
    against_fastest: float | None = None  # its speed, as a share of the first run's

    @property
    def speed(self) -> Speed | None:
        return speed_of(self.job) if self.job and self.status == OK else None

    @property
    def peak_memory_mib(self) -> float | None:
        stages = self.job.stage_figures if self.job else []
        return max(filter(None, (stage.peak_allocated_mib for stage in stages)), default=None)


@dataclass
class Ranking:
    rows: list[Outcome]
    by_samples: bool  # or else by step time, as no run's batch is known
    warnings: list[Notice] = field(default_factory=list)


def global_batch(job: JobSummary) -> int | None:
    """Returns the samples in a step: those that the whole run's figures count, or else DP x MB x MBS."""
    if job.run and job.run.samples_per_s:
        return round(job.run.samples_per_s * job.run.mean_ms / 1e3)
    return math.prod(job.dims.get(name, 0) for name in _BATCH_FACTORS) or None


def is_batch_inferred(job: JobSummary) -> bool:
    """Tells whether MB or MBS is read from the backward passes and the inputs' shapes, and not given or stated."""
    return not (_is_stated(job, "MB") and _is_stated(job, "MBS"))


def _is_stated(job: JobSummary, name: str) -> bool:
    return name in job.dims and name not in job.inferred_dims


def speed_of(job: JobSummary) -> Speed | None:
    if run := job.run:
        return Speed(run.mean_ms, run.samples_per_s, None if run.noise_ms is None else run.noise_ms / run.mean_ms)
    if step_ms := job.unprofiled_step_ms:
        batch = global_batch(job)
        return Speed(step_ms, batch * 1e3 / step_ms if batch else None, None)
    return None


def rank_outcomes(outcomes: list[Outcome]) -> Ranking:
    measured = [(each, speed) for each in outcomes if (speed := each.speed)]
    by_samples = any(speed.samples_per_s for _, speed in measured) or not measured
    rates = [(speed.samples_per_s if by_samples else 1 / speed.step_ms, speed.noise, each) for each, speed in measured]
    ranked = sorted(((rate, noise, each) for rate, noise, each in rates if rate), key=lambda row: -row[0])
    for each in outcomes:
        each.place, each.is_tied, each.against_fastest = None, False, None
    first = 0  # of the current tie. A run is set against that one, so that a chain of small gaps is not one long tie.
    for index, (rate, noise, each) in enumerate(ranked):
        first_rate, first_noise, first_run = ranked[first]
        if index and math.log(first_rate / rate) <= math.hypot(first_noise or 0, noise or 0):
            each.is_tied = first_run.is_tied = True
        else:
            first = index
        each.place, each.against_fastest = first + 1, rate / ranked[0][0]
    rest = sorted((each for each in outcomes if not each.place), key=lambda each: STATUSES.index(each.status))
    ranking = Ranking([*(each for _, _, each in ranked), *rest], by_samples)
    if len(measured) > 1 and (unknown := [each.name for each, speed in measured if not speed.samples_per_s]):
        effect = "those runs have no place" if by_samples else "the order is by step time, and holds only at one batch"
        message = (
            f"the batch of {', '.join(unknown)} is not known, so {effect}. Give dims.DP (data parallel), "
            "dims.MB (gradient accumulation) and dims.MBS (micro-batch size)."
        )
        ranking.warnings.append(Notice.of("ranking_uncertain", message))
    if len(ranked) > 1 and (unknown := [each.name for _, noise, each in ranked if noise is None]):
        message = (
            f"the noise of {', '.join(unknown)} is not known, so a tie may be missed. It needs watch.enabled and "
            "three steps without the profiler: run more steps, or raise profile.skip_first."
        )
        ranking.warnings.append(Notice.of("ranking_uncertain", message))
    jobs = [(each, each.job) for _, _, each in ranked if each.job and by_samples]
    doubts = [*_unfollowed_batches(jobs), *_contradicted_batches(jobs)]
    ranking.warnings += [Notice.of("ranking_uncertain", message) for message in doubts]
    return ranking


def _unfollowed_batches(runs: list[tuple[Outcome, JobSummary]]) -> Iterator[str]:
    """Yields a message for each value that is named like a batch size, and differs where the inferred one does not."""
    inferred = [(each, job) for each, job in runs if not _is_stated(job, "MBS")]
    for key in filter(_LIKE_BATCH_SIZE.search, dict.fromkeys(key for each, _ in inferred for key in each.values)):
        if all(each.values.get(key) == str(global_batch(job)) for each, job in inferred):
            continue  # it is the global batch, and the ranking counts just that
        sizes = {(each.values.get(key), job.dims.get("MBS") or global_batch(job)) for each, job in inferred}
        if any(one[1] == other[1] for one, other in combinations(sizes, 2)):
            yield (
                f"runs that differ in {key} have the same inferred batch size, so the order may be wrong. It is read "
                f"from the first dimension of the model's input. If {key} is the micro-batch size, add "
                f"'dims.MBS=${{{key}}}'."
            )


def _contradicted_batches(runs: list[tuple[Outcome, JobSummary]]) -> Iterator[str]:
    found = []
    for each, job in runs:
        shown = job_layout(job.ranks, job.world_size, {}, False).dims if job.ranks else {}
        found += [
            f"{name}={job.dims[name]} in {each.name} (the traces show {shown[name]})"
            for name in _BATCH_FACTORS
            if _is_stated(job, name) and shown.get(name, job.dims[name]) != job.dims[name]
        ]
    if found:
        yield (
            f"the order may be wrong, since samples a second are counted with the given {first_few(found)}. "
            "Check that the script is given these values, and uses them."
        )
