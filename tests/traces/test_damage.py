"""Traces with the damage that the profiler really causes, and traces that people have reformatted."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proflaunch.errors import TraceError

from support.kineto import Trace, parts_us, summarize

SPLIT = {"comp_fw": 40, "dp_wait": 20, "idle": 40}
CHUNK_SIZES = pytest.mark.parametrize("chunk_bytes", [7, 300, 1 << 20])


def valid_trace():
    trace = Trace(rank=3, world_size=4, groups={"0": ("mesh_dp", [0, 1, 2, 3]), "1": ("undefined", [3])})
    trace.metadata["INFO"] = ["LOG"]
    trace.step(1, 1000, 100).span("aten::mm", 1000, 4, args={"note": "NOTE"}).kernel("gemm", 1001, 1010, 40)
    return trace.collective("allreduce", "0", 1005, 1040, 30).span("FRAME", 1020, 1, "python_function")


def outcome(trace, **reading):
    summary = summarize(trace, **reading)
    assert summary.rank == 3
    return parts_us(summary.steps[0]), [notice.code for notice in summary.warnings]


@CHUNK_SIZES
@pytest.mark.parametrize(
    ("valid_text", "damage"),
    [
        (b"FRAME", b'say "hi"'),
        (b"FRAME", b'one " quote'),
        (b"FRAME", b"a\x01\x02\tb\nc"),
        (b"FRAME", b"\xff\xfe\xc3"),
        (b"FRAME", rb"C:\Users\me\x.py(1): f"),
        (b"aten::mm", b'aten::"mm"'),
        (b"NOTE", b'a /"quoted/" word'),
        (b'"Float"', b'"Float", "Process Group Description": '),
        (b"LOG", b'run "x" failed'),
    ],
)
def test_invalid_json_is_repaired_with_a_warning(valid_text, damage, chunk_bytes):
    assert outcome(valid_trace().text().replace(valid_text, damage), chunk_bytes=chunk_bytes) == (
        SPLIT,
        ["trace_repaired"],
    )


@CHUNK_SIZES
@pytest.mark.parametrize("formatting", [{}, {"indent": 2}, {"separators": (",", ":")}, {"sort_keys": True}])
def test_valid_json_needs_no_repair_however_it_is_laid_out(formatting, chunk_bytes):
    trace = valid_trace()
    trace.events[1]["args"]["nested"] = [{"a": "}, {"}, {"b": [{}, {}]}]
    trace.events[-1]["name"] = 'f }, {"ph": "X"} ], "x'
    trace.events[-1]["args"]["list"] = [{"a": 1}, {"b": 2}]
    trace.events[-1]["args"]["more"] = 1

    assert outcome(b"\xef\xbb\xbf" + trace.text(**formatting), chunk_bytes=chunk_bytes) == (SPLIT, [])


def test_a_bare_list_of_events_is_a_trace():
    assert summarize(json.dumps(valid_trace().events).encode()).steps[0].time == 0.1


def test_a_trace_cut_at_any_byte_is_refused():
    text = valid_trace().text()

    for length in range(len(text)):
        with pytest.raises(TraceError):
            summarize(text[:length], chunk_bytes=256)


def test_an_unrepairable_event_is_left_out_with_a_warning():
    assert outcome(valid_trace().text().replace(b'"ts": 1000, "dur": 4', b'"ts": ?!, "dur": 4'))[1] == [
        "events_skipped"
    ]


def test_a_kernel_with_no_timestamp_is_dropped():
    assert outcome(valid_trace().kernel("gemm", 1008, 0, 0)) == (SPLIT, ["kernels_missing", "events_without_time"])


def test_kernels_that_were_never_recorded_are_noticed():
    trace = valid_trace().span("cudaLaunchKernel", 1000, 1, "cuda_runtime", args={"correlation": 1})

    assert outcome(trace) == (SPLIT, ["kernels_missing"])


def test_a_rocm_kernel_that_outlasts_later_ones_is_cut():
    trace = Trace(rank=3).step(1, 1000, 100).kernel("runaway", 1000, 1000, 5000, call="hipLaunchKernel")
    for start in (1010, 1030, 1050):
        trace.kernel("gemm", 1001, start, 10, call="hipLaunchKernel")

    assert outcome(trace) == ({"comp_unsplit": 40, "idle": 60}, ["kernels_cut"])


def test_a_frame_that_straddles_the_step_changes_nothing():
    assert outcome(valid_trace().span("train.py(1): f", 990, 12, "python_function")) == (SPLIT, [])


def test_epoch_times_keep_their_nanoseconds():
    text = Trace().step(1, 111, 1).kernel("gemm", 111, 222, 0.9).text()
    text = text.replace(b'"ts": 111', b'"ts": 1712195495505583.001').replace(
        b'"ts": 222', b'"ts": 1712195495505583.110'
    )

    assert parts_us(summarize(text).steps[0]) == {"comp_unsplit": 0.9, "idle": 0.109}


def test_only_the_damaged_events_of_a_long_trace_are_repaired_and_none_is_lost():
    trace = Trace().step(1, 1000, 30_000)
    for index in range(3000):
        trace.span("DAMAGED" if index % 700 == 0 else "aten::add", 1000 + 10 * index, 4, args={"note": "x" * 500})

    summary = summarize(trace.text().replace(b"DAMAGED", b'say "hi"'))

    assert parts_us(summary.steps[0]) == {"comp_other": 12_000, "idle": 18_000}
    assert summary.warnings[0].message.startswith("5 entries")


def test_one_repaired_entry_is_named_in_the_singular():
    text = Trace().step(1, 1000, 100).span("DAMAGED", 1000, 4).text().replace(b"DAMAGED", b'say "hi"')

    assert summarize(text).warnings[0].message.startswith("1 entry was not valid JSON")


junk = st.sampled_from([b"", b'"', b"{", b"}", b"[", b"]", b",", b"-", b"1e400", b"9" * 30, b"null", b"\x00", b"},{"])


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 6), junk), min_size=1, max_size=4), st.integers(16, 2000)
)
def test_random_damage_gives_a_valid_split_or_a_message(edits, chunk_bytes):
    text = bytearray(valid_trace().text())
    for position, length, replacement in edits:
        text[position : position + length] = replacement

    try:
        steps = summarize(bytes(text), chunk_bytes=chunk_bytes).steps
    except TraceError as error:
        assert str(error).startswith("it")
        return
    for step in steps:
        assert min(step.parts.values()) >= 0
        assert sum(step.parts.values()) == pytest.approx(step.time)
