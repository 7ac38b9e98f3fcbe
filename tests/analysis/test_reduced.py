"""Ranks reduced node by node, in any order, give what comparing all of them at once gives."""

import random
from collections import defaultdict

import pytest

from proflaunch.analysis.causes import CALLER, KERNEL, LINE, SMALL, Causes, Total
from proflaunch.analysis.job.reduced.ranks import ReducedRanks
from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import Exchanges, KernelTimes, RankSummary, Step
from proflaunch.flows.analyze.node_summaries import decode_node, encode_node
from proflaunch.reports.summary_json import summary_content
from proflaunch.runs.nodes import checksum

STEPS = (9, 10)
KINDS = ("all_reduce", "all_gather", "barrier")


def random_job(chance):
    """Times are multiples of 1/4, so that sums are exact in any order and ties are common."""
    size, tensor = chance.choice([(4, 2), (8, 2), (8, 4), (12, 3)])
    calls = {
        column: [(chance.choice(KINDS), chance.choice([0, 4 << 20, 8 << 20])) for _ in range(5)] for column in "md"
    }

    def ms():
        return chance.randrange(1, 12) / 4

    def exchanges(group, members, column):
        kinds, nbytes = zip(*calls[column[0]][: 5 - (chance.random() < 0.05)], strict=True)
        times = [[ms() for _ in kinds] for _ in range(2)]
        return Exchanges(group, members, [column] * len(kinds), *times, list(nbytes), list(kinds))

    def step(rank, number):
        parts = {"comp_fw": 8 * ms(), "mp_wait": ms(), "dp_wait": 4 * ms(), "idle": 4 * ms()}
        groups = (f"tp@{rank - rank % tensor}", tensor, "mp_wait"), (f"dp@{rank % tensor}", size // tensor, "dp_wait")
        made = Step(number, f"ProfilerStep#{number}", sum(parts.values()), parts)
        made.exchanges = [exchanges(*each) for each in groups]
        made.unknown_kernels = {"exchange": KernelTimes(2, 2 * ms(), 1.0, [(ms(), 2.0), (ms(), 0.0)])}
        return made

    def causes():
        keys = [(KERNEL, ("gemm", "matmul")), (LINE, (f"a.py:{chance.randrange(3)} in f", ""))]
        keys.append((CALLER, ("dp_wait", "all-reduce", "a.py:9 in g", "", SMALL)))
        return Causes([Total(*key, list(STEPS), [8, 8], [ms(), ms()]) for key in keys])

    profiled = [rank for rank in range(size) if rank == 0 or chance.random() < 0.9]
    return [RankSummary(rank, [step(rank, n) for n in STEPS], world_size=size, causes=causes()) for rank in profiled]


def by_nodes(ranks, chance):
    """Some nodes come as their stored file, and the others rank by rank."""
    reduced = ReducedRanks({rank.rank: rank for rank in ranks}.__getitem__)
    shuffled = chance.sample(ranks, len(ranks))
    for start in range(0, len(ranks), 3):
        node = {str(rank.rank): rank for rank in shuffled[start : start + 3]}
        if chance.random() < 0.7:
            reduced.add_node(decode_node(encode_node(node, dict.fromkeys(node, checksum(b"")), ())).reduced)
        else:
            for rank in node.values():
                reduced.add_rank(rank)
        reduced.collectives.close_whole()
    return reduced


@pytest.mark.parametrize("seed", range(25))
def test_any_split_into_nodes_gives_the_same_summary(seed):
    chance = random.Random(seed)
    ranks, options = random_job(chance), Options(steps=chance.choice([None, "10"]))

    assert summary_content(summarize_job(by_nodes(ranks, chance), options)) == summary_content(
        summarize_job(ranks, options)
    )


@pytest.mark.parametrize("seed", range(25))
def test_waiting_and_transfer_are_those_of_comparing_call_by_call(seed):
    chance = random.Random(seed)
    ranks, members = random_job(chance), defaultdict(list)
    for rank in ranks:
        for each in rank.steps[0].exchanges:
            members[each.columns[0], each.group].append(each.ms)
    expected = defaultdict(list)
    for (column, _), times in members.items():
        if len(times) > 1 and len(set(map(len, times))) == 1:
            transfer = sum(map(min, zip(*times, strict=True)))
            expected[column] += [(sum(own) - transfer, transfer) for own in times]

    job = summarize_job(by_nodes(ranks, chance), Options(steps="9"))

    assert {each.column: (each.waiting_ms, each.transfer_ms) for each in job.transfers} == {
        column: tuple(sum(each) / len(pairs) for each in zip(*pairs, strict=True)) for column, pairs in expected.items()
    }


def test_a_group_within_a_node_is_stored_as_sums_even_if_some_ranks_were_not_profiled():
    def stored_bytes(calls):
        exchanges = Exchanges("tp@0", 8, ["mp_wait"] * calls, [1.0] * calls, [1.0] * calls, [8] * calls)
        exchanges.kinds = ["all_reduce"] * calls
        rank = RankSummary(0, [Step(9, "", 1.0, {"idle": 1.0}, exchanges=[exchanges])])
        return len(encode_node({"0": rank}, {"0": checksum(b"")}, {"tp@0"}))

    assert stored_bytes(5000) < stored_bytes(5) + 20
