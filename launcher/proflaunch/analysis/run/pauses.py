"""The findings about time that the hook measured directly: `recompiling`, `gc_pauses` and `cpu_starved`."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from proflaunch.analysis.run.blame import blame_steps
from proflaunch.analysis.run.rolling import rolling_quantile
from proflaunch.analysis.run.series import Series
from proflaunch.analysis.run.stored import BLOCK_COLUMNS, Floats, Mask
from proflaunch.analysis.run.wording import MOST_STEPS_LISTED, duration, some_ranks, some_steps, upper_first
from proflaunch.analysis.summaries import Finding

_MIN_GC_SHARE, _MIN_COMPILE_SHARE, _MIN_STARVED_SHARE = 0.03, 0.01, 0.25  # of the mean step
_FEWEST_STEPS = 8
_SAMPLED_PAUSE_MS = 200


def time_lost_to(series: Series, ms: Floats, pause: Floats, is_compiling: bool = False) -> Floats:
    """Returns what each step lost to a pause of the host's."""
    pause = np.minimum(pause, ms) * series.after_start_up
    quiet = np.flatnonzero(series.counted & (pause < 0.05 * ms))
    if len(quiet) < 3 or not pause.any():
        return pause
    excess = (ms - np.interp(np.arange(len(ms)), quiet, rolling_quantile(ms[quiet], 0.5))).clip(min=0)
    if is_compiling:  # the backward graph is compiled later in the step, and kernels are tuned as they first run
        pause = np.where(series.counted & (pause > 0.25 * excess), np.maximum(pause, excess), pause)
    # A device goes on with its queue while the host pauses.
    return np.minimum(pause, excess) if series.on_device else pause


def recompiling(series: Series, lost: Floats, stall_ms: float) -> Iterator[Finding]:
    cost = series.per_step(lost.sum())
    if lost.max() < stall_ms and cost <= _MIN_COMPILE_SHARE * _mean_ms(series):
        return
    ranks = _worst({rank.watch.rank: rank.watch.compile_ms for rank in series.ranks})
    functions: Counter[str] = Counter()
    for rank in series.ranks:
        functions |= Counter(rank.watch.compiled)
    steps = np.flatnonzero(lost).tolist()
    listed = ", ".join(
        f"{where} ({count:,} times)" if count > 1 else where for where, count in functions.most_common(3)
    )
    yield Finding(
        "recompiling",
        ranks,
        cost,
        f"torch.compile compiled again after start-up{_on(ranks, series)}, for {duration(lost.sum())} in "
        f"{some_steps(steps)}: {listed}.",
        "TORCH_LOGS=recompiles shows which guard fails. Pass changing values as tensors, and pad or mark_dynamic "
        "sizes that vary.",
        [where for where, _ in functions.most_common(3)],
        steps[:MOST_STEPS_LISTED],
    )


def gc_pauses(series: Series, lost: Floats, stall_ms: float) -> Iterator[Finding]:
    # Almost every job has one full collection early on.
    if lost.max() < stall_ms and series.per_step(lost.sum() - lost.max()) <= _MIN_GC_SHARE * _mean_ms(series):
        return
    ranks = _worst({rank.watch.rank: rank.watch.gc_ms for rank in series.ranks})
    steps = np.flatnonzero(lost > lost.max() / 4).tolist()
    blame = blame_steps(series, steps)
    # No sample can be taken during a collection, and only after a long one is the next sure to be waiting.
    where = blame.where if set(blame.ranks) & set(ranks) and lost[steps].mean() > _SAMPLED_PAUSE_MS else []
    message = (
        f"Python's garbage collector takes {duration(lost.sum())} in all{_on(ranks, series)}, with pauses of about "
        f"{duration(float(lost[steps].mean()))} in {some_steps(steps)}{f', at {where[0]}' if where else ''}."
    )
    advice = "Call gc.freeze() once the model and data are loaded"
    advice += ", or gc.disable() and collect on all ranks in the same step." if len(series.ranks) > 1 else "."
    yield Finding("gc_pauses", ranks, series.per_step(lost.sum()), message, advice, where, steps[:MOST_STEPS_LISTED])


def cpu_starved(series: Series, is_usual: Mask) -> Iterator[Finding]:
    """Judges the usual steps only, since the other findings have the slow ones."""
    if is_usual.sum() < _FEWEST_STEPS:
        return
    totals = {rank.watch.rank: rank.watch.block_table().sum(axis=0) for rank in series.ranks}
    steps, starved = BLOCK_COLUMNS.index("steps"), BLOCK_COLUMNS.index("starved")
    by_rank = {rank: float(total[starved] / max(1, total[steps])) for rank, total in totals.items()}
    cost, step_ms = max(by_rank.values()), float(series.ms[is_usual].mean())
    if cost < _MIN_STARVED_SHARE * step_ms:
        return
    ranks, cost = _worst(by_rank), min(cost, step_ms)
    worst = np.flatnonzero(is_usual & (series.starved > _MIN_STARVED_SHARE * series.ms))
    message = (
        f"{upper_first(some_ranks(ranks))} had work to do and no free CPU core for {cost / step_ms:.0%} of the step."
        + (" The device may hide some of that." if series.on_device else "")
    )
    advice = "Give the job more cores, or run fewer ranks, DataLoader workers or threads (OMP_NUM_THREADS) on each."
    yield Finding("cpu_starved", ranks, cost, message, advice, [], worst[:MOST_STEPS_LISTED].tolist())


def _mean_ms(series: Series) -> float:
    return series.per_step(series.ms[series.after_start_up].sum())


def _worst(by_rank: Mapping[int, float]) -> list[int]:
    most = max(by_rank.values(), default=0)
    return [rank for rank, ms in by_rank.items() if ms >= most / 2]


def _on(ranks: list[int], series: Series) -> str:
    if len(series.ranks) == 1:
        return ""
    return " on every rank" if len(ranks) == len(series.ranks) else f" on {some_ranks(ranks)}"
