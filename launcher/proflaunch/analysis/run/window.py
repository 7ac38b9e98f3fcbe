"""Sets the profiled steps against the whole run: whether they are typical, and what the profiler cost."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.run.stored import Floats, Steps
from proflaunch.analysis.run.summary import Judged
from proflaunch.analysis.run.wording import duration
from proflaunch.notices import Notice
from proflaunch.ranges import name_numbers

_NEIGHBOURS, _FEWEST_NEIGHBOURS = 8, 3
_FAR_RATIO, _FAR_MS, _FEWEST_STEPS = 2.0, 20.0, 8
_NOTABLE_SHARE = 0.1  # of the mean step, for a finding to make the window untypical
_SETTLING_STEPS = 8


class Overhead(NamedTuple):
    profiled_ms: float
    unprofiled_ms: float
    is_beyond_spread: bool


def profiler_cost(judged: Judged, times: dict[int, float]) -> Overhead | None:
    """Compares the profiled steps, whose `times` the traces give, with the steps next to them."""
    series = judged.series
    steps = [step for step in times if step < len(series.ms)]
    steps = [step for step in steps if not judged.is_slow[step]] or steps
    if not steps:
        return None
    before, after = _neighbours(judged, min(steps))
    if series.on_device and len(before) >= _FEWEST_NEIGHBOURS:
        after = after[:0]  # a device's profiler slows later steps too
    elif min(len(before), len(after)) >= _FEWEST_NEIGHBOURS:
        before, after = before[-len(after) :], after[: len(before)]  # so that a drift cancels
    near = np.append(before, after)
    if len(near) < _FEWEST_NEIGHBOURS:
        return None
    others = series.ms[near] - judged.paused_ms[near]
    profiled = np.array([times[step] for step in steps]) - judged.paused_ms[steps]
    more_starved = max(0.0, float(series.starved[steps].mean() - series.starved[near].mean()))
    low, high = np.quantile(others, [0.25, 0.75])
    is_beyond = len(steps) > 1 and profiled.min() - more_starved > high + (high - low) / 2
    paused = float(np.median(judged.paused_ms[steps]))
    return Overhead(float(np.median(profiled)) + paused, float(np.median(others)) + paused, bool(is_beyond))


def _neighbours(judged: Judged, step: int) -> tuple[Steps, Steps]:
    series = judged.series
    training = next(each for each in series.trainings if step in each)
    steps = np.flatnonzero(series.counted[training.start : training.stop]) + training.start
    if (~judged.is_slow[steps]).sum() >= _FEWEST_NEIGHBOURS:
        steps = steps[~judged.is_slow[steps]]
    return steps[steps < step][-_NEIGHBOURS:], steps[steps > step][:_NEIGHBOURS]


def untypical_window(judged: Judged, times: dict[int, float], lead: int, recorded: set[int]) -> Iterator[Notice]:
    """Warns if the window does not stand for the run. It begins `lead` steps after `profile.skip_first`.

    `times` has the averaged steps. Of the other `recorded` ones, none needs to be profiled again.
    """
    steps = sorted(step for step in times if step < len(judged.series.ms))
    if not (steps and judged.summary):
        return
    for cause, step, what in _untypical(judged, steps, recorded, float(np.median([times[step] for step in steps]))):
        advice = f"To profile {what}, use profile.skip_first={max(0, step - lead)}."
        yield Notice.of("window_not_typical", f"the profiled {name_numbers('step', steps)} {cause}. {advice}")


def _untypical(
    judged: Judged, steps: Sequence[int], recorded: set[int], window_ms: float
) -> Iterator[tuple[str, int, str]]:
    series, run = judged.series, judged.summary
    assert run
    others = [each for each in series.trainings if not any(step in each for step in steps)]
    if others:
        main = max(others, key=lambda each: series.ms[each.start : each.stop].sum())
        number = next(number for number, each in enumerate(series.trainings, 1) if steps[0] in each)
        its_ms = float(np.median(series.ms[main.start : main.stop]))
        cause = f"belong to training {number} of {len(series.trainings)} in this process, each with a new optimizer; "
        cause += f"they take {duration(window_ms)}, and those of the one from step {main.start} take {duration(its_ms)}"
        yield cause, main.start + min(_SETTLING_STEPS + 1, len(main) // 2), "that one"
        return
    notable = [each for each in judged.findings if each.cost_ms > _NOTABLE_SHARE * run.mean_ms]
    for finding in notable:
        if finding.period and not any((step - finding.steps[0]) % finding.period == 0 for step in recorded):
            turn = next((step for step in finding.steps if step > _SETTLING_STEPS), finding.steps[-1])
            yield f"miss the long step that comes every {finding.period:,} steps", turn, f"step {turn}"
        elif finding.kind == "slowdown_over_time":
            late = sum(finding.steps) // 2
            if max(recorded) < late and (steps[0] < finding.steps[0] or window_ms < run.median_ms):
                yield "come before the job has slowed down", late, "the slow steps"
    if not notable and run.steps >= _FEWEST_STEPS:
        yield from _another_level(judged, steps, window_ms)


def _another_level(judged: Judged, steps: Sequence[int], window_ms: float) -> Iterator[tuple[str, int, str]]:
    series = judged.series
    counted = np.flatnonzero(series.counted)
    ms: Floats = series.ms - series.starved
    usual_ms, near = float(np.median(ms[counted])), np.append(*_neighbours(judged, steps[0]))
    # Only the steps next to the window can show that it is slow for a cause other than the profiler.
    slow_ms = min(window_ms, float(np.quantile(ms[near], 0.25))) if len(near) else 0.0
    is_fast = np.quantile(ms[counted], 0.25) > max(_FAR_RATIO * window_ms, window_ms + _FAR_MS)
    if is_fast or slow_ms > max(_FAR_RATIO * float(np.median(series.ms[counted])), usual_ms + _FAR_MS):
        cause = (
            f"take {duration(window_ms)}, and the run's median step {duration(float(np.median(series.ms[counted])))}"
        )
        yield cause, int(counted[len(counted) // 2]), "the middle of the run"
