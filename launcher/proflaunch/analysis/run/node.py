"""Reduces the logs of a node's ranks to one NodeWatch."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.run.rank_log import RankLog, RawLogs
from proflaunch.analysis.run.rolling import long_steps
from proflaunch.analysis.run.stored import SERIES, Floats, Line, Mask, NodeWatch, RankWatch, SlowStep, Steps
from proflaunch.runs.watch_files import ORDINARY, PROFILED, START_UP_STEPS, Event

_MOST_BLOCKS, _FEWEST_BLOCK_STEPS = 64, 4
_BLOCK_LINES, _SLOW_STEP_LINES = 48, 20
_LONGEST_KEPT, _OTHERS_KEPT = 32, 32  # of the slow steps
_NOTABLE_SHARE = 0.15  # of a slow step, for a line to be kept
_MOST_EVENTS = 100


def reduce_node(read_logs: Callable[[], Iterable[RawLogs]]) -> NodeWatch | None:
    """Returns None if no rank has finished a step. The logs are read twice, so that only one rank's are in memory."""
    series, total, on_device, before_steps_s = np.zeros(0, SERIES), np.zeros(0), False, 0.0
    for log in map(RankLog, read_logs()):
        if log.count > len(series):
            series = np.append(series, np.zeros(log.count - len(series), SERIES))
            total = np.append(total, np.zeros(log.count - len(total)))
        own = series[: log.count]
        own["ranks"] += log.has_step
        total[: log.count] += log.ms * log.has_step
        for name in ("kind", "gc", "compile", "starved"):
            own[name] = np.maximum(own[name], getattr(log, name))
        on_device, before_steps_s = on_device or log.on_device, max(before_steps_s, log.before_steps_s())
    if not len(series):
        return None
    series["ms"] = total / series["ranks"].clip(min=1)
    judged = (series["ranks"] > 0) & (series["kind"] <= PROFILED) & (np.arange(len(series)) >= START_UP_STEPS)
    is_long = np.zeros(len(series), bool)
    is_long[judged] = long_steps(series["ms"][judged].astype(np.float64))[0]
    slow = _choose(np.flatnonzero(is_long), series["ms"])
    if on_device:  # a host that runs ahead is held up a step or two later
        slow = np.unique([slow, slow + 1, slow + 2])
        is_long[1:] |= is_long[:-1].copy()
    is_usual = judged & ~is_long & (series["kind"] == ORDINARY)
    lines: dict[Line, int] = {}
    ranks = [_reduce_rank(log, is_usual, slow, lines) for log in map(RankLog, read_logs()) if log.count]
    return NodeWatch("device" if on_device else "host", before_steps_s, series.tobytes(), list(lines), ranks)


def _choose(steps: Steps, ms: NDArray[np.float32]) -> Steps:
    """Returns the longest, and a spread of the others that is the same on every node."""
    longest = steps[np.argsort(-ms[steps], kind="stable")[:_LONGEST_KEPT]]
    return np.union1d(longest, steps[np.argsort(steps * 2654435761 % 2**32)[:_OTHERS_KEPT]])


def _reduce_rank(log: RankLog, is_usual: Mask, slow: Steps, lines: dict[Line, int]) -> RankWatch:
    block_steps = max(_FEWEST_BLOCK_STEPS, -(-len(is_usual) // _MOST_BLOCKS))
    count = -(-len(is_usual) // block_steps)
    usual = np.flatnonzero(is_usual[: log.count] & log.has_step[: len(is_usual)])
    block = np.full(log.count, count)
    block[usual] = usual // block_steps
    sums = [
        np.bincount(block, values, count + 1)[:count]
        for values in (None, log.host_ms, log.cpu, log.starved, log.forward > 0, log.forward)
    ]
    samples = np.bincount(block[log.samples["step"]], minlength=count + 1)[:count]
    names, shares = _line_shares(log, block, count)
    kept = np.argsort(-(shares * sums[1][:, None]).sum(axis=0), kind="stable")[:_BLOCK_LINES]
    table = np.column_stack(
        [*sums[:2], log.own_time(block, count), *sums[2:], samples, shares[:, kept] * sums[1][:, None]]
    )
    events = log.events
    return RankWatch(
        rank=log.rank,
        block_steps=block_steps,
        lines=[lines.setdefault(names[index], len(lines)) for index in kept],
        blocks=table.astype("<f4").tobytes(),
        slow_steps=_slow_steps(log, slow[slow < log.count], lines),
        gc_ms=float(log.gc[START_UP_STEPS:].sum()),
        compile_ms=float(log.compile[START_UP_STEPS:].sum()),
        compiled=log.compiled(START_UP_STEPS),
        new_optimizers=_replaced_optimizers(events)[:_MOST_EVENTS],
        batches=[(event.step, *event.batch) for event in events if event.batch][-_MOST_EVENTS:],
        replicas=next((event.replicas for event in events if event.replicas), None),
    )


def _replaced_optimizers(events: list[Event]) -> list[int]:
    """Leaves out an optimizer after which an older one goes on, as with a linear probe during an evaluation."""
    steps: list[int] = []
    for event in events:
        if event.new_optimizer and event.step not in steps[-1:]:
            steps.append(event.step)
        elif event.old_optimizer:
            del steps[-1:]
    return steps


def _slow_steps(log: RankLog, steps: Steps, lines: dict[Line, int]) -> list[SlowStep]:
    group = np.full(log.count, len(steps))
    group[steps] = np.arange(len(steps))
    names, shares = _line_shares(log, group, len(steps))
    issued = {event.step: event.issued for event in log.events if event.issued}
    found = []
    for step, own_ms, of_step in zip(steps.tolist(), log.own_time(group, len(steps)).tolist(), shares, strict=True):
        ms = float(log.host_ms[step])
        notable = sorted(np.flatnonzero(of_step >= _NOTABLE_SHARE).tolist(), key=lambda index: -of_step[index])
        kept = [
            (lines.setdefault(names[each], len(lines)), ms * float(of_step[each]))
            for each in notable[:_SLOW_STEP_LINES]
        ]
        found.append(SlowStep(step, ms, own_ms, kept, issued.get(step, {})))
    return found


def _line_shares(log: RankLog, groups: Steps, count: int) -> tuple[list[Line], Floats]:
    """Returns the sampled lines, and for each group of steps the share of its time spent in or below each."""
    samples = log.samples[groups[log.samples["step"]] < count]
    places, of_sample = np.unique(samples["place"], return_inverse=True)
    cells = groups[samples["step"]] * len(places) + of_sample
    by_place = np.bincount(cells, samples["ms"], count * len(places)).reshape(count, len(places))
    by_place = by_place / by_place.sum(axis=1, keepdims=True).clip(min=1e-9)
    by_line: dict[Line, Floats] = {}
    for column, number in enumerate(places.tolist()):
        for depth, frame in enumerate(log.places[number].frames):
            line = Line(frame, depth)
            by_line[line] = by_line.get(line, 0) + by_place[:, column]
    return list(by_line), np.column_stack([*by_line.values()]) if by_line else np.zeros((count, 0))
