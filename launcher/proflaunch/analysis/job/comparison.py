"""Compares runs, and separates a real change from step-to-step noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import stdev

from proflaunch.analysis.summaries import JobSummary, mean_parts
from proflaunch.notices import Notice

# Student's t for 95%, two-sided, by degrees of freedom.
_T_95 = {1: 12.71, 1.5: 6.02, 2: 4.30, 2.5: 3.57, 3: 3.18, 3.5: 2.94, 4: 2.78, 6: 2.45, 10: 2.23, 20: 2.09, 60: 2.0}
_APART_RATIO = 1.1  # two runs are apart if every step of one is this many times longer than every step of the other


@dataclass(frozen=True)
class Measure:
    """Statistics of one part in one run. Each step is a sample; ranks are not, since they wait for each other."""

    ms: float
    spread_ms: float | None  # the standard deviation between steps; None with one step
    steps: int
    least_ms: float
    most_ms: float


@dataclass(frozen=True)
class Change:
    ms: float
    fraction: float | None  # of the baseline; None if that is 0
    noise_ms: float | None  # how much identical runs may differ; None if either has one step
    is_apart: bool  # the two runs' ranges of step times are clearly separate

    @property
    def is_noise(self) -> bool:
        return self.noise_ms is not None and abs(self.ms) <= self.noise_ms and not self.is_apart


@dataclass
class ComparedRun:
    name: str
    job: JobSummary
    measures: dict[str, Measure]  # time, comp and each part
    changes: dict[str, Change]  # relative to the first run; empty for that run


def compare_jobs(names: Sequence[str], jobs: Sequence[JobSummary]) -> list[ComparedRun]:
    baseline, *others = runs = [
        ComparedRun(name, job, _measure(job), {}) for name, job in zip(names, jobs, strict=True)
    ]
    for run in others:
        run.changes = {part: _change(baseline.measures[part], measure) for part, measure in run.measures.items()}
    return runs


def check_limit(runs: list[ComparedRun], limit: float) -> tuple[list[ComparedRun], list[Notice]]:
    """Returns the runs slower than the first by more than the fraction `limit`. One within noise gets a warning."""
    too_slow, warnings = [], []
    for run in runs[1:]:
        change = run.changes["time"]
        if change.ms <= limit * runs[0].measures["time"].ms:
            continue
        if change.is_noise:
            message = (
                f"{run.name} is {change.ms:.1f} ms slower, which is over the limit, but steps vary so much that up to "
                f"{change.noise_ms:.1f} ms could be noise. Profile more steps, with profile.active."
            )
            warnings.append(Notice.of("limit_undecided", message))
        else:
            too_slow.append(run)
    return too_slow, warnings


def comparison_warnings(runs: list[ComparedRun]) -> Iterator[Notice]:
    if len(runs) > 1 and (single := [run.name for run in runs if run.measures["time"].steps == 1]):
        message = f"with one step ({', '.join(single)}) the variance is unknown, so any change may be noise."
        yield Notice.of("spread_unknown", message)
    if len({run.job.clock for run in runs}) > 1:
        message = "some runs use the host's clock and some a device's, so their parts measure different things."
        yield Notice.of("clocks_differ", message)
    yield from batch_warnings({run.name: run.job for run in runs})


def batch_warnings(jobs: dict[str, JobSummary]) -> Iterator[Notice]:
    factors = {"DP", "MB", "MBS"}
    batches = {
        name: math.prod(map(job.dims.__getitem__, factors)) for name, job in jobs.items() if factors <= set(job.dims)
    }
    if len(set(batches.values())) > 1:
        listing = ", ".join(f"{samples} in {name}" for name, samples in batches.items())
        yield Notice.of("batch_differs", f"the runs have different global batch sizes (DP x MB x MBS): {listing}.")


def _measure(job: JobSummary) -> dict[str, Measure]:
    steps = [mean_parts(each) for each in job.steps_by_number().values()]
    samples = {part: [step[part] for step in steps] for part in job.mean}
    return {
        part: Measure(job.mean[part], stdev(each) if len(each) > 1 else None, len(each), min(each), max(each))
        for part, each in samples.items()
    }


def _change(before: Measure, after: Measure) -> Change:
    ms = after.ms - before.ms
    # With few steps, one stall widens the interval enough to hide even a doubling.
    is_apart = max(before.least_ms, after.least_ms) > _APART_RATIO * min(before.most_ms, after.most_ms)
    return Change(ms, ms / before.ms if before.ms else None, _noise(before, after), is_apart)


def _noise(one: Measure, other: Measure) -> float | None:
    """Returns the half-width of Welch's 95% confidence interval for the difference of two means."""
    if one.spread_ms is None or other.spread_ms is None:
        return None
    first, second = one.spread_ms**2 / one.steps, other.spread_ms**2 / other.steps
    if not (variance := first + second):
        return 0.0
    freedom = 1 / ((first / variance) ** 2 / (one.steps - 1) + (second / variance) ** 2 / (other.steps - 1))
    return _T_95[max(each for each in _T_95 if each <= freedom + 1e-9)] * math.sqrt(variance)
