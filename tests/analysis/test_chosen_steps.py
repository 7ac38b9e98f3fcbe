"""Tests which steps a trace has and which are averaged, and when a rank counts as slow in them."""

import io
import json

import pytest

from proflaunch import api
from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.summary import summarize_rank
from proflaunch.analysis.summaries import RankSummary, Step
from proflaunch.cli.main import main
from proflaunch.runs.record import Capture, RankRecord
from proflaunch.traces.kineto.reader import read_kineto

from support.commands import analyze_here
from support.kineto import BACKWARD_NODE, Trace, parts_us, summarize


def unmarked(iterations, optimizers=("SGD",), accumulation=1, on_device=True, rank=0):
    """Returns iterations of 1,000 us, each with 600 us of work, and no step marks."""
    trace = Trace(rank, 2, backend="gloo")
    for start in (10**6 + 1000 * each for each in iterations):
        for batch in range(accumulation):
            time, length = start + batch * 800 // accumulation, 600 // accumulation
            trace.span(BACKWARD_NODE, time, length)
            if on_device:
                trace.kernel("gemm", time, time, length)
        for index, name in enumerate(optimizers):
            trace.annotation(f"Optimizer.step#{name}.step", start + 900 + 20 * index, 15)
            trace.annotation("Optimizer.step#Inner.step", start + 901 + 20 * index, 5)
    return trace


@pytest.mark.parametrize("on_device", [True, False])
@pytest.mark.parametrize(("optimizers", "accumulation"), [(["SGD"], 1), (["Adam", "Adam", "Muon"], 1), (["SGD"], 4)])
def test_an_unmarked_trace_has_a_step_for_each_update(optimizers, accumulation, on_device):
    steps = summarize(unmarked(range(4), optimizers, accumulation, on_device)).steps

    assert [(step.number, parts_us(step)) for step in steps] == [(n, {"comp_bw": 600, "idle": 400}) for n in (1, 2, 3)]


def test_a_recording_that_ends_between_two_optimizers_has_no_short_last_step():
    trace = unmarked(range(4), ["Adam", "Muon"])
    del trace.events[-2:]

    assert [step.time for step in summarize(trace).steps] == [1, 1]


def test_whole_keeps_one_step_in_python_and_in_compare(tmp_path):
    before, after = (str(unmarked(range(count)).save(tmp_path / f"{count}.json")) for count in (3, 5))
    gate = ["compare", before, after, "--max-slowdown", "5%"]

    assert (api.analyze(before).mean["time"], api.analyze(before, whole=True).mean["time"]) == (1, pytest.approx(2.6))
    assert (main(gate), main([*gate, "--whole"])) == (0, 1)


def test_cut_steps_are_numbered_across_cycles_and_ranks(tmp_path):
    for name, iterations, rank in (("a", range(5), 0), ("b", range(20, 23), 0), ("c", range(2, 5), 1)):
        unmarked(iterations, rank=rank).save(tmp_path / "traces" / f"{name}.json")

    result = analyze_here(tmp_path, tmp_path / "traces")

    assert [[row["step"][-1] for row in result.detail(rank)] for rank in (0, 1)] == [list("123456"), list("34")]
    assert "late_start" in result.codes
    assert main(["timeline", str(tmp_path / "traces"), "--steps", "4", "--out", str(tmp_path / "t.json")]) == 0
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("thread", "parts"), [(2, {"comp_fw": 30, "comp_bw": 70}), (1, {"comp_fw": 40, "comp_bw": 60})]
)
def test_backward_in_a_file_with_no_sequence_numbers(thread, parts):
    trace = Trace().step(1, 1000, 100).span("aten::mm", 1000, 5).kernel("gemm", 1001, 1000, 30)
    trace.span("MmBackward", 1010, 5, thread=thread).span("aten::mm", 1011, 3, thread=thread)
    trace.kernel("gemm", 1012, 1030, 60, thread).span("aten::add_", 1020, 5, thread=thread)
    trace.kernel("add", 1021, 1090, 10, thread)

    assert parts_us(summarize(trace).steps[0]) == parts


def job_of(*own_ms, part="comp_fw", starved=0.0, times=None, steps=None):
    """Returns a job on devices whose ranks have this work in `part`, besides 100 ms of compute, and then wait."""
    times = times or [[110 + max(column) for column in zip(*own_ms, strict=True)]] * len(own_ms)
    ranks = [
        RankSummary(
            rank,
            [
                Step(n, "", time, {"comp_bw": 100, part: ms, "dp_wait": time - 100 - ms}, starved_ms=starved)
                for n, (ms, time) in enumerate(zip(own, times[rank], strict=True))
            ],
        )
        for rank, own in enumerate(own_ms)
    ]
    return summarize_job(ranks, Options(steps=steps))


def slow_ranks(job):
    return [rank for each in job.findings if each.kind == "slow_rank" for rank in each.ranks]


def test_the_step_spent_waiting_for_a_late_recorder_is_left_out_unless_chosen():
    own, times = [[0, 0, 0]] * 3, [[5110, 110, 110], [110, 110, 110], [5100, 110, 110]]

    job, chosen = job_of(*own, times=times), job_of(*own, times=times, steps="0-2")

    assert (job.averaged_steps, job.mean["time"], chosen.averaged_steps) == ([1, 2], 110, [0, 1, 2])
    assert [each.message[:34] for each in job.warnings if each.code != "dims_unknown"] == [
        "rank 1 began recording 5.0 s late,"
    ]
    assert "late_start" in [each.code for each in chosen.warnings]


def test_a_first_step_that_is_long_on_every_rank_stays():
    job = job_of([0, 0, 0], [5000, 0, 0])

    assert (job.averaged_steps, "late_start" in [each.code for each in job.warnings]) == ([0, 1, 2], False)


@pytest.mark.parametrize(
    ("first", "second", "slow"),
    [
        ([0, 0, 0], [30, 0, 30], [1]),
        ([15, 0, 0, 0], [0, 30, 30, 30], [1]),
        ([0, 0, 0], [0, 90, 0], []),  # one stall
        ([0, 0, 0, 0], [30, 0, 30, 0], []),
        ([0, 30, 0], [30, 0, 30], []),  # the ranks take turns
        ([0] * 12, [30, 30, 0] * 4, [1]),
        ([0] * 12, [30, 0] * 6, []),
    ],
)
def test_a_slow_rank_in_most_steps(first, second, slow):
    assert slow_ranks(job_of(first, second)) == slow


def test_a_starved_host_excuses_an_idle_device_but_not_slow_kernels():
    own = [0, 0, 0], [30, 30, 30]

    assert slow_ranks(job_of(*own, starved=30)) == slow_ranks(job_of(*own, part="idle")) == [1]
    assert slow_ranks(job_of(*own, part="idle", starved=30)) == []


def recorded(on_device, scale, **record):
    """Returns the job of two steps that the hook timed at 200 ms, in a trace whose clock ran `scale` times as fast."""
    trace, length = Trace(backend=None), 200_000 * scale
    for step in (9, 10):
        trace.step(step, step * length, length).span("aten::mm", step * length, length / 4)
        if on_device:
            trace.kernel("gemm", step * length, step * length, length / 2)
    timeline = read_kineto(io.BytesIO(trace.text()))
    capture = Capture(9, 2, step_ms=[200, 200], clock_step_ms=600 * (scale - 1))
    timeline.attach(RankRecord(0, captures=[capture], **record), range(9, 11))
    return summarize_job([summarize_rank(timeline, Options())], Options())


@pytest.mark.parametrize("scale", [0.5, 4])
def test_a_wall_clock_that_was_set_is_corrected_on_the_host_and_named_on_a_device(scale):
    on_host, on_device = recorded(False, scale), recorded(True, scale)

    assert (on_host.mean["time"], on_host.mean["comp"]) == pytest.approx((200, 50))
    for job in (on_host, on_device):
        assert [each.partial for each in job.warnings if each.code == "clock_stepped"] == [job is on_device]
    assert on_device.findings == []


@pytest.mark.parametrize("record", [{"device": "cuda"}, {"device": "cpu", "unrecorded_device": "mlu"}])
def test_a_run_on_a_device_that_left_no_records_is_partial(record):
    job = recorded(False, 1, **record)

    assert ([each.code for each in job.warnings if each.partial], job.findings) == (["host_only_trace"], [])


@pytest.mark.parametrize("work", [BACKWARD_NODE, "aten::mm"])
@pytest.mark.parametrize("updates", [["D", "G"], ["D", "D", "D", "G"], ["D", "D", "G", "G"], ["DD"], ["D", "GE"]])
@pytest.mark.parametrize("beyond", [0, 1])
def test_optimizers_that_take_turns_make_one_step_a_round(work, updates, beyond):
    trace = Trace(backend=None)
    for index, update in enumerate(updates * 4 + updates[:beyond]):
        trace.span(work, 1000 * index, 600)
        for place, name in enumerate(update):
            trace.annotation(f"Optimizer.step#{name}.step", 1000 * index + 900 + 20 * place, 15)

    summary = summarize(trace)

    assert {step.time for step in summary.steps} == {len(updates)}
    assert f"({', '.join(sorted(set(''.join(updates))))})" in summary.warnings[0].message.replace(" and ", ", ")
