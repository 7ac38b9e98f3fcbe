"""Long columns are analyzed block by block. Where the blocks end makes no difference."""

import io
import random

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proflaunch.analysis import intervals
from proflaunch.analysis.intervals import cover, length_within
from proflaunch.analysis.rank import splitter
from proflaunch.analysis.rank.causes.nesting import Outermost
from proflaunch.analysis.rank.host import Host
from proflaunch.traces.arrays import order_by
from proflaunch.traces.kineto.reader import read_kineto

from support.kineto import BACKWARD_NODE, Trace, summarize

pairs = st.lists(st.tuples(st.integers(1, 40), st.integers(0, 15)), min_size=1, max_size=12)


def set_block(monkeypatch, rows):
    for module in (intervals, splitter):
        monkeypatch.setattr(module, "ROWS_AT_ONCE", rows)


def busy_trace(chance, on_device):
    trace = Trace(world_size=2, groups={"0": ("mesh_dp", [0, 1])})
    for step in range(3):
        trace.step(step, 1000 + 1000 * step, 1000)
    for time in range(1000, 4000, 50):
        thread = chance.choice([1, 1, 2])
        trace.span(f"train.py({chance.randrange(3)}): f", time, 48, "python_function")
        trace.span(chance.choice(["aten::add", BACKWARD_NODE]), time + 1, chance.randrange(10, 70), thread=thread)
        trace.span("aten::mm", time + 2, 6, thread=thread, args={"Input Dims": [[900, 900]] * 2})
        if on_device:
            category = chance.choice(["kernel"] * 4 + ["gpu_memcpy"])
            trace.kernel("gemm", time + 3, time + chance.randrange(5, 60), chance.randrange(40), thread, category)
        if on_device and chance.random() < 0.3:
            trace.collective("allreduce", "0", time + 4, time + 9, chance.randrange(90))
    return trace


def figures(summary):
    text = msgspec.json.encode(summary.steps)
    totals = {(row.table, row.key): dict(zip(row.steps, row.ms, strict=True)) for row in summary.causes.totals}
    return msgspec.json.Decoder(float_hook=lambda each: round(float(each), 9)).decode(text), totals


@pytest.mark.parametrize("on_device", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_a_summary_is_the_same_for_any_size_of_block(seed, on_device, monkeypatch):
    trace = busy_trace(random.Random(seed), on_device)
    whole = figures(summarize(trace))

    set_block(monkeypatch, 2 + 3 * seed)

    assert figures(summarize(trace)) == whole


def edges(spans):
    start, length = np.array(spans).T
    return start, start + length


def instants(start, end):
    return {time for first, last in zip(start, end, strict=True) for time in range(first, last)}


@given(pairs, pairs)
def test_interval_arithmetic_agrees_with_sets_of_instants(these, those):
    one, other = cover(*edges(these)), cover(*edges(those))
    mine, theirs = instants(*edges(these)), instants(*edges(those))

    with pytest.MonkeyPatch.context() as monkeypatch:
        set_block(monkeypatch, 2)
        assert instants(*one.without(other)) == mine - theirs
        assert instants(*one.intersection(other)) == mine & theirs
    expected = [len(mine & set(range(start, start + length))) for start, length in those]
    assert length_within(one, *edges(those)).tolist() == expected


@given(pairs)
def test_the_outermost_span_is_the_earliest_and_longest_that_is_open(spans):
    trace = Trace()
    for start, length in spans:
        trace.span("aten::add", start, length)
    host, times = Host(read_kineto(io.BytesIO(trace.text()))), np.arange(60)

    with pytest.MonkeyPatch.context() as monkeypatch:
        set_block(monkeypatch, 2)
        found = Outermost(host, np.ones(len(spans), np.bool_)).at(host.place(times * 1000, np.zeros(60, np.int32)))

    for time, row in zip(times, found, strict=True):
        open_now = [(start, -length, at) for at, (start, length) in enumerate(spans) if 0 <= time - start < length]
        assert row == min(open_now, default=[-1])[-1]


@given(pairs)
def test_ordering_by_two_keys_agrees_with_sorted(rows):
    assert order_by(*np.array(rows).T).tolist() == sorted(range(len(rows)), key=rows.__getitem__)
