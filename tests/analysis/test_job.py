"""Tests the job's mean, and the warnings that it may not represent the job."""

import pytest

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import RankLayout, RankSummary, Step
from proflaunch.errors import ProflaunchError


def rank(number, times=(10,), **layout):
    steps = [Step(index, f"ProfilerStep#{index}", ms, {"comp_fw": ms}) for index, ms in enumerate(times)]
    return RankSummary(number, steps, world_size=4, layout=RankLayout(**layout))


def warnings(job):
    return {notice.code: notice.message for notice in job.warnings}


def test_an_outlier_step_is_named_and_can_be_left_out():
    ranks = [rank(0, [10, 50, 12])]

    assert "--steps 0,2" in warnings(summarize_job(ranks, Options()))["odd_step"]
    chosen = summarize_job(ranks, Options(steps="0,2"))
    assert (chosen.mean["time"], "odd_step" in warnings(chosen)) == (11, False)
    with pytest.raises(ProflaunchError, match="Choose from 0-2"):
        summarize_job(ranks, Options(steps="7"))


def test_a_stall_names_its_rank_and_is_not_profiler_overhead():
    ranks = [rank(0, [10, 500, 10]), rank(1, [10, 500, 10])]
    ranks[0].steps[1].parts = {"comp_fw": 10, "dp_wait": 490}
    ranks[0].unprofiled_step_ms = 10

    job = summarize_job(ranks, Options())

    assert "waited for rank 1" in warnings(job)["odd_step"]
    assert "profiler_overhead" not in [finding.kind for finding in job.findings]


def test_a_stage_with_no_profiled_rank_is_named():
    job = summarize_job([rank(number, stated={"PP": 2}, stage=0) for number in (0, 1)], Options())

    assert "stage 1" in warnings(job)["stage_missing"]


def test_pp_on_the_world_group_is_found_from_send_and_recv_peers():
    ranks = [rank(number, inferred={"PP": 4}, pipeline_peers=[number ^ 2]) for number in range(4)]

    job = summarize_job(ranks, Options())

    assert (job.dims["PP"], job.dims["DP"], job.stages) == (2, 2, {0: 0, 1: 0, 2: 1, 3: 1})
    assert "PP" not in summarize_job(ranks[:1], Options()).dims


def test_dimensions_that_do_not_fit_the_job_give_a_warning():
    job = summarize_job([rank(0)], Options(dims={"MP": 2, "DP": 4}), exact_dims=True)

    assert list(job.dims) == ["MP", "DP"]
    assert "DP 4 x MP 2 = 8" in warnings(job)["dims_mismatch"]
