"""Fits step times with a few levels or with a steady rise, and lists where they became longer."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.run.stored import Floats, Steps

_BLOCK_STEPS, _MOST_BLOCKS = 8, 256
FEWEST_SLOW_BLOCKS = 2
_MOST_LEVELS = 6


class Rise(NamedTuple):
    start: int  # these and the slices index the steps
    end: int
    early: slice  # the steps to set against each other
    late: slice
    before_ms: float
    after_ms: float
    extra: Floats  # of every step
    is_gradual: bool = False


def block_medians(ms: Floats) -> tuple[Steps, Floats]:
    """Returns the edges of blocks of steps, and each block's median."""
    edges = np.linspace(0, len(ms), max(1, min(len(ms) // _BLOCK_STEPS, _MOST_BLOCKS)) + 1).astype(int)
    return edges, np.array([np.median(block) for block in np.split(ms, edges[1:-1])])


def find_rises(ms: Floats) -> list[Rise]:
    if len(ms) <= FEWEST_SLOW_BLOCKS * _BLOCK_STEPS:
        return []
    edges, medians = block_medians(ms)
    # Steps that were slow while the job warmed up are no baseline.
    settled = int(np.argmax(medians <= 1.05 * np.quantile(medians[: max(1, len(medians) // 2)], 0.5, method="lower")))
    edges, medians = edges[settled:], medians[settled:]
    if len(medians) <= FEWEST_SLOW_BLOCKS:
        return []
    score, cuts = min(_levels(medians))
    ramp = min(_ramps(medians, edges), default=None)
    if ramp and ramp[0] < score:
        _, knee, level, slope = ramp
        extra, third = slope * (np.arange(len(ms)) - knee).clip(min=0), (len(ms) - knee) // 3
        early, late = slice(int(edges[0]), knee + third), slice(len(ms) - third, len(ms))
        return [Rise(knee, len(ms), early, late, level, level + float(extra[-1]), extra, True)]
    means = [medians[start:end].mean() for start, end in pairwise(cuts)]
    for at in range(len(means) - 2, 0, -1):
        # A block that holds a jump has a median between the two levels, and is no level itself.
        if cuts[at + 1] - cuts[at] <= FEWEST_SLOW_BLOCKS and means[at] == np.median(means[at - 1 : at + 2]):
            cuts[at : at + 2], means[at : at + 1] = [cuts[at] + 1], []
    return list(_jumps(ms, edges[cuts].tolist(), int(edges[1] - edges[0])))


def _score(squared_error: float, medians: Floats, parameters: int) -> float:
    """Lower is better: the Bayesian information criterion, in which a fit to within 1% counts as exact."""
    count = len(medians)
    return float(count * np.log(squared_error / count + (0.01 * medians.mean()) ** 2) + parameters * np.log(count))


def _levels(medians: Floats) -> Iterator[tuple[float, list[int]]]:
    """Yields, for one level and then for more, the best fit's score and the edges of its levels."""
    sums, squares = (np.append(0, np.cumsum(each)) for each in (medians, medians**2))
    at = np.arange(len(sums))
    length = at - at[:, None]  # by the level's first block and its end
    errors = (squares - squares[:, None] - (sums - sums[:, None]) ** 2 / length.clip(min=1)).clip(min=0)
    best, cuts = np.where(at > 0, errors[0], np.inf), [[0, end] for end in at.tolist()]
    errors[length < FEWEST_SLOW_BLOCKS] = np.inf
    for count in range(1, _MOST_LEVELS + 1):
        yield _score(best[-1], medians, 2 * count - 1), cuts[-1]
        totals = best[:, None] + errors
        best, cuts = totals.min(axis=0), [[*cuts[start], end] for end, start in enumerate(totals.argmin(axis=0))]


def _ramps(medians: Floats, edges: Steps) -> Iterator[tuple[float, int, float, float]]:
    """Yields the score, step, level and slope of each fit of a level that begins to rise steadily at some block."""
    middles = (edges[1:] + edges[:-1] - 1) / 2
    for number, knee in enumerate(edges[: -FEWEST_SLOW_BLOCKS - 1].tolist()):
        since = (middles - knee).clip(min=0)
        slope, level = np.polyfit(since, medians, 1).tolist()
        if slope > 0 and level > 0:
            error = float(((level + slope * since - medians) ** 2).sum())
            yield _score(error, medians, 3 if number else 2), knee, level, slope


def _jumps(ms: Floats, cuts: list[int], reach: int) -> Iterator[Rise]:
    levels = [float(np.median(ms[start:end])) for start, end in pairwise(cuts)]
    for index, (old, new) in enumerate(pairwise(levels), 1):
        first, end = max(cuts[index - 1] + 2, cuts[index] - reach), min(cuts[index + 1] - 2, cuts[index] + reach)
        is_like_new = np.abs(ms[first:end] - new) < np.abs(ms[first:end] - old)
        cuts[index] = first + int(np.argmin(np.append(0, np.cumsum(np.where(is_like_new, 1, -1)))))
    for index, new in enumerate(levels[1:], 1):
        old = max(levels[index - 1], levels[0])  # the end of a faster stretch is no slowdown
        ended = next((at for at in range(index, len(levels)) if levels[at] < (old + new) / 2), len(levels))
        early, late = slice(*cuts[index - 1 : index + 1]), slice(*cuts[index : index + 2])
        extra = np.zeros(len(ms))
        extra[cuts[index] : cuts[ended]] = ms[late].mean() - ms[early].mean() - (old - levels[index - 1])
        if new > old:
            yield Rise(cuts[index], cuts[ended], early, late, old, new, extra)
