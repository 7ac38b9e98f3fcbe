"""The findings about single slow steps: `periodic_steps`, which recur at a fixed period, and `stall`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.run.blame import Blame, blame_steps, blame_turns
from proflaunch.analysis.run.levels import FEWEST_SLOW_BLOCKS, block_medians
from proflaunch.analysis.run.rolling import long_steps, rolling_quantile
from proflaunch.analysis.run.series import Series
from proflaunch.analysis.run.stored import Floats, Mask, Steps
from proflaunch.analysis.run.wording import MOST_STEPS_LISTED, duration, some_steps, upper_first, who_and_where
from proflaunch.analysis.summaries import Finding

_FEWEST_TURNS, _SHARE_OF_TURNS, _MOST_PERIODS = 3, 0.8, 5
_MIN_SHARE = 0.02  # of the mean step, for periodic steps that are each too short to be a stall
_FEWEST_STEPS, _STALL_SHARE, _STALL_DEVIATIONS = 5, 0.5, 4.5
_RARE_STEPS, _RARE_SHARE = 16, 0.1
_DELAY_MS, _DELAYS_SHARE, _OUTAGE_RATIO = 50.0, 0.1, 3
_STALLS_EXAMINED, _MOST_STALL_FINDINGS = 32, 4

# The first whose pattern is in the code that was running.
_ADVICE = {
    r"save|checkpoint|ckpt|dump": "Save less often, or in the background with torch.distributed.checkpoint.async_save.",
    r"generat|rollout": "Generate in larger batches or on an inference engine, or update more often for each batch.",
    r"eval|valid|estimate_loss|test": "Evaluate less often or on fewer batches, or in a job of its own.",
    r"dataloader": "Set persistent_workers=True if an epoch starts there. If not, check the disk that it reads.",
    r"\blog|wandb|tensorboard|print": "Log less often, or from a background thread.",
}


class Period(NamedTuple):
    period: int
    turns: Steps  # the slow steps that were seen
    extra_ms: float  # of each
    unseen_turns: int  # those that fell during or just after start-up, or on a step that the profiler disturbed
    own_turns: Steps  # those that no longer period shares
    alike: Steps  # if the turns coincide with those of a shorter period, its other turns


def find_periods(steps: Steps, ms: Floats, stall_ms: float) -> Iterator[Period]:
    """Yields the periods, and takes the time that each explains out of `ms`."""
    is_explained = np.zeros(len(steps), bool)
    yield from _periods(steps, ms, stall_ms, is_explained)
    if is_explained.any():  # some of a period's turns may be longer still, at a period of their own
        yield from _periods(steps, ms, stall_ms, is_explained)


def _periods(steps: Steps, ms: Floats, stall_ms: float, is_explained: Mask) -> Iterator[Period]:
    is_long, excess = long_steps(ms)
    is_free = np.ones(len(steps), bool)  # no period has it yet
    found: list[tuple[int, list[Mask], Mask]] = []
    while len(found) < _MOST_PERIODS and (best := _strongest_period(steps[is_free], is_long[is_free], excess[is_free])):
        period, first, last = best
        is_near = np.where(
            is_free, (steps >= first) & (steps <= last), (steps >= first - period) & (steps <= last + period)
        )
        parts = [is_near & ((steps - first) % period == 0)]
        # The slow part may run on into the next steps.
        while len(parts) < min(period - 1, 4):
            following = np.isin(steps, steps[parts[-1]] + 1) & is_free
            if following.sum() < _FEWEST_TURNS - 1 or is_long[following].mean() < _SHARE_OF_TURNS:
                break
            parts.append(following)
        found.append((period, parts, is_free))
        is_free = is_free & ~np.logical_or.reduce(parts)
    excess -= np.median(excess[is_free]) if is_free.any() else 0
    # The shortest first, so that a checkpoint on an evaluation's step gets only its own time.
    for period, parts, is_own in reversed(found):
        total = 0.0
        for part in parts:
            usual = float(np.median(excess[part & is_own]))
            is_shared = ~is_own[part] | (excess[part] > 1.25 * usual + stall_ms / 2)  # the latter with a stall
            explained = np.where(is_shared, excess[part].clip(max=usual), excess[part])
            ms[part] -= explained
            excess[part] -= explained
            total += float(explained.mean())
        turns = steps[parts[0]]
        reach = np.arange(turns[0] % period, steps[-1] + 1, period)
        reach = reach[(reach >= max(steps[0], turns[0] - 2 * period)) & (reach <= turns[-1] + 2 * period)]
        alike = steps[is_explained & ~parts[0]] if is_explained[parts[0]].mean() > 0.75 else steps[:0]
        is_explained |= parts[0]
        yield Period(period, turns, total, int((~np.isin(reach, steps)).sum()), steps[parts[0] & is_own], alike)


def _strongest_period(steps: Steps, is_long: Mask, excess: Floats) -> tuple[int, int, int] | None:
    """Returns a period with its first and last turn. It looks among the longest steps, then among ever shorter ones."""
    size = float(excess[is_long].max(initial=0))
    while is_long.any() and size >= excess[is_long].min():
        size /= 2
        chosen = steps[is_long & (excess > size)]
        starts = chosen[np.diff(chosen, prepend=-2) > 1]
        gaps = Counter(np.diff(starts).tolist()) + Counter((starts[2:] - starts[:-2]).tolist())
        is_hit = is_long & (excess > size / 2)
        # Every second turn may be missing, as that of a period that was found before.
        for period in sorted({gap // by for gap, _ in gaps.most_common(4) for by in (1, 2) if gap % by == 0} - {1}):
            phases, counts = np.unique(starts % period, return_counts=True)
            phase = phases[counts.argmax()]
            hits = steps[is_hit & (steps % period == phase)]
            is_within = (steps >= hits[0]) & (steps <= hits[-1])
            is_turn = (steps % period == phase) & is_within
            # Where the job has just slowed down, every step is long for a while.
            chance = max(is_hit[others].sum() / max(1, others.sum()) for others in (~is_turn, is_within & ~is_turn))
            if _is_regular(len(hits), int(is_turn.sum()), int(counts.max()), len(starts), float(chance)):
                return period, int(hits[0]), int(hits[-1])
    return None


def _is_regular(hits: int, turns: int, starts_in_phase: int, starts: int, chance: float) -> bool:
    """Tells whether the long steps recur too regularly for chance. `chance` is the share of other steps as long."""
    if hits < _FEWEST_TURNS or hits < _SHARE_OF_TURNS * turns:
        return False
    if starts_in_phase >= max(_FEWEST_TURNS - 1, 0.6 * starts) and chance < 0.05:
        return True
    ways = math.lgamma(turns + 1) - math.lgamma(hits + 1) - math.lgamma(turns - hits + 1) + 2 * math.log(starts)
    return ways + (hits - 2) * math.log(max(chance, 1e-3)) < math.log(1e-3)


def periodic_steps(series: Series, found: Period, stall_ms: float) -> Iterator[Finding]:
    cost = series.per_step(found.extra_ms * (len(found.turns) + found.unseen_turns))
    if found.extra_ms < stall_ms and cost < _MIN_SHARE * series.ms[series.counted].mean():
        return
    turns = found.turns.tolist()
    blame = blame_turns(series, found.own_turns.tolist(), set(found.alike.tolist()))
    message = f"Every {found.period:,} steps, one takes {duration(found.extra_ms)} longer ({some_steps(turns)})."
    yield Finding(
        "periodic_steps",
        blame.ranks,
        cost,
        message + who_and_where(blame, series),
        _advice(blame, "Do that work less often, or off the training thread."),
        blame.where,
        turns[:MOST_STEPS_LISTED],
        found.period,
    )


def find_stalls(series: Series, steps: Steps, ms: Floats, stall_ms: float) -> dict[int, float]:
    """Returns each stalled step's extra time, and takes that out of `ms`."""
    if len(steps) < _FEWEST_STEPS:
        return {}
    typical = rolling_quantile(ms, 0.5).clip(min=1e-6)
    # Batches of varying length spread the times by a factor, so the spread is measured in logarithms.
    ratios = np.log(ms.clip(min=1e-6) / typical)
    low, high = np.quantile(ratios, [0.25, 0.75])
    excess = ms - typical
    is_stall = excess - series.starved[steps] > np.maximum(stall_ms, _STALL_SHARE * typical)
    is_stall &= ratios > _STALL_DEVIATIONS * (high - low) / 1.35
    # Steps that are often that long, in the same code as the others, have larger batches.
    usual_stall_ms = np.median(ms[is_stall]) if is_stall.any() else np.inf
    is_common = (ms > 0.8 * usual_stall_ms).sum() > max(_RARE_STEPS, _RARE_SHARE * len(ms))
    if is_common and not blame_steps(series, steps[is_stall].tolist()).is_new_code:
        is_stall &= ms > 2 * usual_stall_ms
    # Shorter delays count if together they are much, and are in code that the other steps hardly run.
    is_delay = ~is_stall & (excess > np.maximum(_STALL_SHARE * typical, _DELAY_MS))
    is_much = (excess - series.starved[steps])[is_delay].sum() > _DELAYS_SHARE * ms.sum()
    if is_much and is_delay.sum() >= _FEWEST_STEPS and blame_steps(series, steps[is_delay].tolist()).is_new_code:
        is_stall |= is_delay
    for episode, usual_ms in _outages(ms - series.starved[steps], typical, stall_ms):
        is_stall[episode], typical[episode] = ms[episode] > _OUTAGE_RATIO * usual_ms, usual_ms
    extra = dict(zip(steps[is_stall].tolist(), (ms - typical)[is_stall].tolist(), strict=True))
    ms[is_stall] = typical[is_stall]
    return extra


def _outages(ms: Floats, typical: Floats, stall_ms: float) -> Iterator[tuple[slice, float]]:
    """Yields stretches of slow steps that are too long to stand out from their neighbours, but no slowdown."""
    edges, medians = block_medians(ms)
    usual = np.pad(rolling_quantile(medians, 0.5), 1, "edge")
    usual = np.repeat(np.maximum(usual[:-2], usual[2:]), np.diff(edges))
    total_ms = float(ms.sum())
    changes = np.flatnonzero(np.diff(typical > _OUTAGE_RATIO * usual, prepend=False, append=False)).tolist()
    for start, end in zip(changes[::2], changes[1::2], strict=True):
        lost = float((ms[start:end] - usual[start:end]).sum()) if end - start > _RARE_STEPS else 0.0
        is_much = lost > max(stall_ms, min(stall_ms * (end - start), _MIN_SHARE * total_ms))
        if is_much and end - start < FEWEST_SLOW_BLOCKS * edges[1]:
            yield slice(start, end), float(usual[start])


def stalls(series: Series, extra: dict[int, float]) -> Iterator[Finding]:
    """Gives one finding for the stalls that have the same ranks and place."""
    episodes: list[list[int]] = []
    for step in sorted(extra):
        if episodes and step == episodes[-1][-1] + 1:
            episodes[-1].append(step)
        else:
            episodes.append([step])
    episodes.sort(key=lambda steps: -sum(map(extra.__getitem__, steps)))
    of_all = blame_steps(series, extra) if extra else Blame()  # for those that were not sampled
    by_cause: dict[object, list[int]] = defaultdict(list)
    blames: dict[object, Blame] = {}
    for number, steps in enumerate(episodes):
        blame = blame_steps(series, steps) if number < _STALLS_EXAMINED else Blame()
        blame = blame if blame.frames or not of_all.is_new_code else of_all
        cause = (*blame.ranks, *blame.where[:1]) or None
        if cause not in by_cause and len(by_cause) >= _MOST_STALL_FINDINGS:
            cause, blame = None, Blame()
        by_cause[cause] += steps
        blames.setdefault(cause, blame)
    for key, steps in by_cause.items():
        steps, blame = sorted(steps), blames[key]
        total, longest = sum(map(extra.__getitem__, steps)), max(steps, key=extra.__getitem__)
        message = f"{upper_first(some_steps(steps))} took {duration(total)} longer than usual"
        message += f" in all, and step {longest} most, with {duration(extra[longest])}." if len(steps) > 1 else "."
        otherwise = "Look at what that code waits for, such as a disk, a lock or a remote service."
        if not blame.ranks:
            otherwise = "Check the network, the shared storage and the machines' logs at that time."
        yield Finding(
            "stall",
            blame.ranks,
            series.per_step(total),
            message + who_and_where(blame, series),
            _advice(blame, otherwise),
            blame.where,
            steps[:MOST_STEPS_LISTED],
        )


def _advice(blame: Blame, otherwise: str) -> str:
    for frame in reversed(blame.frames if blame.ranks else []):
        for pattern, advice in _ADVICE.items():
            if re.search(pattern, frame.function.lower()) and "torch.utils.checkpoint" not in frame.function:
                return advice
    return otherwise
