"""The causes in constructed traces, against slow oracles and planted figures. Times are in microseconds."""

import json
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proflaunch import api
from proflaunch.analysis.causes import REMAINDER
from proflaunch.cli.main import main
from proflaunch.runs.window_samples import SAMPLES_KEY
from proflaunch.traces.kineto.flops import count_flops

from support.commands import read_csv, run
from support.kineto import Trace, summarize

STEP = 200


def table(rank, name):
    found = Counter()
    for row in rank.causes.totals:
        found[row.key[0]] += round(sum(row.ms) * 1000) * (row.table == name)
    return +found


@st.composite
def nested_operators(draw, start=1, end=STEP - 1, depth=3):
    """Returns (name, start, end), with each span before those within it."""
    edges = sorted(draw(st.sets(st.integers(start, end), max_size=6))) if depth and start < end else []
    spans = []
    for first, last in zip(edges[::2], edges[1::2], strict=False):
        spans += [(draw(st.sampled_from("abcd")), first, last), *draw(nested_operators(first, last, depth - 1))]
    return spans


def around(operators, time):
    return [name for name, start, end in operators if start <= time < end]


def trace_of(operators):
    trace = Trace().step(0, 1000, STEP)
    for name, start, end in operators:
        trace.span(name, 1000 + start, end - start)
    return trace


@given(nested_operators())
def test_on_the_host_an_operator_has_its_own_time(operators):
    expected = Counter(names[-1] for time in range(STEP) if (names := around(operators, time)))

    assert table(summarize(trace_of(operators)), "operator") == expected


@given(
    nested_operators(),
    st.lists(st.tuples(st.integers(0, 150), st.integers(0, 20), st.integers(1, 25)), min_size=1, max_size=8),
)
def test_each_idle_instant_has_its_cause_and_owner(operators, launches):
    trace, kernels = trace_of(operators), sorted((at + delay, at, length) for at, delay, length in launches)
    for start, at, length in kernels:
        trace.kernel("k", 1000 + at, 1000 + start, length)
    causes, owners, by_operator = Counter(), Counter(), Counter()
    for time in range(STEP):
        if any(start <= time < start + length for start, _, length in kernels):
            continue
        began = max([0] + [start + length for start, _, length in kernels if start <= time])
        launch = next((at for start, at, _ in kernels if start > time), None)
        causes["tail" if launch is None else "late" if launch > began else "queued"] += 1
        if launch is not None and time < launch:
            owners[[*around(operators, time), "(between operators)"][0]] += 1
    for _, at, length in kernels:
        by_operator[["(none)", *around(operators, at)][-1]] += length

    rank = summarize(trace)

    assert (
        +Counter({each: round(rank.steps[0].idle_causes[each] * 1000) for each in ("late", "queued", "tail")}) == causes
    )
    assert (table(rank, "owner"), table(rank, "operator")) == (owners, by_operator)


def test_samples_give_late_time_its_line_and_pauses_are_no_host_time(tmp_path):
    trace = Trace().step(0, 1000, 100_000).span("aten::mm", 91_000, 50).kernel("gemm", 91_010, 91_020, 9980)
    trace.span("dynamo", 61_000, 20_000).span(
        "cudaStreamSynchronize", 91_100, 9900, "cuda_runtime", 1, {"correlation": 9}
    )
    samples = [[ms * 10**6, (ms > 60) + (ms > 91)] for ms in range(6, 101, 10)]
    lines = [[f"train.py:{number} in {name}", ""] for number, name in enumerate(("mask", "loss", "log"), 1)]
    trace.metadata[SAMPLES_KEY] = {"lines": lines, "samples": samples, "collections": [[81 * 10**6, 86 * 10**6]]}

    summary = api.analyze(trace.save(tmp_path / "trace.json")).summary

    idle, (first, *_) = summary["idle_causes"], summary["findings"]
    assert (idle["late"], idle["compiling"], idle["garbage_collection"]) == pytest.approx((90.02, 20, 5))
    assert (first["kind"], first["where"][0], first["cost_ms"]) == ("host_bound", lines[0][0], pytest.approx(65.02))
    assert [(each["line"], each["ms"]) for each in summary["syncs"]] == [(lines[2][0], 9.9)]


def kernels_trace(path, rank=0, **changed):
    trace = Trace(rank, 2).step(0, 1000, 10_000)
    for number, (name, us) in enumerate(({f"k{each}": 10 + each for each in range(40)} | changed).items()):
        trace.span(f"op {name}", 1000 + 200 * number, 5).kernel(name, 1001 + 200 * number, 1002 + 200 * number, us)
    return trace.save(path)


def test_other_ranks_keep_their_top_rows_and_a_remainder(tmp_path):
    paths = [kernels_trace(tmp_path / f"rank{rank}.json", rank) for rank in range(2)]

    result = api.analyze(*paths)

    first, second = (table(rank, "kernel") for rank in result._job.ranks)
    assert (len(first), len(second), second[REMAINDER]) == (40, 11, sum(range(10, 40)))
    assert (len(result.kernels), result.summary["rows_left_out"]) == (80, {"kernels": 60})


def test_compare_names_what_changed_most(tmp_path, capsys):
    before, after = kernels_trace(tmp_path / "a.json"), kernels_trace(tmp_path / "b.json", k7=197, **{"=new": 150})

    assert main(["compare", str(before), str(after), "--diff", str(tmp_path / "diff.csv")]) == 0

    rows = [list(row.values()) for row in read_csv(tmp_path / "diff.csv")]
    assert (len(rows), rows[0], rows[3]) == (
        82,
        ["operator", "op k7", "1.00", "1.00", "0.0170", "0.1970"],
        ["kernel", "'=new", "0.00", "1.00", "0.0000", "0.1500"],
    )
    first = capsys.readouterr().out.split("Operators and kernels")[1].splitlines()[1].split()
    assert (first[:2], first[-3], first[-1]) == (["op", "k7"], "+0.180", "operator")
    assert main(["compare", str(before), "--diff", "-"]) == 2


@pytest.mark.parametrize(("arguments", "mfu"), [([], None), (["--peak-tflops", "8"], 0.25)])
def test_the_peak_of_an_unknown_device_can_be_given(tmp_path, capsys, arguments, mfu):
    shapes = {"Input Dims": [[1000, 1000], [1000, 1000]], "Input type": ["float", "float"]}
    trace = Trace().step(0, 1000, 1000).span("aten::mm", 1000, 5, args=shapes).kernel("gemm", 1001, 1002, 500)
    path = str(trace.save(tmp_path / "trace.json"))

    assert main(["analyze", path, "--json", "-", *arguments]) == 0

    flops = json.loads(capsys.readouterr().out)["flops"]
    assert (flops["families"][0]["tflops"], flops["tflops"], flops["mfu"]) == (4, 2, mfu)
    assert main(["analyze", path, "--peak-tflops", "312T"]) == 2


def test_flops_equal_torchs_own_count():
    code = """
import json, torch
from torch.nn.functional import conv2d, conv_transpose2d, linear
from torch.utils.flop_counter import FlopCounterMode
from proflaunch.traces.kineto.flops import COUNTED_OPERATORS

def ones(*shape):
    return torch.ones(shape, requires_grad=True)

def work():
    conv2d(ones(2, 4, 17, 13), ones(6, 4, 3, 3), stride=2, padding=1, dilation=2).sum().backward()
    conv_transpose2d(ones(2, 4, 5, 7), ones(4, 6, 3, 3), stride=2).sum().backward()
    linear(ones(5, 7), ones(3, 7), ones(3)).sum().backward()
    torch.baddbmm(ones(2, 3, 5), ones(2, 3, 4), ones(2, 4, 5)).sum().backward()

with FlopCounterMode(display=False) as counter:
    work()
with torch.profiler.profile(record_shapes=True) as profiler:
    work()
counted = [e for e in profiler.events() if e.name in COUNTED_OPERATORS]
events = [(e.name, e.input_shapes, list(map(str, e.concrete_inputs))) for e in counted]
attention = [name for name in COUNTED_OPERATORS if "attention" in name]
arguments = {name: [a.name for a in getattr(torch.ops.aten, name[6:]).default._schema.arguments] for name in attention}
print(json.dumps([counter.get_total_flops(), events, arguments]))
"""
    total, events, attention = json.loads(run([sys.executable, "-c", code]).stdout)

    def flops(name, shapes, values):
        return count_flops(name, *(json.dumps(each).encode() for each in (shapes, [], values))).flops

    assert sum(flops(*event) for event in events) == total
    for name, arguments in attention.items():
        shapes = [[2, 3, 10, 8] if each in ("query", "key", "value") else [] for each in arguments]
        causal = [str(each == "is_causal") for each in arguments]
        assert flops(name, shapes, causal) == 2 * 3 * 10 * 10 * 8 * 2 * (2.5 if name.endswith("backward") else 1)
