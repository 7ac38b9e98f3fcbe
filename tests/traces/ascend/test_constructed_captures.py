"""Constructed captures, for cases that the real ones lack. Expected microseconds are derived from the kernels."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proflaunch.traces.ascend.groups import communicator_id

from support.ascend import EPOCH_US, Kernel, analyzed, collective, messages, parts_us, write_capture

GROUPS = {
    0: ("default_group", list(range(16))),
    1: ("tp", [0, 1]),
    2: ("dp", [0, 4]),
    3: ("cp", [0, 2]),
    4: ("exp", [0, 4]),
    5: ("pp", [0, 8]),
}


def split(folder, kernels, groups=GROUPS, dims=None, **more):
    return parts_us(analyzed(write_capture(folder, kernels, groups, **more), dims=dims or {}))


def test_communicator_ids_are_those_of_real_captures():
    assert communicator_id("group_name_0") == "5862276093215481612"
    assert communicator_id("group_name_19") == "3985310405473756128"
    assert communicator_id("10.174.216.241%enp189s0f1_55000_0_1738895506630464") == "6960437680420871035"


def test_several_steps_each_get_their_own_split(tmp_path):
    first = [Kernel(0, 100), collective("allReduce", 2, 80, 50)]
    second = [Kernel(200, 60, step=6), collective("allReduce", 2, 270, 10, step=6)]
    job = analyzed(write_capture(tmp_path, first + second, GROUPS))
    assert parts_us(job, step=5) == {"time": 130, "comp_unsplit": 100, "dp_wait": 30}
    assert parts_us(job, step=6) == {"time": 80, "comp_unsplit": 60, "dp_wait": 10, "idle": 10}


def test_host_marks_bound_the_steps_when_the_device_lags(tmp_path):
    capture = write_capture(tmp_path, [Kernel(50, 100), Kernel(160, 100, step=6)], GROUPS)
    events = [
        {"ph": "X", "cat": "cpu_op", "name": f"ProfilerStep#{step}", "tid": 1, "ts": EPOCH_US + start, "dur": 40}
        for step, start in ((5, 0), (6, 40))
    ]
    (capture / "ASCEND_PROFILER_OUTPUT" / "trace_view.json").write_text(json.dumps(events))
    job = analyzed(capture)
    assert parts_us(job, step=5) == {"time": 150.125, "comp_unsplit": 100, "idle": 50.125}
    assert parts_us(job, step=6) == {"time": 110, "comp_unsplit": 100, "idle": 10}


def test_concurrent_collectives_share_only_the_instants_they_have_in_common(tmp_path):
    kernels = [Kernel(0, 100), collective("allGather", 2, 20, 120), collective("batchSendRecv", 5, 120, 80)]
    assert split(tmp_path, kernels) == {"time": 200, "comp_unsplit": 100, "op_wait": 30, "pp_wait": 70}


def test_all_to_all_and_exchanges_take_the_axis_of_their_group(tmp_path):
    kernels = [
        collective("alltoallv", 4, 0, 10),
        collective("alltoall", 3, 10, 20),
        collective("batchSendRecv", 3, 30, 40, count=1),
        collective("allGather", 3, 70, 80, count=2),
    ]
    assert split(tmp_path, kernels) == {"time": 150, "ep_wait": 10, "cp_wait": 140}


def test_an_unbatched_send_gets_its_group_from_the_p2p_communicator(tmp_path):
    kernels = [collective("send", "group3_p2p_0_1", 0, 10), collective("receive", "group5_p2p_0_1", 10, 30)]
    assert split(tmp_path, kernels) == {"time": 40, "cp_wait": 10, "pp_wait": 30}


def test_tensor_parallelism_beside_fsdp(tmp_path):
    kinds = ("allReduce", "allGather", "reduceScatter")
    kernels = [
        collective(kind, group, 100 * (3 * group + n), 2**n * 8 ** (group - 1), count=n)
        for group in (1, 2)
        for n, kind in enumerate(kinds)
    ]
    job = analyzed(write_capture(tmp_path, kernels, GROUPS))
    assert parts_us(job) == {"time": 532, "mp_wait": 1, "sp_wait": 6, "dp_wait": 8, "op_wait": 48, "idle": 469}
    assert job.dims == {"DP": 2, "MP": 2, "PP": 2, "CP": 2, "EP": 2, "OP": 2}


def test_unnamed_groups_are_classified_only_if_degrees_are_given(tmp_path):
    kernels = [collective("allGather", 2, 0, 10), collective("allReduce", 1, 10, 20)]
    groups = {1: ("", [0, 1]), 2: ("", [0, 2, 4])}
    assert split(tmp_path / "a", kernels, groups, {"DP": 3, "MP": 2}) == {"time": 30, "op_wait": 10, "mp_wait": 20}
    assert split(tmp_path / "b", kernels, groups) == {"time": 30, "unclassified": 30}


def test_aicpu_and_fused_collectives_count_once_and_never_as_compute(tmp_path):
    kernels = [
        collective("allReduce", 2, 0, 50),
        Kernel(1, 48, "allreduceAicpuKernel", "AI_CPU"),
        collective("allGather", 2, 50, 20, count=1, prefix="hcom_{}_AicpuKernel"),
        Kernel(51, 10, "allgatherAivKernel", "COMMUNICATION"),
        collective("AlltoAllv", 4, 70, 100, prefix="{}GroupedMatMulMc2AicpuKernel"),
        Kernel(100, 60, "AlltoAllvGroupedMatMul", "MIX_AIC"),
    ]
    job = analyzed(write_capture(tmp_path, kernels, GROUPS))
    assert parts_us(job) == {"time": 170, "comp_unsplit": 60, "dp_wait": 50, "op_wait": 20, "ep_wait": 40}
    assert [source.calls for source in job.sources] == [1, 1, 1]
    assert "ascend_apportioned" not in messages(job)


def test_colliding_digits_are_resolved_by_the_full_id_or_else_reported(tmp_path):
    kernels = [collective("allReduce", 0, 0, 10), collective("allReduce", 51, 10, 30), collective("send", 5, 40, 5)]
    groups = {0: ("dp", [0, 2]), 51: ("tp", [0, 1]), 5: ("pp", [0, 4])}
    assert kernels[0].name == kernels[1].name
    assert split(tmp_path / "a", kernels, groups) == {"time": 45, "dp_wait": 10, "mp_wait": 30, "pp_wait": 5}
    level0 = analyzed(write_capture(tmp_path / "b", kernels, groups, level="Level0"))
    assert parts_us(level0) == {"time": 45, "unclassified": 40, "pp_wait": 5}
    assert "group_name_0 and group_name_51" in messages(level0)["ascend_group_ambiguous"]


@pytest.mark.parametrize("has_kernels", [True, False])
def test_a_capture_without_step_numbers_is_reported_as_one_step(tmp_path, has_kernels):
    capture = write_capture(tmp_path, [Kernel(0, 10, step=None), collective("allReduce", 2, 15, 5, step=None)], GROUPS)
    if not has_kernels:
        (capture / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv").unlink()
    job = analyzed(capture)
    assert parts_us(job) == {"time": 20, "comp_unsplit": 10, "dp_wait": 5, "idle": 5}
    assert "no_step_marks" in messages(job)


@pytest.mark.parametrize(
    ("kind", "dims", "column"),
    [
        ("send", {"CP": 2}, "cp_wait"),
        ("batchSendRecv", {"CP": 2, "PP": 2}, "pp_wait"),
        ("alltoallvc", {"CP": 2}, "cp_wait"),
        ("alltoall", {"CP": 2, "EP": 2}, "ep_wait"),
        ("allGatherV", {}, "op_wait"),
        ("reduceScatter", {"MP": 2}, "unclassified"),
        ("allReduce", {"MP": 2}, "dp_wait"),
        ("reduce", {}, "unclassified"),
    ],
)
def test_without_a_group_table_the_kind_and_the_degrees_decide(tmp_path, kind, dims, column):
    assert split(tmp_path, [collective(kind, 1, 0, 10)], None, dims) == {"time": 10, column: 10}


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from([0, 1, 2, 5]), st.integers(0, 60), st.integers(1, 30)), min_size=1))
def test_any_capture_agrees_with_a_count_of_microseconds(drawn):
    kernels = [
        collective("receive" if group == 5 else "allReduce", group, *times, count=n) if group else Kernel(*times)
        for n, (group, *times) in enumerate(drawn)
    ]
    expected = {}
    for instant in range(min(each.start for each in kernels), max(max(each.instants) for each in kernels) + 1):
        busy = {group for (group, *_), kernel in zip(drawn, kernels, strict=True) if instant in kernel.instants}
        owners = [{1: "mp_wait", 2: "dp_wait", 5: "pp_wait"}[each] for each in busy - {0}]
        owners = ["comp_unsplit"] if 0 in busy else owners or ["idle"]
        for part in owners:
            expected[part] = expected.get(part, 0) + 1 / len(owners)
    expected["time"] = sum(expected.values())
    with tempfile.TemporaryDirectory() as folder:
        capture = write_capture(Path(folder), kernels, GROUPS)
        assert parts_us(analyzed(capture)) == pytest.approx(expected, abs=0.002)
        (capture / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv").unlink()
        apportioned = parts_us(analyzed(capture))
    assert min(apportioned.values()) > 0
    for part in ("time", "comp_unsplit", "idle"):
        assert apportioned.get(part, 0) == pytest.approx(expected.get(part, 0))
