"""Finds kernels that count as compute but act like a wait: long on early ranks, short on the late one, and ending
together on both."""

import json
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from proflaunch.analysis.job.reduced.kernels import KernelSpread
from proflaunch.notices import Notice

_NOTABLE_SHARE = 0.02  # of the step, by which the kernel must differ between two ranks
_MIN_RATIO = 1.5
_TOLERANCE = 0.3  # of that difference, within which two times are the same
_MIN_WAITING_SHARE = 0.7  # of the differences between single calls, that must be in calls that end together
_MOST_NAMED = 3


def waiting_kernel_warnings(spreads: Iterable[KernelSpread]) -> list[Notice]:
    by_name = defaultdict(list)
    for spread in spreads:
        if spread.ranks > 1:
            by_name[spread.name].append(spread)
    found = []
    for name, compared in by_name.items():
        waits = [times for spread in compared if (times := _as_a_wait(spread) or _call_by_call(spread))]
        if 2 * len(waits) > len(compared):
            found.append((fmean(long for long, _ in waits), fmean(short for _, short in waits), name))
    return [_warning(*each) for each in sorted(found, reverse=True)[:_MOST_NAMED]]


def _as_a_wait(spread: KernelSpread) -> tuple[float, float] | None:
    """Returns the kernel's time on the earliest and the latest rank, if in this step it acts like a wait."""
    long, short = spread.longest, spread.shortest
    extra = long.ms - short.ms
    if long.calls != short.calls or extra <= _NOTABLE_SHARE * long.step_ms or long.ms < _MIN_RATIO * short.ms:
        return None
    # Nodes share no clock, so ends are measured from the end of the step, which the ranks reach together.
    ends_together = abs(long.ms_before_end - short.ms_before_end) < _TOLERANCE * extra / long.calls
    # A kernel that is really slow makes its rank's own work longer. A wait only makes up for another's lateness.
    return (long.ms, short.ms) if ends_together and long.own_ms - short.own_ms < _TOLERANCE * extra else None


def _call_by_call(spread: KernelSpread) -> tuple[float, float] | None:
    """Does the same for single calls, since a step's sums cancel when the late rank changes from layer to layer."""
    if spread.ranks_with_calls < 2 or not (spread.do_counts_agree and spread.shortest_calls):
        return None
    long_ms = short_ms = waited_ms = 0.0
    for (short, late_end), (long, early_end) in zip(spread.shortest_calls, spread.longest_calls, strict=False):
        long_ms, short_ms = long_ms + long, short_ms + short
        if long >= _MIN_RATIO * short and abs(early_end - late_end) < _TOLERANCE * (long - short):
            waited_ms += long - short
    scale = spread.shortest.calls / len(spread.shortest_calls)
    is_notable = waited_ms * scale > _NOTABLE_SHARE * spread.sum_of_step_ms / spread.ranks
    is_wait = is_notable and waited_ms >= _MIN_WAITING_SHARE * (long_ms - short_ms)
    return (long_ms * scale, short_ms * scale) if is_wait else None


def _warning(long_ms: float, short_ms: float, name: str) -> Notice:
    text = json.dumps(name.rpartition("::")[2])  # the full name may have an anonymous namespace in between
    return Notice.of(
        "kernel_may_wait",
        f"the kernel {name} acts like a wait: it takes about {long_ms:,.1f} ms a step on an early rank and "
        f"{short_ms:,.1f} ms on the late one, and ends together on both. It counts as compute. If it communicates, "
        f"name it with its axis in a rules file (--rules), as in: kernels: [{{contains: {text}, axis: ep}}]",
    )
