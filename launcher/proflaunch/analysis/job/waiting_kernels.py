"""Finds kernels that count as compute but act like a wait: long on early ranks, short on the late one, and ending
together on both."""

import json
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from proflaunch.analysis.summaries import RankSummary, Step
from proflaunch.notices import Notice

_NOTABLE_SHARE = 0.02  # of the step, by which the kernel must differ between two ranks
_MIN_RATIO = 1.5
_TOLERANCE = 0.3  # of that difference, within which two times are the same
_MIN_WAITING_SHARE = 0.7  # of the differences between single calls, that must be in calls that end together
_MOST_NAMED = 3


def waiting_kernel_warnings(ranks: Sequence[RankSummary]) -> list[Notice]:
    seen: dict[str, dict[int, list[Step]]] = defaultdict(lambda: defaultdict(list))
    for rank in ranks:
        for step in rank.steps:
            for name in step.unknown_kernels:
                seen[name][step.number].append(step)
    found = []
    for name, by_number in seen.items():
        compared = [steps for steps in by_number.values() if len(steps) > 1]
        waits = [times for steps in compared if (times := _as_a_wait(name, steps) or _call_by_call(name, steps))]
        if 2 * len(waits) > len(compared):
            found.append((fmean(long for long, _ in waits), fmean(short for _, short in waits), name))
    return [_warning(*each) for each in sorted(found, reverse=True)[:_MOST_NAMED]]


def _as_a_wait(name: str, steps: list[Step]) -> tuple[float, float] | None:
    """Returns the kernel's time on the earliest and the latest rank, if in this step it acts like a wait."""
    late, *_, early = sorted(steps, key=lambda step: step.unknown_kernels[name].ms)
    long, short = early.unknown_kernels[name], late.unknown_kernels[name]
    extra = long.ms - short.ms
    if long.calls != short.calls or extra <= _NOTABLE_SHARE * early.time or long.ms < _MIN_RATIO * short.ms:
        return None
    # Nodes share no clock, so ends are measured from the end of the step, which the ranks reach together.
    ends_together = abs(long.ms_before_end - short.ms_before_end) < _TOLERANCE * extra / long.calls
    # A kernel that is really slow makes its rank's own work longer. A wait only makes up for another's lateness.
    return (long.ms, short.ms) if ends_together and early.own - late.own < _TOLERANCE * extra else None


def _call_by_call(name: str, steps: list[Step]) -> tuple[float, float] | None:
    """Does the same for single calls, since a step's sums cancel when the late rank changes from layer to layer."""
    kernels = [step.unknown_kernels[name] for step in steps]
    kept = [kernel.first_calls for kernel in kernels if kernel.first_calls]
    if len(kept) < 2 or len({kernel.calls for kernel in kernels}) > 1 or len(set(map(len, kept))) > 1:
        return None
    long_ms = short_ms = waited_ms = 0.0
    for on_ranks in zip(*kept, strict=True):
        (short, late_end), (long, early_end) = min(on_ranks), max(on_ranks)
        long_ms, short_ms = long_ms + long, short_ms + short
        if long >= _MIN_RATIO * short and abs(early_end - late_end) < _TOLERANCE * (long - short):
            waited_ms += long - short
    scale = kernels[0].calls / len(kept[0])
    is_notable = waited_ms * scale > _NOTABLE_SHARE * fmean(step.time for step in steps)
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
