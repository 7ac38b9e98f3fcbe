"""Axes and degrees of unnamed groups and of MindSpeed's, and the degrees that follow by arithmetic."""

import io

import pytest

from proflaunch.analysis.job.layout import job_layout
from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.summary import summarize_rank
from proflaunch.analysis.summaries import CommunicationRow, RankLayout, RankSummary
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.runs import marks
from proflaunch.runs.record import Group, RankRecord
from proflaunch.traces.kineto.reader import read_kineto

from support.commands import shared_data
from support.jobs import step
from support.kineto import BACKWARD_NODE, NCCL, OF_THAT_OPERATOR, WITH_GRADIENTS, Trace, summarize

FORWARD, BACKWARD, AFTERWARDS = 110, 210, 310
DEGREES = ("DP", "MP", "PP", "CP", "EP", "OP")


def job_of(*calls, label="undefined"):
    """Each call is a kind, a time, a number of float32 elements and a group: `g` has two of the four ranks."""
    trace = Trace(world_size=4, groups={"all": ("default_pg", [0, 1, 2, 3]), "g": (label, [0, 1])})
    trace.step(1, 100, 900).span("aten::mm", 100, 90, args=WITH_GRADIENTS)
    trace.span(BACKWARD_NODE, 200, 90, thread=2, args=OF_THAT_OPERATOR)
    for index, (kind, when, elements, group) in enumerate(calls):
        trace.collective(kind, group, when + index, 500 + 20 * index, 2**index, elements, 2 if when == BACKWARD else 1)
    return summarize_job([summarize(trace)], Options())


def waits_us(job):
    return {part: round(job.mean[part] * 1000) for part in {source.column for source in job.sources}}


@pytest.mark.parametrize(
    ("forward", "gradients", "group", "waits", "mp"),
    [
        (512, 10**6, "g", {"dp_wait": 3}, 1),
        (512, 10**6, "all", {"dp_wait": 3}, 1),
        (10**6, 512, "g", {"mp_wait": 3}, 2),
        (10**5, 10**6, "g", {"unclassified": 1, "dp_wait": 2}, None),
    ],
    ids=["statistics", "on a group of their own", "activations and a norm's gradient", "neither"],
)
def test_what_is_reduced_in_forward_is_judged_against_the_gradients(forward, gradients, group, waits, mp):
    job = job_of(("allreduce", FORWARD, forward, "g"), ("allreduce", AFTERWARDS, gradients, group))

    assert (waits_us(job), job.dims.get("MP")) == (waits, mp)


@pytest.mark.parametrize(
    ("kind", "elements", "column", "op"),
    [
        ("_allgather_base", 10**6, "op_wait", 4),
        ("_allgather_base", 5000, "unclassified", None),
        ("broadcast", 10**6, "unclassified", None),
    ],
)
def test_a_gather_as_large_as_the_gradients_is_of_parameters(kind, elements, column, op):
    job = job_of(("allreduce", AFTERWARDS, 10**6, "all"), (kind, AFTERWARDS, elements, "all"))

    assert (waits_us(job), job.dims.get("OP")) == ({"dp_wait": 1, column: 2}, op)


@pytest.mark.parametrize(
    ("labels", "kind", "column", "unknown"),
    [
        ("cp2 cp_ring cp_ring_intra cp_ring_intra_overlap hcp", "send", "cp_wait", "CP"),
        ("cp_ulysses", "all_to_allv", "cp_wait", "CP"),
        ("intra_dp_cp inter_dp_cp tp_ep_pp", "allreduce", "dp_wait", None),
        ("ep_tp", "allreduce", "mp_wait", "MP"),
        ("tp_ep_mp", "all_to_allv", "ep_wait", "EP"),
    ],
)
def test_mindspeeds_labels_give_an_axis_but_no_degree(labels, kind, column, unknown):
    for label in labels.split():
        job = job_of((kind, FORWARD, 10_000, "g"), label=label)

        assert [(source.column, source.evidence) for source in job.sources] == [(column, "group name")]
        assert unknown not in job.dims


def test_batches_of_sends_and_receives_in_forward_are_a_ring():
    trace = Trace().annotation(f"{marks.STEP}9", 10, 90).annotation(marks.FORWARD, 15, 50)
    for number in range(2):
        mark = marks.CollectiveMark("send_recv", "7", number, 4096, 0, marks.NO_PEER)
        trace.annotation(marks.CALL + mark.text(), 20 + 10 * number, 5).kernel(NCCL, 21 + 10 * number, 40 + number, 1)
    timeline = read_kineto(io.BytesIO(trace.text()))
    timeline.attach(RankRecord(rank=0, world_size=4, groups=[Group("7", [0, 1, 2, 3])]), range(9, 10))

    assert [source.column for source in summarize_rank(timeline, Options()).steps[0].sources] == ["cp_wait"]


@pytest.mark.parametrize(
    ("world", "stated", "traffic", "implied"),
    [
        (8, {"OP": 8}, [], {"DP": 8, "MP": 1, "PP": 1, "CP": 1}),
        (8, {"OP": 4, "MP": 2}, [], {"DP": 4, "PP": 1, "CP": 1}),
        (8, {"OP": 8}, ["cp_wait"], {"MP": 1, "PP": 1}),
        (8, {"OP": 4}, ["mp_wait"], {"DP": 4, "MP": 2, "PP": 1, "CP": 1}),
        (8, {"OP": 4}, [], {}),
        (8, {"EP": 8}, [], {"PP": 1}),
        (8, {"MP": 4, "PP": 2}, [], {"DP": 1, "CP": 1, "OP": 1}),
        (12, {"DP": 2, "PP": 2, "CP": 1}, [], {"MP": 3}),
        (8, {"MP": 3}, [], {}),
    ],
)
def test_degrees_with_only_one_possible_value_are_filled_in(world, stated, traffic, implied):
    made = step(1, comp_fw=1.0)
    made.sources = [CommunicationRow(column, "planted", "call site") for column in traffic]
    rank = RankSummary(0, [made], layout=RankLayout(stated, unknown=list(DEGREES)))

    assert job_layout([rank], world, {}, exactly=False).dims == stated | implied


def test_the_stages_of_a_declared_pipeline_on_the_world_group_come_from_the_peers():
    ranks = [RankSummary(rank, [], layout=RankLayout({"PP": 2}, pipeline_peers=[rank ^ 2])) for rank in range(4)]

    assert job_layout(ranks, 4, {}, exactly=False).stages == {0: 0, 1: 0, 2: 1, 3: 1}


@pytest.mark.parametrize("path", ["8ranks/rank3.json.gz", "before_after/before", "before_after/after"])
def test_real_sharding_over_all_eight_ranks_leaves_no_other_degree(path):
    job = analyze_paths([str(shared_data(f"field/zero_h100_{path}"))], Options())

    assert job.dims == {"DP": 8, "MP": 1, "PP": 1, "CP": 1, "EP": 1, "OP": 8}
