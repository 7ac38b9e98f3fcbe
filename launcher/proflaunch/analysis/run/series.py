"""The job's step times over all nodes, and which of those steps stand for the job."""

from array import array
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import compress, pairwise

import numpy as np
from msgspec import Raw, msgpack
from msgspec.structs import replace

from proflaunch.analysis.run.stored import Floats, Line, Mask, NodeWatch, RankWatch, SlowStep, Steps
from proflaunch.runs.watch_files import ORDINARY, PROFILED, START_UP, START_UP_STEPS

_LAST_START_UP_COMPILATION = 4  # dynamic shapes are compiled once a second size has been seen
_MOST_TRAININGS, _FEWEST_TRAINING_STEPS = 8, 3  # a script that builds more optimizers does so as part of its method
_TRIAL_SHARE = 0.1


class Rank:
    """A rank's slow steps are most of its record, and few are ever looked at, so they are held encoded."""

    def __init__(self, watch: RankWatch, lines: list[Line]) -> None:
        self.watch = replace(watch, slow_steps=[])
        self.lines = lines  # its node's
        self.slow_step_numbers = array("q", [each.step for each in watch.slow_steps])
        self._slow_steps = msgpack.encode(watch.slow_steps)

    def slow_steps(self, wanted: Container[int]) -> list[SlowStep]:
        if not any(is_wanted := [number in wanted for number in self.slow_step_numbers]):
            return []
        encoded = compress(msgpack.decode(self._slow_steps, type=list[Raw]), is_wanted)
        return [msgpack.decode(each, type=SlowStep) for each in encoded]


@dataclass
class Series:
    """Arrays are indexed by step. `ms` is the mean over the ranks, and each pause is that of the rank that had most."""

    kind: Steps
    is_known: Mask
    ms: Floats
    gc: Floats
    compile: Floats
    starved: Floats
    clock: str = "host"
    before_steps_s: float = 0.0
    ranks: list[Rank] = field(default_factory=list)
    trainings: list[range] = field(default_factory=list)  # each begins with a new optimizer

    @property
    def on_device(self) -> bool:
        return self.clock == "device"

    @property
    def counted(self) -> Mask:
        """The steps of the whole run's figures: no start-up, and no profiler."""
        return self.is_known & np.equal(self.kind, ORDINARY)

    @property
    def judged(self) -> Mask:
        """The steps that may be found slow."""
        return self.is_known & (self.kind <= PROFILED)

    @property
    def after_start_up(self) -> Mask:
        return self.is_known & np.not_equal(self.kind, START_UP)

    def per_step(self, total_ms: float) -> float:
        return float(total_ms) / max(1, int(self.after_start_up.sum()))


def merge_nodes(nodes: Iterable[NodeWatch]) -> Series | None:
    """Returns None if no node has a step. Only one node's series is held at a time."""
    table = np.zeros((6, 0))  # ranks, total ms, kind, gc, compile, starved
    ranks: list[Rank] = []
    known_lines: dict[Line, Line] = {}  # so that the nodes share them
    clock, before_steps_s = "host", 0.0
    for node in nodes:
        steps = node.steps()
        if len(steps) > table.shape[1]:
            table = np.pad(table, ((0, 0), (0, len(steps) - table.shape[1])))
        own = table[:, : len(steps)]
        own[0] += steps["ranks"]
        own[1] += steps["ms"].astype(np.float64) * steps["ranks"]
        for row, name in zip(own[2:], ("kind", "gc", "compile", "starved"), strict=True):
            np.maximum(row, steps[name], out=row)
        lines = [known_lines.setdefault(line, line) for line in node.lines]
        ranks += [Rank(each, lines) for each in node.ranks]
        clock, before_steps_s = node.clock if clock == "host" else clock, max(before_steps_s, node.before_steps_s)
    if not table[0].any():
        return None
    ranks.sort(key=lambda rank: rank.watch.rank)
    ms = (table[1] / table[0].clip(min=1)).clip(min=1e-6)
    series = Series(
        table[2].astype(np.int64), table[0] > 0, ms, table[3], table[4], table[5], clock, before_steps_s, ranks
    )
    _mark_start_up(series)
    return series


def _mark_start_up(series: Series) -> None:
    count = len(series.ms)
    starts = [0]
    for step in series.ranks[0].watch.new_optimizers if series.ranks else ():
        if step - starts[-1] >= _FEWEST_TRAINING_STEPS and count - step >= _FEWEST_TRAINING_STEPS:
            starts.append(step)
    edges = [*(starts if len(starts) <= _MOST_TRAININGS else [0]), count]
    series.trainings = [range(start, end) for start, end in pairwise(edges)]
    for training in series.trainings:
        compiled = np.flatnonzero(series.compile[training.start : training.start + 2 * _LAST_START_UP_COMPILATION])
        settles = len(compiled) and compiled[-1] <= _LAST_START_UP_COMPILATION
        length = max(START_UP_STEPS, compiled[-1] + 1 if settles else 0)
        series.kind[training.start : min(training.start + length, training.stop)] = START_UP
    # A short training before the others is a trial, such as a search for the learning rate.
    work = series.ms * series.counted
    for training in series.trainings[:-1]:
        if work[: training.stop].sum() < _TRIAL_SHARE * work.sum():
            series.kind[: training.stop] = START_UP
