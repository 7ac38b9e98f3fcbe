"""The finding `slowdown_over_time`: steps that become slower and stay so, at once or by degrees."""

from collections.abc import Iterator

import numpy as np

from proflaunch.analysis.run.blame import Blame, blame_change
from proflaunch.analysis.run.levels import Rise, find_rises
from proflaunch.analysis.run.series import Series
from proflaunch.analysis.run.stored import Floats, Steps
from proflaunch.analysis.run.wording import duration, who_and_where
from proflaunch.analysis.summaries import Finding

_STANDARD_ERRORS = 6.0
_SETTLING_STEPS = 8
# A host's speed drifts with its neighbours' load. So on its clock, growth that no code or rank accounts for must be
# this share at least, and any growth must be this many ms.
_HOST_UNEXPLAINED_SHARE, _HOST_MS = 1.0, 3.0
_STARVED_SHARE = 0.25  # of the growth, from which a lack of cores is taken for its cause


def slowdown_over_time(series: Series, steps: Steps, ms: Floats, share: float) -> Iterator[Finding]:
    """Yields each lasting slowdown, and takes its time out of `ms`, which is without stalls and pauses."""
    original = ms.copy()
    for change in find_rises(original):
        if change.after_ms >= (1 + share) * change.before_ms and (finding := _judge(series, steps, original, change)):
            ms -= change.extra
            yield finding


def _judge(series: Series, steps: Steps, ms: Floats, change: Rise) -> Finding | None:
    start, end, early, late = change[:4]
    grown = float(ms[late].mean() - ms[early].mean())
    spread = np.sqrt(sum(float(np.var(np.diff(ms[part]))) / 2 / len(ms[part]) for part in (early, late)))
    if grown < _STANDARD_ERRORS * spread:
        return None
    blame = blame_change(series, *(range(steps[part][0], steps[part][-1] + 1) for part in (early, late)))
    starved = series.starved[steps]
    is_starved = starved[late].mean() - starved[early].mean() > _STARVED_SHARE * grown
    if not blame.is_new_code and (
        is_starved or not (series.on_device or _is_more_than_drift(series, change, blame, ms))
    ):
        return None
    if not series.on_device and change.after_ms - change.before_ms < _HOST_MS:
        return None
    first, last = int(steps[start]), int(steps[end - 1])
    times = f"from {duration(change.before_ms)} to {duration(change.after_ms)}"
    if change.is_gradual:
        slope = (change.after_ms - change.before_ms) / (last - first)
        rate = f"{duration(slope)} a step" if slope >= 0.1 else f"{duration(slope * 1000)} every 1,000 steps"
        message = f"Steps grow by {rate}, {times} between steps {first} and {last}."
        advice = "Look there for something that grows with every step, such as a list, a cache or a kept graph."
    else:
        until = f", until step {last}" if end < len(steps) else ""
        message = f"From step {first} on, steps have slowed {times}{until}."
        if any(0 <= first - training.start <= _SETTLING_STEPS for training in series.trainings[1:]):
            message += " A new optimizer took over there."
        advice = _advice(series, blame)
    return Finding(
        "slowdown_over_time",
        blame.ranks,
        float(change.extra.sum()) / int(series.counted.sum()),
        message + who_and_where(blame, series),
        advice,
        blame.where,
        [first, last],
    )


def _is_more_than_drift(series: Series, change: Rise, blame: Blame, ms: Floats) -> bool:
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
