"""Names the ranks that made some steps slow, and the code that they were running."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median, median_low
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from proflaunch.analysis.run.series import Rank, Series
from proflaunch.analysis.run.stored import BLOCK_COLUMNS, Line, SlowStep
from proflaunch.runs.watch_files import LIBRARY, TORCH, USER, Frame

_ENOUGH_SHARE = 0.5  # of the extra time, for a rank or a function to be blamed
_LINE_SHARE = 0.35
_PLACES_SHOWN, _TURNS_EXAMINED = 3, 16
_TURNS_TO_RULE_OUT = 4  # if the first ones all have the ranks that the steps have together, there are no turns
_MODEL_FUNCTIONS = ("forward", "__call__")


@dataclass
class Blame:
    ranks: list[int] = field(default_factory=list)  # empty if the evidence does not show which
    frames: list[Frame] = field(default_factory=list)  # outermost first
    is_new_code: bool = False  # its share of the step has grown by more than sampling could account for
    is_off_cpu: bool = False  # those ranks neither computed nor waited for a core or a peer, as with a slow disk

    @property
    def where(self) -> list[str]:
        return where_of(self.frames)

    @property
    def place(self) -> str:
        return place_text(self.frames)


class _Use(NamedTuple):
    """A rank's mean over some steps, in ms."""

    ms: float = 0.0
    own: float = 0.0
    cpu: float = 0.0
    starved: float = 0.0
    forward: float = 0.0
    samples: float = 0.0
    lines: Callable[[], Mapping[Line, float]] = dict  # worked out when asked for, as there may be 10,000 ranks


def where_of(frames: Sequence[Frame]) -> list[str]:
    """Returns the user's frames, innermost first; or a library's, if the user has none."""
    by_owner = ([str(frame) for frame in reversed(frames) if frame.owner == owner] for owner in (USER, LIBRARY))
    return list(dict.fromkeys(next(filter(None, by_owner), [])))[:_PLACES_SHOWN]


def place_text(frames: Sequence[Frame]) -> str:
    """Returns a phrase such as `at train.py:41 in save, which calls torch.save`, or nothing."""
    users = [index for index, frame in enumerate(frames) if frame.owner == USER]
    libraries = [index for index, frame in enumerate(frames) if frame.owner == LIBRARY]
    if not (users or libraries):
        return ""
    last = (users or libraries)[-1]
    text = f"at {frames[last]}"
    if last and frames[last - 1].owner == TORCH:
        text += f", called by {frames[last - 1]}"
    if libraries and libraries[-1] > last:
        text += f", and within that at {frames[libraries[-1]]}"
        last = libraries[-1]
    return text + (f", which calls {frames[last + 1]}" if last + 1 < len(frames) else "")


def blame_steps(series: Series, steps: Collection[int], alike: Collection[int] = ()) -> Blame:
    """Finds the ranks and code that made steps longer than those around them, or than the slow steps `alike`."""
    wanted = {step + later for step in steps for later in (range(3) if series.on_device else (0,))}
    around = range(min(steps) - 32, max(steps) + 33)
    pairs, stood_still, has_counts = {}, {}, set()
    for rank in series.ranks:
        kept, others = rank.slow_steps(wanted), rank.slow_steps(alike)
        stood_still[rank.watch.rank] = [replace(each, lines=[]) for each in kept if each.issued]
        usual = _mean_of(others, rank) if others else _usual(rank, around, whole_blocks=False)
        if slow := [each for each in kept if each.ms > (1 if others else 1.25) * usual.ms]:
            pairs[rank.watch.rank] = usual, _mean_of(slow, rank)
            if any(each.issued for each in slow):
                has_counts.add(rank.watch.rank)
    if ahead := _ranks_ahead(stood_still):  # the counts are surer than what a line looks like
        for number, (usual, use) in pairs.items():
            pairs[number] = (
                usual,
                use._replace(own=0.0 if number in ahead else use.ms if number in has_counts else use.own),
            )
    extra_ms = max((after.ms - before.ms for before, after in pairs.values()), default=0.0)
    growth = {rank: after.own - before.own for rank, (before, after) in pairs.items()}
    return _blame(series, pairs, growth, extra_ms, least_ratio=2)


def blame_turns(series: Series, steps: Sequence[int], alike: Collection[int]) -> Blame:
    """Finds the ranks and code behind recurring slow steps, in which the ranks may take turns."""
    kept = {step for rank in series.ranks for step in rank.slow_step_numbers}
    blame = blame_steps(series, steps, alike)
    if not (chosen := [step for step in steps if step in kept][:_TURNS_EXAMINED]):
        return blame
    by_place = defaultdict(list)
    for each in (blame_steps(series, [step], alike) for step in chosen):
        by_place[tuple(each.where[:1]) if each.ranks else None].append(each)
        if 2 * len(by_place.get(None, ())) >= len(chosen):  # no place can have most of them now
            return blame
        if [one.ranks for place in by_place.values() for one in place] == [blame.ranks] * _TURNS_TO_RULE_OUT:
            return blame
    commonest = max(by_place.values(), key=len)
    agreeing = sum(bool(set(each.ranks) & set(blame.ranks)) for each in commonest)
    if not commonest[0].ranks or 2 * len(commonest) <= len(chosen) or agreeing > 0.7 * len(commonest):
        return blame
    return Blame(sorted({rank for each in commonest for rank in each.ranks}), commonest[0].frames)


def blame_change(series: Series, before: range, after: range) -> Blame:
    """Finds the ranks and code behind a lasting change between two stretches of steps."""
    pairs = {rank.watch.rank: (_usual(rank, before), _usual(rank, after)) for rank in series.ranks}
    pairs = {rank: pair for rank, pair in pairs.items() if pair[0].ms and pair[1].ms}
    extra_ms = median([new.ms - old.ms for old, new in pairs.values()] or [0.0])
    # A slow device holds up every host alike, but only its own forward pass is longer.
    forward = {rank: new.forward - old.forward for rank, (old, new) in pairs.items() if old.forward and new.forward}
    typical = median_low(forward.values()) if forward else 0.0
    slow_devices = [rank for rank, ms in forward.items() if ms - typical > 0.15 * extra_ms and ms > 3 * typical]
    growth = {rank: new.own - old.own - max(0.0, new.starved - old.starved) for rank, (old, new) in pairs.items()}
    blame = _blame(series, pairs, growth, extra_ms)
    for old, new in (pairs[rank] for rank in blame.ranks):
        blame.is_off_cpu |= new.own - new.cpu - new.starved - max(0.0, old.own - old.cpu - old.starved) > 0.7 * extra_ms
    return Blame(slow_devices) if slow_devices and extra_ms > 0 and slow_devices != blame.ranks else blame


def _blame(
    series: Series,
    pairs: dict[int, tuple[_Use, _Use]],
    growth: dict[int, float],
    extra_ms: float,
    least_ratio: float = 1,
) -> Blame:
    """`least_ratio` is by how much a line's share of the step must grow, to count as new code."""
    if extra_ms <= 0:
        return Blame()
    least = max(_ENOUGH_SHARE * extra_ms, 0.6 * max(growth.values()))
    ranks = sorted((rank for rank, ms in growth.items() if ms >= least), key=lambda rank: -growth[rank])
    if series.on_device and len(ranks) == len(series.ranks) > 1:
        ranks = _odd_ones_out(ranks, pairs, extra_ms)
    # With no rank at fault, the place is where they wait.
    shown = next((rank for rank in ranks or pairs if pairs[rank][1].lines()), None)
    if shown is None:
        return Blame(sorted(ranks))
    before, after = pairs[shown]
    frames, ms = _grown_code(before, after, extra_ms)
    has_grown = bool(ranks and frames) and ms[1] * before.ms >= least_ratio * ms[0] * after.ms
    return Blame(sorted(ranks), frames, has_grown and _is_beyond_chance(before, after, ms))


def _odd_ones_out(ranks: list[int], pairs: dict[int, tuple[_Use, _Use]], extra_ms: float) -> list[int]:
    """Returns the smallest set of ranks that spend the extra time on one line, or none if there is a tie.

    A host that waits for its device may be stopped at any line, so the other ranks look busy too.
    """
    by_place = defaultdict(list)
    for rank in ranks:
        by_place[tuple(where_of(_grown_code(*pairs[rank], extra_ms)[0])[:1])].append(rank)
    fewest, *others = sorted(by_place.values(), key=len)
    return [] if others and len(others[0]) == len(fewest) else fewest


def _grown_code(before: _Use, after: _Use, extra_ms: float) -> tuple[list[Frame], tuple[float, float]]:
    """Returns the calls in which most of the extra time passed, and the innermost one's ms before and after."""
    old, new = before.lines(), after.lines()
    functions: dict[tuple[int, str, str], list[tuple[float, Line]]] = defaultdict(list)
    for line, ms in new.items():
        functions[line.depth, line.frame.file, line.frame.function].append((ms - old.get(line, 0.0), line))
    # Lines that are gone only lower a function's growth, so they are looked up for the few that could be chosen.
    functions = {
        key: lines for key, lines in functions.items() if sum(ms for ms, _ in lines) >= _ENOUGH_SHARE * extra_ms
    }
    for line in old.keys() - new.keys():
        if lines := functions.get((line.depth, line.frame.file, line.frame.function)):
            lines.append((-old[line], line))
    path: list[Line] = []
    for (depth, _, _), lines in sorted(functions.items()):
        grown, line = max(lines, key=lambda pair: (pair[0], -pair[1].frame.line))
        # The outermost function holds all of the time, and so says nothing unless one of its lines does.
        if sum(ms for ms, _ in lines) >= _ENOUGH_SHARE * extra_ms and (depth or grown >= _LINE_SHARE * extra_ms):
            path = [each for each in path if each.depth < depth] + [line]
    # Time that is spread over a model is better told by the code that calls the model.
    while len(path) > 1 and path[-1].frame.function.rpartition(".")[2] in _MODEL_FUNCTIONS:
        path.pop()
    last = next((line for line in reversed(path) if line.frame.owner != TORCH), None)
    return [line.frame for line in path], (old.get(last, 0.0), new.get(last, 0.0)) if last else (0, 0)


def _is_beyond_chance(before: _Use, after: _Use, ms: tuple[float, float]) -> bool:
    """Tells whether a line's share of the samples has risen by over three standard errors."""
    if not (after.samples and before.ms and after.ms):
        return False
    old, new = ms[0] / before.ms, ms[1] / after.ms
    pooled = min(1.0, (old * before.samples + new * after.samples) / (before.samples + after.samples))
    error = (pooled * (1 - pooled) * (1 / max(1, before.samples) + 1 / after.samples)) ** 0.5
    return bool(new - old > max(0.08, 3 * error))


def _ranks_ahead(kept: Mapping[int, list[SlowStep]]) -> set[int]:
    """Returns the ranks that stood still after a collective that a peer had not yet called."""
    common = Counter(each.step for steps in kept.values() for each in steps if each.issued).most_common(1)
    counts: dict[str, dict[int, int | None]] = defaultdict(dict)
    for rank, steps in kept.items():
        near = [each for each in steps if each.issued and abs(each.step - common[0][0]) <= 1]
        for group, count in max(near, key=lambda each: each.ms).issued.items() if near else ():
            counts[group][rank] = count
    ahead = set()
    for by_rank in counts.values():
        if len(known := [count for count in by_rank.values() if count is not None]) == len(by_rank):
            fewest = min(known)
            ahead |= {rank for rank, count in by_rank.items() if count != fewest}
    return set() if len(ahead) == len(kept) else ahead


def _mean_of(steps: list[SlowStep], rank: Rank) -> _Use:
    ms = sum(step.ms for step in steps) / len(steps)
    sampled = [step for step in steps if step.lines]
    sampled_ms, numbers = sum(step.ms for step in sampled), tuple(step.step for step in sampled)

    def lines() -> dict[Line, float]:
        by_line: dict[Line, float] = defaultdict(float)
        for step in rank.slow_steps(numbers) if sampled_ms else ():
            for index, line_ms in step.lines:
                by_line[rank.lines[index]] += line_ms / sampled_ms * ms
        return by_line

    # Without a sample, a wait outside backward would pass for the rank's own time.
    own_share = sum(step.own_ms for step in sampled) / sampled_ms if sampled_ms else 0.0
    return _Use(ms, own_share * ms, samples=len(numbers), lines=lines)


def _usual(rank: Rank, steps: range, whole_blocks: bool = True) -> _Use:
    size, table = rank.watch.block_steps, rank.watch.block_table()
    first, end = -(-steps.start // size), steps.stop // size
    if not (whole_blocks and table[first:end, 0].any()):
        first, end = max(0, steps.start // size), -(-steps.stop // size)
    table = table[first:end]
    total = dict(zip(BLOCK_COLUMNS, table.sum(axis=0).tolist(), strict=False))
    if not total["steps"]:
        return _Use()
    means = (total[name] / total["steps"] for name in ("ms", "own", "cpu", "starved"))
    ms, own, cpu, starved = means
    samples = total["samples"]

    def lines() -> dict[Line, float]:
        # Blocks differ in how often they were sampled, and some were not at all.
        blocks = rank.watch.block_table()[first:end]
        weights = blocks[:, BLOCK_COLUMNS.index("samples")] / blocks[:, 1].clip(min=1e-9)
        by_line = np.asarray(weights @ blocks[:, len(BLOCK_COLUMNS) :] / max(1, samples) * ms).tolist()
        return {rank.lines[index]: value for index, value in zip(rank.watch.lines, by_line, strict=True) if value}

    return _Use(ms, own, cpu, starved, total["forward"] / max(1, total["forward_steps"]), samples, lines)
