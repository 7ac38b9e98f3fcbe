"""Tests which wait column each collective gets, on constructed device traces."""

import io

import pytest

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.summary import summarize_rank
from proflaunch.flows.analyze.rules_file import with_rules_file
from proflaunch.runs import marks
from proflaunch.runs.record import Group, RankRecord
from proflaunch.traces.kineto.reader import read_kineto

from support.kineto import BACKWARD_NODE, NCCL, OF_THAT_OPERATOR, WITH_GRADIENTS, Trace, parts_us, summarize

FORWARD, BACKWARD, AFTERWARDS = 110, 210, 310
MEGATRON = "megatron/core/"


def one_step(description, kinds, when=FORWARD, frames=(), elements=10_000):
    """Returns a trace with collectives of 10 us each, on a group of two ranks in a job of four."""
    trace = Trace(world_size=4, groups={"0": ("default_pg", [0, 1, 2, 3]), "g": (description, [0, 1])})
    trace.step(1, 100, 900).span("aten::mm", 100, 90, args=WITH_GRADIENTS).span(
        BACKWARD_NODE, 200, 90, thread=2, args=OF_THAT_OPERATOR
    )
    thread = 2 if when == BACKWARD else 1
    for depth, frame in enumerate(frames):
        trace.span(frame, when - 1 - depth, 20 + 2 * depth, "python_function", thread)
    for index, kind in enumerate(kinds.split()):
        trace.collective(kind, "g", when + index, 500 + 10 * index, 10, elements, thread)
    return trace


def columns(trace, options=None):
    return {source.column: source.evidence for source in summarize(trace, options).steps[0].sources}


@pytest.mark.parametrize(
    ("description", "kinds", "when", "expected"),
    [
        ("mesh_tp", "allreduce _allgather_base", FORWARD, {"mp_wait"}),
        ("mesh_tp", "_allgather_base _reduce_scatter_base", FORWARD, {"sp_wait"}),
        ("mesh_dp_shard", "_allgather_base _reduce_scatter_base", BACKWARD, {"op_wait"}),
        ("mesh_dp_replicate", "allreduce", BACKWARD, {"dp_wait"}),
        ("mesh_cp", "send recv", FORWARD, {"cp_wait"}),
        ("mesh_cp", "allreduce", AFTERWARDS, {"dp_wait"}),
        ("mesh_pp", "broadcast send", AFTERWARDS, {"pp_wait"}),
        ("TENSOR_MODEL_PARALLEL_GROUP", "allreduce", BACKWARD, {"mp_wait"}),
        ("EXPERT_MODEL_PARALLEL_GROUP", "all_to_allv", FORWARD, {"ep_wait"}),
        ("EXPERT_DATA_PARALLEL_GROUP", "allreduce", AFTERWARDS, {"dp_wait"}),
        ("DATA_PARALLEL_GROUP_WITH_CP", "reduce_scatter_tensor_coalesced", BACKWARD, {"op_wait"}),
        ("EMBEDDING_GROUP", "allreduce", AFTERWARDS, {"pp_wait"}),
        ("MODEL_PARALLEL_GROUP", "allreduce", AFTERWARDS, {"dp_wait"}),
    ],
)
def test_a_groups_name_gives_its_axis(description, kinds, when, expected):
    assert columns(one_step(description, kinds, when)) == dict.fromkeys(expected, "group name")


@pytest.mark.parametrize(
    ("frames", "kind", "expected"),
    [
        (["FSDP::all_gather (layers.0)"], "_allgather_base", "op_wait"),
        (["FSDP::post_backward_reduce"], "allreduce", "dp_wait"),
        (["torch/distributed/pipelining/schedules.py(9): _batch_p2p"], "send", "pp_wait"),
        (
            [
                f"{MEGATRON}tensor_parallel/mappings.py(1): all_to_all",
                f"{MEGATRON}transformer/moe/token_dispatcher.py(2): go",
            ],
            "all_to_allv",
            "ep_wait",
        ),
        (
            ["hyper_parallel/core/context_parallel/a.py(1): f", "hyper_parallel/trainer/b.py(1): g"],
            "barrier",
            "cp_wait",
        ),
    ],
)
def test_a_call_site_gives_its_axis(frames, kind, expected):
    assert columns(one_step("undefined", kind, frames=frames)) == {expected: "call site"}


@pytest.mark.parametrize(
    ("kinds", "when", "expected"),
    [
        ("allreduce", FORWARD, "mp_wait"),
        ("allreduce", AFTERWARDS, "dp_wait"),
        ("_reduce_scatter_base _allgather_base", AFTERWARDS, "op_wait"),
        ("all_to_allv", FORWARD, "ep_wait"),
        ("send", AFTERWARDS, "pp_wait"),
    ],
)
def test_an_unnamed_groups_axis_is_marked_inferred(kinds, when, expected):
    assert columns(one_step("undefined", kinds, when)) == {expected: "inferred"}


@pytest.mark.parametrize("kind", ["broadcast", "barrier", "_allgather_base"])
def test_what_cannot_be_known_is_unclassified(kind):
    trace = one_step("undefined", kind, frames=["train_tensor_parallel.py(3): main"])

    assert columns(trace) == {"unclassified": "none"}


def test_unclassified_traffic_leaves_its_degrees_unknown_until_they_are_given():
    trace, given = one_step("undefined", "_allgather_base"), Options(dims={"DP": 2, "CP": 2, "OP": 1})

    assert summarize_job([summarize(trace)], Options()).dims == {"PP": 1, "EP": 1}
    assert columns(trace, given) == {"cp_wait": "inferred"}


def test_a_small_all_gather_is_a_metric_and_not_sharded_state():
    assert columns(one_step("mesh_dp", "_allgather_base", AFTERWARDS, elements=1)) == {"dp_wait": "group name"}


def test_the_users_rules_come_first(tmp_path):
    (tmp_path / "rules.yaml").write_text("groups: {tp: cp}\nsites:\n- {contains: 'my(ring', axis: ep, label: mine}\n")
    options = with_rules_file(Options(), str(tmp_path / "rules.yaml"))

    assert columns(one_step("mesh_tp", "allreduce"), options) == {"cp_wait": "user map"}
    assert columns(one_step("mesh_pp", "send", frames=["my(ring.py(1): f"]), options) == {"ep_wait": "call site"}


@pytest.mark.parametrize(
    ("kernel", "part"),
    [
        ("void deep_ep::internode::dispatch<8>(int4*)", "ep_wait"),
        ("void dpsk::ep::internode::cached_notify<false>(int)", "ep_wait"),
        ("void deep_ep::layout::get_dispatch_layout<256>(long const*)", "comp_unsplit"),
        ("void (anonymous namespace)::two_shot_all_reduce_kernel<float>()", "unclassified"),
        ("void rcclGenericKernel<2>(ncclDevKernelArgsStorage<4096ul>)", "unclassified"),
    ],
)
def test_communication_kernels_are_known_by_name(kernel, part):
    (step,) = summarize(Trace().step(1, 10, 10).kernel(kernel, 10, 10, 10)).steps

    assert parts_us(step) == {part: 10}


def test_hidden_and_exposed_communication_are_both_reported():
    trace = one_step("mesh_dp", "allreduce").kernel("gemm", 120, 497, 10)

    (source,) = summarize(trace).steps[0].sources

    assert (source.ms, source.hidden_ms) == pytest.approx((0.003, 0.007))


def test_the_hooks_range_gives_the_group_of_a_batched_send():
    mark = marks.CollectiveMark("send", "7", 0, 4096, 0, 1)
    trace = Trace().annotation(f"{marks.STEP}9", 10, 90).annotation(marks.CALL + mark.text(), 20, 5)
    timeline = read_kineto(io.BytesIO(trace.kernel(NCCL, 21, 30, 40).text()))
    groups = [Group("0", [0, 1, 2, 3]), Group("7", [0, 2], ["mesh_pp"])]
    timeline.attach(RankRecord(rank=0, world_size=4, groups=groups), range(9, 10))

    assert parts_us(summarize_rank(timeline, Options()).steps[0]) == {"pp_wait": 40, "idle": 50}
