"""Judges the whole run: its figures, and the findings that need no trace. `judge_run` lists them all."""

from dataclasses import dataclass, field

import numpy as np

from proflaunch.analysis.options import Options
from proflaunch.analysis.run.pauses import cpu_starved, gc_pauses, recompiling, time_lost_to
from proflaunch.analysis.run.series import Series
from proflaunch.analysis.run.slow_steps import find_periods, find_stalls, periodic_steps, stalls
from proflaunch.analysis.run.slowdown import slowdown_over_time
from proflaunch.analysis.run.stored import Floats, Mask
from proflaunch.analysis.summaries import Finding, RunSummary
from proflaunch.runs.watch_files import PROFILED, START_UP

_BATCHES = 8  # the noise of the mean is taken from the means of this many stretches, since neighbours are alike


@dataclass
class Judged:
    series: Series
    summary: RunSummary | None  # None if every step was start-up or the profiler's
    paused_ms: Floats  # what each step lost to compiling and garbage collection
    is_slow: Mask  # the steps that a finding has singled out
    findings: list[Finding] = field(default_factory=list)


def judge_run(series: Series, options: Options) -> Judged:
    """Returns the run's figures and findings.

    Each cause is taken out of the step times in turn, the best known first, so that it gives one finding.
    """
    stall_ms = options.stall_s * 1e3
    compiling = time_lost_to(series, series.ms, series.compile, is_compiling=True)
    collecting = time_lost_to(series, series.ms - compiling, (series.gc - series.compile).clip(min=0))
    paused = compiling + collecting
    judged = Judged(series, None, paused, paused > np.maximum(0.25 * series.ms, 10))
    judged.findings += [*recompiling(series, compiling, stall_ms), *gc_pauses(series, collecting, stall_ms)]
    counted = series.counted
    if not counted.any():
        return judged
    rest = _without_profiler(series, series.ms - paused)
    stalled: dict[int, float] = {}
    unsure_ms = 0.0
    for training in series.trainings:
        steps = np.flatnonzero(series.judged[training.start : training.stop]) + training.start
        ms = rest[steps]
        for period in find_periods(steps, ms, stall_ms):
            judged.findings += periodic_steps(series, period, stall_ms)
            judged.is_slow[period.turns] = True
            unsure_ms += period.extra_ms / counted.sum()  # whether one turn more or less is counted is chance
        stalled |= find_stalls(series, steps, ms, stall_ms)
        rest[steps] = ms
    rest = rest[counted]
    judged.findings += slowdown_over_time(series, np.flatnonzero(counted), rest, options.slowdown)
    judged.is_slow[list(stalled)] = True
    judged.findings += [*stalls(series, stalled), *cpu_starved(series, counted & ~judged.is_slow)]
    judged.summary = _figures(series, rest, 1.5 * unsure_ms)
    return judged


def _without_profiler(series: Series, ms: Floats) -> Floats:
    """Lowers each window's steps until its shortest is like the steps near it, so that a stall among them shows."""
    profiled, counted = np.flatnonzero(series.kind == PROFILED), np.flatnonzero(series.counted)
    for window in np.split(profiled, np.flatnonzero(np.diff(profiled) > 1) + 1) if len(profiled) else ():
        at = int(np.searchsorted(counted, window[0]))
        ms[window] -= max(0.0, ms[window].min() - float(np.median(ms[counted[max(0, at - 8) : at + 8]])))
    return ms


def _figures(series: Series, unexplained: Floats, unsure_ms: float) -> RunSummary:
    steps = np.flatnonzero(series.counted)
    ms = series.ms[steps]
    means = [part.mean() for part in np.array_split(unexplained, min(_BATCHES, len(ms)))]
    # From the differences between neighbours, or a slow phase would pass for noise, and the more so the slower it is.
    spread = float(np.median(np.abs(np.diff(means)))) / 0.954 if len(means) > 2 else None
    return RunSummary(
        steps=len(steps),
        mean_ms=float(ms.mean()),
        median_ms=float(np.median(ms)),
        longest_ms=float(ms.max()),
        longest_step=int(steps[ms.argmax()]),
        total_steps=len(series.ms),
        start_up_s=series.before_steps_s + float(series.ms[series.kind == START_UP].sum()) / 1e3,
        clock=series.clock,
        ranks=len(series.ranks),
        noise_ms=None if spread is None else float(2.4 * spread / len(means) ** 0.5 + unsure_ms),
    )


def add_throughput(run: RunSummary, series: Series, dims: dict[str, int], inferred: list[str]) -> None:
    """Adds samples and tokens a second. Only the first rank is sure to be given the batch."""
    first = series.ranks[0].watch
    batches = [each for each in first.batches if each[0] < len(series.kind) and series.kind[each[0]] != START_UP]
    stated = {name: value for name, value in dims.items() if name not in inferred}
    replicas = dims.get("DP") or first.replicas
    seen = np.array(batches if first.rank == 0 else [], np.float64).reshape(-1, 4)
    samples = stated.get("MBS") or (seen[:, 1].mean() if len(seen) else dims.get("MBS"))
    micro_batches = stated.get("MB") or (float(np.median(seen[:, 3])) if len(seen) else dims.get("MB"))
    if replicas and samples and micro_batches:
        batches_per_s = replicas * micro_batches / run.mean_ms * 1e3
        run.samples_per_s = float(samples * batches_per_s)
        # Under context parallelism a rank may be given all of a sequence, or only its own part.
        if len(seen) and seen[:, 2].all() and dims.get("CP", 1) == 1:
            run.tokens_per_s = float(seen[:, 2].mean() * batches_per_s)
