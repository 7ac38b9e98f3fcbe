"""The finding `slowdown_over_time`: steps that become slower and stay so, at once or by degrees."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.run.blame import Blame, blame_change
from proflaunch.analysis.run.series import Series
from proflaunch.analysis.run.stored import Floats, Steps
from proflaunch.analysis.run.wording import duration, who_and_where
from proflaunch.analysis.summaries import Finding

_BLOCK_STEPS, _MOST_BLOCKS = 8, 256
_FEWEST_SLOW_BLOCKS = 2
_STANDARD_ERRORS = 6.0
# A host's speed drifts with its neighbours' load. So on its clock, growth that no code or rank accounts for must be
# this share at least, and any growth must be this many ms.
_HOST_UNEXPLAINED_SHARE, _HOST_MS = 1.0, 3.0
_STARVED_SHARE = 0.25  # of the growth, from which a lack of cores is taken for its cause


class _Change(NamedTuple):
    start: int  # indexes into the steps
    end: int
    before_ms: float
    after_ms: float
    extra: Floats  # of every step
    is_gradual: bool


def slowdown_over_time(series: Series, steps: Steps, ms: Floats, share: float) -> Iterator[Finding]:
    """`ms` is without stalls and pauses. The time that a finding explains is taken out of it."""
    change = _find_change(ms)
    if change is None or change.after_ms < (1 + share) * change.before_ms:
        return
    start, end = change.start, change.end
    third = max(1, (end - start) // 3)
    early, late = (
        (slice(0, start + third), slice(end - third, end)) if change.is_gradual else (slice(start), slice(start, end))
    )
    grown = float(ms[late].mean() - ms[early].mean())
    spread = np.sqrt(sum(float(np.var(np.diff(ms[part]))) / 2 / len(ms[part]) for part in (early, late)))
    if grown < _STANDARD_ERRORS * spread:
        return
    blame = blame_change(series, *(range(steps[part][0], steps[part][-1] + 1) for part in (early, late)))
    starved = series.starved[steps]
    is_starved = starved[late].mean() - starved[early].mean() > _STARVED_SHARE * grown
    if not blame.is_new_code and (
        is_starved or not (series.on_device or _is_more_than_drift(series, change, blame, ms))
    ):
        return
    if not series.on_device and change.after_ms - change.before_ms < _HOST_MS:
        return
    ms -= change.extra
    first, last = int(steps[start]), int(steps[end - 1])
    times = f"from {duration(change.before_ms)} to {duration(change.after_ms)}"
    if change.is_gradual:
        slope = (change.after_ms - change.before_ms) / (last - first)
        rate = f"{duration(slope)} a step" if slope >= 0.1 else f"{duration(slope * 1000)} every 1,000 steps"
        message = f"Steps grow by {rate}, {times} between steps {first:,} and {last:,}."
        advice = "Look there for something that grows with every step, such as a list, a cache or a kept graph."
    else:
        until = f", until step {last:,}" if end < len(steps) else ""
        message = f"From step {first:,} on, steps have slowed {times}{until}."
        advice = _advice(series, blame)
    yield Finding(
        "slowdown_over_time",
        blame.ranks,
        float(change.extra.sum()) / int(series.counted.sum()),
        message + who_and_where(blame, series),
        advice,
        blame.where,
        [first, last],
    )


def _is_more_than_drift(series: Series, change: _Change, blame: Blame, ms: Floats) -> bool:
    growth = change.after_ms / change.before_ms - 1
    is_one_sided = 0 < len(blame.ranks) < len(series.ranks) and change.end == len(ms)
    return blame.is_off_cpu or growth >= _HOST_UNEXPLAINED_SHARE * (0.75 if is_one_sided else 1) + (
        change.end < len(ms)
    )


def _advice(series: Series, blame: Blame) -> str:
    if not blame.ranks:
        return "Check the network and the storage. watch.auto_capture=true would profile the slow steps."
    if len(blame.ranks) < len(series.ranks) and not blame.is_new_code:
        return "Check that rank's machine for throttling, errors and other processes, and the data that it is given."
    return "Look at what changed in that code at that step: its data, its storage, or a phase of the schedule."


def _find_change(ms: Floats) -> _Change | None:
    """Fits a slower stretch and a steady rise to the medians of blocks of steps, and returns the closer fit."""
    count = min(len(ms) // _BLOCK_STEPS, _MOST_BLOCKS)
    if count <= _FEWEST_SLOW_BLOCKS:
        return None
    edges = np.linspace(0, len(ms), count + 1).astype(int)
    levels = np.array([np.median(block) for block in np.split(ms, edges[1:-1])])
    # Steps that were slow while the job warmed up are no baseline.
    settled = int(np.argmax(levels <= 1.05 * np.quantile(levels[: max(1, count // 2)], 0.5, method="lower")))
    sums = np.append(0, np.cumsum(levels[settled:]))
    starts, ends = np.triu_indices(len(sums), _FEWEST_SLOW_BLOCKS)
    starts, ends = starts[starts > 0], ends[starts > 0]
    if not len(starts):
        return None
    inside, total = ends - starts, len(sums) - 1
    rise = (sums[ends] - sums[starts]) / inside - (sums[-1] - sums[ends] + sums[starts]) / (total - inside)
    best = int(np.argmax(rise * np.sqrt(inside * (total - inside))))
    start, end = (int(edges[settled + each[best]]) for each in (starts, ends))
    before, after = float(np.median(ms[edges[settled] : start])), float(np.median(ms[start:end]))
    size = int(edges[1])
    start = _edge(ms, start, size, (before + after) / 2)
    end = end if end == len(ms) else len(ms) - _edge(ms[::-1], len(ms) - end, size, (before + after) / 2)
    if after <= before or end - start < _BLOCK_STEPS or start < 2:
        return None
    extra = np.zeros(len(ms))
    extra[start:end] = ms[start:end].mean() - ms[min(edges[settled], start - 2) : start].mean()
    middles = (edges[1:] + edges[:-1] - 1) // 2
    fits = [_Change(start, end, before, after, extra, False), *_rises(levels, middles, edges, settled)]
    errors = [
        np.abs(levels - fit.before_ms - fit.extra[middles])[settled:].sum() * (1.3 if fit.is_gradual else 1)
        for fit in fits
    ]
    return fits[int(np.argmin(errors))]


def _rises(levels: Floats, middles: Steps, edges: Steps, settled: int) -> Iterator[_Change]:
    """Yields the best fit of a level that begins to rise steadily at some block, if it does rise."""
    fits: list[tuple[float, int, float, float]] = []
    for knee in edges[settled : len(levels) - _FEWEST_SLOW_BLOCKS].tolist():
        since = (middles[settled:] - knee).clip(min=0)
        slope, level = np.polyfit(since, levels[settled:], 1)
        fits.append((np.abs(level + slope * since - levels[settled:]).sum() * (1.2 if fits else 1), knee, level, slope))
    if fits:
        _, knee, level, slope = min(fits)
        extra = slope * (np.arange(edges[-1]) - knee).clip(min=0)
        if slope > 0 and level > 0:
            yield _Change(knee, int(edges[-1]), float(level), float(level + extra[-1]), extra, True)


def _edge(ms: Floats, near: int, reach: int, middle_ms: float) -> int:
    """Returns the index close to `near` that best parts the steps below `middle_ms` from those above."""
    first = max(0, near - reach)
    return first + int(np.argmin(np.append(0, np.cumsum(np.where(ms[first : near + reach] > middle_ms, 1, -1)))))
