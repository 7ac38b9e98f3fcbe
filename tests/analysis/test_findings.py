"""Tests findings against known causes: production jobs, real traces and planted faults."""

from collections import defaultdict

import pytest

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import RankLayout, RankSummary, Step
from proflaunch.flows.analyze.paths import analyze_paths

from support.commands import read_csv, shared_data
from support.kineto import Trace, summarize


def production_job(name):
    """Builds a job from a table of compute and garbage collection times. The rest of a step is unclassified waiting."""
    steps, stages = defaultdict(list), {}
    for row in read_csv(shared_data(f"stragglers/{name}.csv")):
        parts = {part: float(row[part]) for part in ("comp_fw", "comp_bw", "comp_opt")} | {"idle": float(row["gc"])}
        parts["unclassified"] = float(row["time"]) - sum(parts.values())
        steps[int(row["rank"])].append(Step(int(row["step"]), row["step"], float(row["time"]), parts))
        stages[int(row["rank"])] = int(row["stage"])
    ranks = [RankSummary(rank, steps[rank], layout=RankLayout(stage=stages[rank])) for rank in steps]
    return summarize_job(ranks, Options())


@pytest.mark.parametrize(
    ("name", "kind", "ranks", "within", "slowdown"),
    [
        ("slow_worker", "slow_rank", [0], 1, 1.97),
        ("stage_imbalance", "stage_imbalance", [6, 7], 1, 1.18),
        ("uneven_batches", "uneven_work", None, 2, 1.54),
    ],
)
def test_production_jobs_get_the_cause_that_their_authors_reported(name, kind, ranks, within, slowdown):
    job = production_job(name)

    (found,) = (finding for finding in job.findings[:within] if finding.kind == kind)
    assert ranks in (None, found.ranks)
    assert job.slowdown == pytest.approx(slowdown, rel=0.1)
    assert ("slow_rank" in [finding.kind for finding in job.findings]) == (kind == "slow_rank")


def test_eight_real_ranks_give_the_known_transfer_time():
    job = analyze_paths([str(shared_data("gpu/dlrm_v100_8ranks"))], Options())

    assert sum(axis.transfer_ms for axis in job.transfers) == pytest.approx(0.217, abs=0.001)
    assert not any(axis.is_lower_bound for axis in job.transfers)
    assert "slow_rank" not in [finding.kind for finding in job.findings]


def test_a_real_pipelines_heavier_last_stage_is_named():
    job = analyze_paths([str(shared_data("ascend/pp2_dp2_cann83"))], Options())

    (found,) = (finding for finding in job.findings if finding.kind == "stage_imbalance")
    assert (found.ranks, "stage 1, the last" in found.message) == ([2, 3], True)


def dp_x_tp(rank, late_rank, delay_us):
    """Returns a rank whose steps compute for 10 ms, then all-reduce 4 MB on tp and dp, with 1 and 2 ms of transfer."""
    groups = {"t": ("mesh_tp", [rank & 2, rank | 1]), "d": ("mesh_dp", [rank & 1, rank | 2])}
    trace, clock_offset = Trace(rank, 4, groups), 10**6 * (rank + 1)
    for step in range(3):
        start = clock_offset + step * (13_000 + delay_us)
        computed = 10_000 + (delay_us if rank == late_rank else 0)
        reduced = 11_000 + (delay_us if rank // 2 == late_rank // 2 else 0)
        trace.step(step, start, 13_000 + delay_us).kernel("gemm", start, start, computed)
        trace.collective("allreduce", "t", start + 1, start + computed, reduced - computed, 10**6)
        trace.collective("allreduce", "d", start + 2, start + reduced, 13_000 + delay_us - reduced, 10**6)
    return summarize(trace)


@pytest.mark.parametrize("late", range(4))
def test_the_late_rank_is_followed_through_the_groups(late):
    job = summarize_job([dp_x_tp(rank, late, 8000) for rank in range(4)], Options())

    first = job.findings[0]
    assert (first.kind, first.ranks, first.cost_ms) == ("slow_rank", [late], pytest.approx(8))
    assert "slow in compute" in first.message
    direct, onward = first.message.split("through them")
    assert f"rank {late ^ 1} (tensor-parallel wait)" in direct
    assert f"rank {late ^ 3} (data-parallel wait)" in onward
    assert {each.column: (each.waiting_ms, each.transfer_ms, each.gigabytes_per_s) for each in job.transfers} == {
        "mp_wait": pytest.approx((8 / 4, 1, 4)),
        "dp_wait": pytest.approx((2 * 8 / 4, 2, 2)),
    }


def test_a_healthy_job_has_only_findings_about_its_parts():
    job = summarize_job([dp_x_tp(rank, 0, 0) for rank in range(4)], Options())

    assert [(each.kind, each.cost_ms) for each in job.findings] == [
        ("compute_bound", pytest.approx(10)),
        ("exposed_communication", pytest.approx(2)),
    ]
    assert job.slowdown == 1


def test_a_subset_of_ranks_makes_waiting_a_lower_bound():
    paths = [str(shared_data(f"gpu/dlrm_v100_8ranks/rank{rank}.json.gz")) for rank in (0, 1)]

    assert {axis.is_lower_bound for axis in analyze_paths(paths, Options()).transfers} == {True}


def test_a_rank_that_only_waited_for_a_cpu_core_is_not_a_slow_rank():
    def rank(number, compute, starved):
        parts = {"comp_fw": compute, "dp_wait": 400 - compute}
        return RankSummary(number, [Step(n, "", 400, parts, starved_ms=starved) for n in range(3)], "host")

    def kinds(starved):
        return [each.kind for each in summarize_job([rank(0, 200, 0), rank(1, 390, starved)], Options()).findings]

    assert (kinds(starved=0), kinds(starved=190)) == (["slow_rank"], ["exposed_communication"])


def test_an_idle_device_slow_loading_and_profiler_overhead_are_found():
    steps = [Step(0, "", 100, {"comp_fw": 40, "idle": 60}, {"data_loading": 15})]

    job = summarize_job([RankSummary(0, steps, unprofiled_step_ms=80)], Options())

    assert {each.kind: each.cost_ms for each in job.findings} == {
        "host_bound": 45,
        "profiler_overhead": 20,
        "input_bound": 15,
    }
