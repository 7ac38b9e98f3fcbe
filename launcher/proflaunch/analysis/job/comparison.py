"""Compares runs, and separates a real change from step-to-step noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

from proflaunch.analysis.job.work_changes import WorkChange, work_changes
from proflaunch.analysis.run.wording import ms_text
from proflaunch.analysis.summaries import JobSummary, mean_parts
from proflaunch.errors import ProflaunchError
from proflaunch.notices import Notice

WHOLE_RUN = "run"
SIDES = ("before", "after")

# Student's t for 95%, two-sided, by degrees of freedom.
_T_95 = {1: 12.71, 1.5: 6.02, 2: 4.30, 2.5: 3.57, 3: 3.18, 3.5: 2.94, 4: 2.78, 6: 2.45, 10: 2.23, 20: 2.09, 60: 2.0}
_FAR_APART_RATIO = 1.5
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
    """A run, or the repeated runs of one side, whose means are then the samples."""

    name: str
    jobs: list[JobSummary]
    measures: dict[str, Measure]  # WHOLE_RUN, time, comp and each part, as far as they were recorded
    changes: dict[str, Change] = field(default_factory=dict)  # relative to the first run; empty for that run
    differences: list[str] = field(default_factory=list)  # in its command and versions, from the first run's
    work: list[WorkChange] = field(default_factory=list)  # against the first run's
    failed_status: int | None = None  # of its job, or of one of its jobs
    has_slow_steps: bool = True  # see `without_slow_steps`
    is_of_baseline: bool = False  # a later window of the baseline's own job, so the gate passes over it

    @property
    def job(self) -> JobSummary:
        return self.jobs[0]

    @property
    def gated(self) -> str | None:
        """The figure that `--max-slowdown` limits."""
        return next((part for part in (WHOLE_RUN, "time") if part in self.changes), None)

    def rate(self, name: str) -> float | None:
        rates = [getattr(job.run, name, None) or 0 for job in self.jobs]
        return fmean(rates) if all(rates) else None


def compare_jobs(names: Sequence[str], jobs: Sequence[JobSummary]) -> list[ComparedRun]:
    baseline, *others = runs = [ComparedRun(name, [job], _measure(job)) for name, job in zip(names, jobs, strict=True)]
    for run in others:
        parts = [part for part in run.measures if part in baseline.measures]
        run.changes = {part: _change(baseline.measures[part], run.measures[part]) for part in parts}
        run.work = work_changes(baseline.jobs, run.jobs)
        if baseline.job.run and run.job.run:
            noises = [baseline.job.run.noise_ms, run.job.run.noise_ms]
            noise_ms = None if None in noises else math.hypot(*filter(None, noises))
            run.changes[WHOLE_RUN] = replace(run.changes[WHOLE_RUN], noise_ms=noise_ms, is_apart=False)
    return runs


def compare_sides(before: Sequence[JobSummary], after: Sequence[JobSummary]) -> list[ComparedRun]:
    """Compares repeated runs, so that the noise is that between runs."""
    if len(before) == len(after) == 1:
        return compare_jobs(SIDES, [*before, *after])
    old, new = (
        ComparedRun(name, list(jobs), _over_runs(jobs)) for name, jobs in zip(SIDES, (before, after), strict=True)
    )
    for part in (part for part in new.measures if part in old.measures):
        one, other = old.measures[part], new.measures[part]
        # The spread is pooled, as a side may have a single run.
        freedom = one.steps + other.steps - 2
        variance = sum((each.spread_ms or 0) ** 2 * (each.steps - 1) for each in (one, other)) / freedom
        noise_ms = _student(freedom) * math.sqrt(variance * (1 / one.steps + 1 / other.steps))
        change = _change(one, other)
        new.changes[part] = replace(change, noise_ms=noise_ms, is_apart=change.is_apart and _are_enough(one, other))
    new.work = work_changes(before, after)
    return [old, new]


def without_slow_steps(runs: list[ComparedRun]) -> list[ComparedRun]:
    """Compares the runs' usual steps, for people to read. One slow step would make every change look like noise.

    The slow steps still count in the whole run. If a run has none, the verdict is of the profiled steps, so all stay.
    """
    if not (any(job.usual for run in runs for job in run.jobs) and all(WHOLE_RUN in run.measures for run in runs)):
        return runs
    sides = [[job.without_slow_steps() for job in run.jobs] for run in runs]
    names = [run.name for run in runs]
    usual = compare_sides(*sides) if _are_repeated(runs) else compare_jobs(names, [job for (job,) in sides])
    return [
        replace(run, jobs=new.jobs, measures=new.measures, changes=new.changes, work=new.work, has_slow_steps=False)
        for run, new in zip(runs, usual, strict=True)
    ]


def _are_enough(one: Measure, other: Measure) -> bool:
    """Tells whether so few runs being apart means anything. With two a side, that often happens by chance."""
    return min(one.steps, other.steps) > (1 if _are_apart(one, other, _FAR_APART_RATIO) else 2)


def _are_apart(one: Measure, other: Measure, ratio: float) -> bool:
    return max(one.least_ms, other.least_ms) > ratio * min(one.most_ms, other.most_ms)


def check_limit(runs: list[ComparedRun], limit: float) -> tuple[list[ComparedRun], list[Notice]]:
    """Returns the runs slower than the first by more than the fraction `limit`. One within noise gets a warning."""
    too_slow, warnings = [], []
    for run in (each for each in runs[1:] if not each.is_of_baseline):
        if hangs := [job.findings[0] for job in run.jobs if job.hang]:
            raise ProflaunchError(f"{run.name} hung, so it is over any limit. {hangs[0].message}")
        if run.failed_status:
            message = (
                f"the job of {run.name} ended with status {run.failed_status}, so only its steps until then count."
            )
            warnings.append(Notice.of("limit_undecided", f"{message} To fail in this case, add --strict."))
        if run.gated is None:
            cause = "one has only profiled steps, and the other only the whole run"
            raise ProflaunchError(f"{run.name} cannot be compared with {runs[0].name}: {cause}.")
        change = run.changes[run.gated]
        if change.ms <= limit * runs[0].measures[run.gated].ms:
            continue
        if change.is_noise:
            what, advice = (
                "steps",
                "Profile more steps, with profile.active." if run.gated == "time" else "Run more steps.",
            )
            if _are_repeated(runs):
                what, advice = "runs", "Add more runs to each side."
            message = (
                f"{run.name} is {ms_text(change.ms)} slower, which is over the limit, but {what} vary so much "
                f"that up to {ms_text(change.noise_ms or 0)} could be noise. {advice} "
                "To fail in this case, add --strict."
            )
            warnings.append(Notice.of("limit_undecided", message))
        else:
            too_slow.append(run)
    return too_slow, warnings


def comparison_warnings(runs: list[ComparedRun]) -> Iterator[Notice]:
    single = [run.name for run in runs if "time" in run.measures and run.measures["time"].steps == 1]
    if len(runs) > 1 and single and not _are_repeated(runs):
        message = f"with one step ({', '.join(single)}) the variance is unknown, so any change may be noise."
        yield Notice.of("spread_unknown", message)
    changed = [
        run
        for run in runs
        if WHOLE_RUN in run.changes and run.changes[WHOLE_RUN].ms and not run.changes[WHOLE_RUN].is_noise
    ]
    if changed and not _are_repeated(runs):
        message = (
            "each run was made once, so the noise between runs could not be measured, and a change may be only that. "
            "To measure it, repeat the runs and use: compare --before A1 A2 A3 --after B1 B2 B3"
        )
        yield Notice.of("noise_between_runs_unknown", message)
    if len({job.clock for run in runs for job in run.jobs if job.ranks}) > 1:
        message = "some runs use the host's clock and some a device's, so their parts measure different things."
        yield Notice.of("clocks_differ", message)
    if len(devices := {job.explanation.device_name for run in runs for job in run.jobs} - {None, ""}) > 1:
        message = (
            f"the runs used different devices ({', '.join(sorted(map(str, devices)))}), so most kernels' names differ."
        )
        yield Notice.of("devices_differ", message)
    yield from batch_warnings({run.name: run.job for run in runs})


def _are_repeated(runs: list[ComparedRun]) -> bool:
    return any(len(run.jobs) > 1 for run in runs)


def batch_warnings(jobs: dict[str, JobSummary]) -> Iterator[Notice]:
    factors = {"DP", "MB", "MBS"}
    batches = {
        name: math.prod(map(job.dims.__getitem__, factors)) for name, job in jobs.items() if factors <= set(job.dims)
    }
    if len(set(batches.values())) > 1:
        listing = ", ".join(f"{samples} in {name}" for name, samples in batches.items())
        yield Notice.of("batch_differs", f"the runs have different global batch sizes: {listing}.")


def _measure(job: JobSummary) -> dict[str, Measure]:
    steps = [mean_parts(each) for each in job.steps_by_number().values()]
    samples = {part: [step[part] for step in steps] for part in job.mean}
    measures = {part: replace(_of_samples(each), ms=job.mean[part]) for part, each in samples.items()}
    if job.run:
        ms = job.step_series.ms[job.step_series.counted]
        spread = float(ms.std(ddof=1)) if len(ms) > 1 else None
        measures[WHOLE_RUN] = Measure(job.run.mean_ms, spread, len(ms), float(ms.min()), float(ms.max()))
    return measures


def _over_runs(jobs: Sequence[JobSummary]) -> dict[str, Measure]:
    of_runs = [_measure(job) for job in jobs]
    parts = [part for part in of_runs[0] if all(part in each for each in of_runs)]
    return {part: _of_samples([each[part].ms for each in of_runs]) for part in parts}


def _of_samples(ms: list[float]) -> Measure:
    return Measure(fmean(ms), stdev(ms) if len(ms) > 1 else None, len(ms), min(ms), max(ms))


def _change(before: Measure, after: Measure) -> Change:
    ms = after.ms - before.ms
    # With few steps, one stall widens the interval enough to hide even a doubling.
    is_apart = _are_apart(before, after, _APART_RATIO)
    return Change(ms, ms / before.ms if before.ms else None, _noise(before, after), is_apart)


def _noise(one: Measure, other: Measure) -> float | None:
    """Returns the half-width of Welch's 95% confidence interval for the difference of two means."""
    if one.spread_ms is None or other.spread_ms is None:
        return None
    first, second = one.spread_ms**2 / one.steps, other.spread_ms**2 / other.steps
    if not (variance := first + second):
        return 0.0
    freedom = 1 / ((first / variance) ** 2 / (one.steps - 1) + (second / variance) ** 2 / (other.steps - 1))
    return _student(freedom) * math.sqrt(variance)


def _student(freedom: float) -> float:
    return _T_95[max(each for each in _T_95 if each <= freedom + 1e-9)]
