"""Tells a change between two runs from the noise between their steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import stdev

from proflaunch.analysis.summaries import JobSummary, mean_parts
from proflaunch.notices import Notice

# Student's t for 95%, two-sided, by degrees of freedom.
_T = {1: 12.71, 1.5: 6.02, 2: 4.30, 2.5: 3.57, 3: 3.18, 3.5: 2.94, 4: 2.78, 6: 2.45, 10: 2.23, 20: 2.09, 60: 2.0}
_APART = 1.1


@dataclass(frozen=True)
class Measure:
    """One part of one run. A sample is a step, not a rank: the ranks of a step wait for each other."""

    ms: float
    spread_ms: float | None  # the standard deviation between steps; None with one step
    steps: int
    least_ms: float
    most_ms: float


@dataclass(frozen=True)
class Change:
    ms: float
    fraction: float | None  # of the baseline; None if that is 0
    noise_ms: float | None  # how far apart equal runs may be; None if either has one step
    is_apart: bool  # no step of one run comes near any of the other's

    @property
    def is_noise(self) -> bool:
        return self.noise_ms is not None and abs(self.ms) <= self.noise_ms and not self.is_apart


@dataclass
class ComparedRun:
    name: str
    job: JobSummary
    measures: dict[str, Measure]  # time, comp and each part
    changes: dict[str, Change]  # from the first run, which has none


def compare_jobs(names: Sequence[str], jobs: Sequence[JobSummary]) -> list[ComparedRun]:
    baseline, *others = runs = [
        ComparedRun(name, job, _measure(job), {}) for name, job in zip(names, jobs, strict=True)
    ]
    for run in others:
        run.changes = {part: _change(baseline.measures[part], measure) for part, measure in run.measures.items()}
    return runs


def check_limit(runs: list[ComparedRun], limit: float) -> tuple[list[ComparedRun], list[Notice]]:
    """The runs whose step is longer than the first's by more than this fraction, and by more than noise."""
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
        message = f"with one step ({', '.join(single)}) there is no spread, so noise cannot be told from a change."
        yield Notice.of("spread_unknown", message)
    if len({run.job.clock for run in runs}) > 1:
        yield Notice.of(
            "clocks_differ", "some runs use the host's clock and some a device's, so their parts differ in kind."
        )
    yield from batch_warnings({run.name: run.job for run in runs})


def batch_warnings(jobs: dict[str, JobSummary]) -> Iterator[Notice]:
    factors = {"DP", "MB", "MBS"}
    batches = {
        name: math.prod(map(job.dims.__getitem__, factors)) for name, job in jobs.items() if factors <= set(job.dims)
    }
    if len(set(batches.values())) > 1:
        listing = ", ".join(f"{samples} in {name}" for name, samples in batches.items())
        yield Notice.of("batch_differs", f"the steps hold different numbers of samples (DP x MB x MBS): {listing}.")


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
    is_apart = max(before.least_ms, after.least_ms) > _APART * min(before.most_ms, after.most_ms)
    return Change(ms, ms / before.ms if before.ms else None, _noise(before, after), is_apart)


def _noise(one: Measure, other: Measure) -> float | None:
    """Half of Welch's 95% interval for the difference of two means."""
    if one.spread_ms is None or other.spread_ms is None:
        return None
    first, second = one.spread_ms**2 / one.steps, other.spread_ms**2 / other.steps
    if not (variance := first + second):
        return 0.0
    freedom = 1 / ((first / variance) ** 2 / (one.steps - 1) + (second / variance) ** 2 / (other.steps - 1))
    return _T[max(each for each in _T if each <= freedom + 1e-9)] * math.sqrt(variance)
