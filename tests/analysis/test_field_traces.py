"""Tests traces from the field, through the command line, against figures that another reader computed."""

import json

import pytest

from support.commands import analyze_here, shared_data

WAITS = ("dp_wait", "op_wait", "mp_wait", "sp_wait", "pp_wait", "cp_wait", "ep_wait", "unclassified")


def expected(case):
    return json.loads(shared_data("field/expected.json").read_text())[case]


def public(name):
    return shared_data(f"../cases/public/{name}")


def figures(row):
    compute = sum(ms for part, ms in row.items() if part.startswith("comp_"))
    return pytest.approx([row["time"], compute, sum(row[part] for part in WAITS), row["idle"]], abs=0.005)


def findings(result):
    return {each["kind"]: each for each in result.summary["findings"]}


def message(result, code):
    return next(each["message"] for each in result.summary["warnings"] if each["code"] == code)


def test_a_rank_that_is_slow_in_three_steps_of_four_is_named(tmp_path):
    right = expected("zero_h100_8ranks")

    result = analyze_here(tmp_path, shared_data("field/zero_h100_8ranks"))

    for rank, steps in right["ranks"].items():
        assert list(steps.values()) == [figures(row) for row in result.detail(int(rank))]
    first = result.summary["findings"][0]
    assert (first["kind"], first["ranks"], first["cost_ms"]) == ("slow_rank", [1], pytest.approx(7.8, abs=0.1))
    assert "leaves its device idle" in first["message"]
    assert (result.summary["dims"], result.codes) == (right["dims"], {"dims_unknown"})


@pytest.mark.parametrize("side", ["before", "after"])
def test_one_rank_of_hand_written_zero(tmp_path, side):
    right = expected("zero_h100_before_after")

    result = analyze_here(tmp_path, shared_data(f"field/zero_h100_before_after/{side}"))

    assert list(right[side].values()) == [figures(row) for row in result.detail()]
    assert (result.summary["dims"], list(findings(result))) == (right["dims"], ["compute_bound"])


@pytest.mark.parametrize("case", ["resnet_30_steps_unmarked", "autograd_profiler_2021"])
def test_an_unmarked_trace_is_cut_at_its_optimizer_steps(tmp_path, case):
    right = expected(case)

    result = analyze_here(tmp_path, shared_data(f"field/{case}"))

    assert len(result.detail()) == right["optimizer_steps"] - 1
    # The expected time is the host's, and the device ends a step a little later.
    assert result.summary["mean"]["time"] == pytest.approx(right["mean_between_optimizer_steps"], rel=0.01)
    assert "--whole" in message(result, "no_step_marks")
    assert (result.summary["findings"][0]["kind"], "checkpoint" in result.stderr) == ("input_bound", False)


def test_an_old_file_read_whole_has_backward_on_autograds_thread(tmp_path):
    right = expected("autograd_profiler_2021")

    result = analyze_here(tmp_path, shared_data("field/autograd_profiler_2021"), "--whole")

    (row,) = result.detail()
    assert right["steps"]["whole"] == figures(row)
    # The expected figure is a sum, in which kernels on several streams overlap.
    assert row["comp_bw"] == pytest.approx(right["summed_kernels_of_autograd_thread"], rel=0.01)


def test_mtias_records_are_read(tmp_path):
    right = expected("mtia_training")

    result = analyze_here(tmp_path, shared_data("field/mtia_training"))

    mean, copies = result.summary["mean"], result.summary["idle_causes"]["copies"]
    assert [mean["time"], mean["comp"], copies, mean["idle"] - copies] == pytest.approx(list(right.values()), abs=0.2)
    assert (result.summary["clock"], result.codes) == ("device", {"dims_unknown"})


def test_an_ascend_kernel_list_alone(tmp_path):
    right = expected("ascend_2023_kernels_alone")

    result = analyze_here(tmp_path, shared_data("field/ascend_2023_kernels_alone"))

    (row,), kinds = result.detail(), right["exposed_by_kind"]
    assert right["steps"]["1"] == figures(row)
    assert [row["unclassified"], row["dp_wait"], row["op_wait"]] == pytest.approx(
        [kinds["broadcast"], kinds["all_reduce"], kinds["all_gather"] + kinds["reduce_scatter"]], abs=0.005
    )


@pytest.mark.parametrize(
    ("name", "parts", "copies", "warning"),
    [
        ("moe_dispatch", {"comp": 65, "ep_wait": 35}, 0, None),
        ("userbuffers.json", {"comp": 50, "mp_wait": 15, "sp_wait": 25, "idle": 10}, 0, None),
        ("copy_overflows.json", {"comp": 90, "idle": 10}, 1, "kernels_cut"),
        ("rocm71_copies.json", {"comp": 50, "idle": 50}, 40, None),
        ("late_start", {"comp": 80, "dp_wait": 13, "idle": 7}, 0, "late_start"),
    ],
)
def test_publicly_reported_cases(tmp_path, name, parts, copies, warning):
    result = analyze_here(tmp_path, public(name))

    summary = result.summary
    assert {part: summary["mean"][part] for part in ("time", *parts)} == pytest.approx({"time": 100} | parts)
    assert summary["idle_causes"].get("copies", 0) == pytest.approx(copies)
    assert result.codes - {"dims_unknown", "ascend_unchecked", "ascend_device_span"} == {warning} - {None}
    slow = [(each["ranks"], each["cost_ms"]) for each in summary["findings"] if each["kind"] == "slow_rank"]
    assert slow == ([([1], 50)] if name == "moe_dispatch" else [])
    if name == "userbuffers.json":
        assert summary["dims"]["MP"] == 2
    if name == "late_start":
        assert message(result, "late_start").startswith("rank 1 began recording 17.0 s late")
