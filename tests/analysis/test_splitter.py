"""Tests the splitter, alone and from a trace, against an oracle that looks at one instant at a time."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proflaunch.analysis.intervals import cover
from proflaunch.analysis.rank.splitter import split

from support.kineto import Trace, summarize

spans = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)), max_size=6)
edges = st.lists(st.integers(0, 80), min_size=2, max_size=6).map(sorted)


def oracle(window, priorities):
    totals = Counter()
    for instant in range(*window):
        for priority in priorities:
            busy = [
                label for label, each in priority.items() if any(at <= instant < at + length for at, length in each)
            ]
            if busy:
                totals.update(dict.fromkeys(busy, 1 / len(busy)))
                break
        else:
            totals["nothing"] += 1
    return totals


@settings(max_examples=300)
@given(st.lists(st.lists(spans, max_size=3), max_size=3), edges, st.sampled_from([1, 2]))
def test_every_instant_goes_where_the_oracle_puts_it(drawn, step_edges, stride):
    priorities = [{(i, j): each for j, each in enumerate(priority)} for i, priority in enumerate(drawn)]
    windows = list(pairwise(step_edges))[::stride]  # steps touch, or have gaps between them

    def as_cover(each):
        start, length = np.array(each, np.int64).reshape(-1, 2).T
        return cover(start, start + length)

    sets = [{label: as_cover(each) for label, each in priority.items()} for priority in priorities]
    totals, unlabelled = split(*np.array(windows).T, sets)

    for index, window in enumerate(windows):
        expected = oracle(window, priorities)
        found = {label: each[index] for label, each in totals.items()} | {"nothing": unlabelled[index]}
        assert found == pytest.approx({label: expected[label] for label in found})
        assert sum(found.values()) == pytest.approx(window[1] - window[0])
        assert min(found.values()) >= 0


KINDS = ("comp_unsplit", "dp_wait", "pp_wait", "copies")
records = st.lists(
    st.tuples(st.sampled_from(KINDS), st.integers(0, 79), st.integers(0, 30), st.integers(1, 25)),
    min_size=1,
    max_size=14,
).filter(lambda drawn: any(kind != "copies" for kind, *_ in drawn))  # or else the clock is the host's


def device_trace(drawn, origin):
    trace = Trace(groups={"d": ("mesh_dp", [0, 1]), "p": ("mesh_pp", [0, 2])})
    trace.step(1, origin, 40).step(2, origin + 40, 40)
    for kind, launch, queued, length in drawn:
        times = (origin + launch, origin + launch + queued, length)
        if kind.endswith("_wait"):
            trace.collective("allreduce", kind[0], *times)
        else:
            trace.kernel("work", *times, category="gpu_memcpy" if kind == "copies" else "kernel")
    return trace


@given(
    records, st.sampled_from([1, 10**9, 17 * 10**14]), st.integers(1, 600), st.sampled_from([None, 1]), st.integers()
)
def test_order_clock_layout_and_chunk_size_change_nothing(drawn, origin, chunk_bytes, indent, seed):
    trace = device_trace(drawn, origin)
    random.Random(seed).shuffle(trace.events)

    steps = summarize(trace.text(indent=indent), chunk_bytes=chunk_bytes).steps

    busy = {kind: [(at + queued, length) for its, at, queued, length in drawn if its == kind] for kind in KINDS}
    priorities = [{kind: busy[kind] for kind in priority} for priority in (KINDS[:1], KINDS[1:3], KINDS[3:])]
    bounds = [
        max([host, *(at + queued + length for _, at, queued, length in drawn if at < host)]) for host in (0, 40, 80)
    ]
    assert len(steps) == (2 if any(launch >= 40 for _, launch, _, _ in drawn) else 1)
    for step, window in zip(steps, pairwise(bounds), strict=False):
        expected = oracle(window, priorities)
        expected["idle"] = expected["nothing"] + expected["copies"]
        assert step.time * 1000 == pytest.approx(window[1] - window[0])
        assert {part: ms * 1000 for part, ms in step.parts.items()} == pytest.approx(
            {part: expected[part] for part in step.parts}
        )


def test_a_last_step_of_no_length_that_a_kernel_spans():
    trace = Trace().step(1, 1000, 0).collective("allreduce", "0", 1005, 990, 30)

    assert [step.time for step in summarize(trace).steps] == [0]
