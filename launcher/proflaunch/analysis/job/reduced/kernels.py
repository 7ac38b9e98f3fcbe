"""Keeps the extremes, over the ranks, of each long kernel that might be a wait."""

from typing import Annotated

import msgspec

from proflaunch.analysis.job.reduced.figures import Ms, Rank, SignedMs, Sum
from proflaunch.analysis.summaries import Step
from proflaunch.limits import LARGEST_NUMBER

_Positive = Annotated[int, msgspec.Meta(ge=1, le=LARGEST_NUMBER)]


class KernelOnRank(msgspec.Struct, array_like=True, order=True):
    ms: Ms
    rank: Rank
    calls: _Positive
    ms_before_end: SignedMs
    step_ms: Ms
    own_ms: Ms  # the step without its waits


class KernelSpread(msgspec.Struct):
    """One kernel in one step."""

    name: str
    step: int
    shortest: KernelOnRank
    longest: KernelOnRank
    ranks: _Positive
    sum_of_step_ms: Sum
    # Of the ranks that kept their first calls: how many there are, and each call's least and greatest pair of times.
    ranks_with_calls: int
    shortest_calls: list[tuple[Ms, SignedMs]]
    longest_calls: list[tuple[Ms, SignedMs]]
    do_counts_agree: bool = True

    def add(self, other: "KernelSpread") -> None:
        self.do_counts_agree &= other.do_counts_agree and self.shortest.calls == other.shortest.calls
        self.shortest, self.longest = min(self.shortest, other.shortest), max(self.longest, other.longest)
        self.ranks += other.ranks
        self.sum_of_step_ms += other.sum_of_step_ms
        if not self.ranks_with_calls:
            self.shortest_calls, self.longest_calls = other.shortest_calls, other.longest_calls
        elif other.ranks_with_calls:
            self.do_counts_agree &= len(self.shortest_calls) == len(other.shortest_calls)
            self.shortest_calls = list(map(min, self.shortest_calls, other.shortest_calls))
            self.longest_calls = list(map(max, self.longest_calls, other.longest_calls))
        self.ranks_with_calls += other.ranks_with_calls


def spreads_of(rank: int, step: Step) -> list[KernelSpread]:
    spreads = []
    for name, kernel in step.unknown_kernels.items():
        times = KernelOnRank(kernel.ms, rank, kernel.calls, kernel.ms_before_end, step.time, step.own)
        calls = kernel.first_calls
        spreads.append(KernelSpread(name, step.number, times, times, 1, step.time, int(bool(calls)), calls, calls))
    return spreads
