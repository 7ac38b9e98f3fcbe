"""Tests traces that are easy to misread. Times are in microseconds."""

import pytest

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.errors import TraceError
from proflaunch.traces.sources import rank_in_path

from support.kineto import BACKWARD_NODE, OF_THAT_OPERATOR, WITH_GRADIENTS, Trace, parts_us, summarize

PAIR = {"0": ("mesh_dp", [0, 1])}


def job_of(*traces):
    return summarize_job([summarize(trace) for trace in traces], Options())


def codes(summary):
    return {notice.code for notice in summary.warnings} - {"dims_unknown"}


def computing(trace, start=0, number=1, length=100):
    return trace.step(number, start, 1000).span("aten::mm", start, 5).kernel("gemm", start + 1, start + 2, length)


def training_with_stacks(script="train.py"):
    trace = Trace(backend="gloo").step(1, 0, 1000).span(f"{script}(1): main", 0, 1000, "python_function")
    trace.span("nn.Module: Net_0", 5, 310, "python_function").span("aten::mm", 10, 300, args=WITH_GRADIENTS)
    return trace.span(BACKWARD_NODE, 400, 400, args=OF_THAT_OPERATOR).span("aten::add_", 900, 50)


def test_a_forward_pass_in_the_optimizers_closure_is_forward():
    (step,) = summarize(training_with_stacks().annotation("Optimizer.step#SGD.step", 1, 990)).steps

    assert parts_us(step) == {"comp_fw": 300, "comp_bw": 400, "comp_opt": 50, "idle": 250}


def test_clipping_is_known_by_its_function_and_not_by_the_scripts_name():
    trace = training_with_stacks("train_clip_grad.py").span("aten::norm", 820, 20)
    trace.span("utils.py(7): clip_grad_norm", 810, 40, "python_function")

    (step,) = summarize(trace).steps

    assert parts_us(step) == {"comp_fw": 300, "comp_bw": 400, "comp_opt": 20, "comp_other": 50, "idle": 230}


def test_a_cpu_job_that_copies_to_a_device_is_still_on_the_hosts_clock():
    trace = Trace(backend="gloo").step(1, 0, 1000).span("aten::mm", 10, 900)
    trace.kernel("Memcpy HtoD", 950, 951, 1, category="gpu_memcpy", call="cudaMemcpyAsync")

    assert parts_us(summarize(trace).steps[0]) == {"comp_other": 900, "idle": 100}


@pytest.mark.parametrize("call", ["cudaLaunchKernel", "cudaGraphLaunch", "hipLaunchKernel"])
def test_kernels_that_were_launched_and_not_recorded_give_a_warning(call):
    only = Trace(backend=None).step(1, 0, 1000).span("aten::mm", 10, 50)
    for trace, code in ((only, "host_only_trace"), (computing(Trace()), "kernels_missing")):
        assert codes(summarize(trace.span(call, 20, 5, "cuda_runtime", args={"correlation": 500}))) == {code}


def test_a_device_job_that_communicates_on_gloo_gives_a_warning():
    trace = computing(Trace(world_size=2, groups=PAIR)).annotation("gloo:all_reduce", 200, 700, thread=2)
    assert (codes(summarize(trace)), summarize(trace).waits_are_visible) == ({"waits_invisible"}, False)

    (notice,) = summarize(trace.collective("allreduce", "0", 3, 100, 300)).warnings
    assert (notice.code, "50% of the step" in notice.message) == ("wait_unseen", True)


def test_a_brief_barrier_on_gloo_gives_no_warning():
    assert not codes(summarize(computing(Trace(world_size=2)).annotation("gloo:barrier", 200, 2, thread=2)))


def test_an_unknown_collective_kernel_beside_a_known_one_gives_a_warning():
    trace = computing(Trace(world_size=2, groups=PAIR)).collective("allreduce", "0", 3, 100, 100)

    (notice,) = summarize(trace.span("record_param_comms", 10, 5).kernel("ring_sum", 12, 300, 400)).warnings

    assert (notice.code, "40% of the step" in notice.message) == ("wait_unseen", True)


def test_a_kernel_with_a_duration_and_no_timestamp_gives_a_warning():
    trace = computing(Trace(), start=5e12).kernel("gemm", 5e12 + 3, 0, 700)

    assert "events_without_time" in codes(summarize(trace))


def test_a_repeated_step_number_is_refused():
    with pytest.raises(TraceError, match="step 1 twice"):
        summarize(computing(computing(Trace()), start=1000))


def test_a_last_step_that_only_looks_short_is_kept():
    trace = Trace(backend="gloo").step(1, 0, 100_000).span("aten::mm", 0, 500).step(2, 100_000, 1000)

    assert len(summarize(trace).steps) == 1
    assert len(summarize(trace.span("aten::mm", 100_000, 900)).steps) == 2


def test_the_rank_is_still_read_when_pg_config_has_an_unknown_format():
    trace = computing(Trace(3, 8))
    trace.metadata["distributedInfo"]["pg_config"] = {"0": "cuda:nccl"}

    assert (summarize(trace).rank, summarize(trace).world_size) == (3, 8)


def test_a_lora_rank_is_not_a_rank():
    assert rank_in_path("/rank_2/lora_rank16/trace.json") == 2


def test_pp_is_not_the_world_size_when_a_pipeline_sends_on_the_world_group():
    def rank(number):
        trace = computing(Trace(number, 8, {"0": ("default_pg", list(range(8)))}))
        trace.span("deepspeed/runtime/pipe/p2p.py(60): send", 190, 50, "python_function")
        return trace.collective("send" if number < 4 else "recv", "0", 200, 210, 300)

    job = job_of(*map(rank, range(8)))

    assert (job.mean["pp_wait"], {"PP", "DP"} & set(job.dims)) == (pytest.approx(0.3), set())


def test_one_small_collective_does_not_hide_an_exposed_ring():
    def rank(number):
        trace = computing(Trace(number, 2, {"1": ("mesh_cp", [0, 1])}), length=400)
        return trace.collective("send", "1", 200, 410, 550).collective("allgather", "1", 300, 970, 5)

    (finding,) = job_of(rank(0), rank(1)).findings

    assert (finding.kind, finding.cost_ms) == ("exposed_communication", pytest.approx(0.555))


def test_a_group_that_matches_in_few_steps_is_not_diluted_by_one_that_matches_in_all():
    def rank(number):
        trace = Trace(number, 2, PAIR | {"1": ("mesh_loss", [0, 1])})
        for step, start in enumerate(range(0, 4000, 1000)):
            computing(trace, start, step).collective("allreduce", "0", start + 200, start + 410, 500)
            trace.collective("allreduce", "1", start + 300, start + 970, 1)
            if step and not number:
                trace.collective("allreduce", "0", start + 310, start + 980, 1)
        return trace

    (transfer,) = job_of(rank(0), rank(1)).transfers

    assert transfer.transfer_ms == pytest.approx(0.501)


def test_ranks_with_no_step_in_common_are_not_taken_for_a_healthy_job():
    assert codes(job_of(*(computing(Trace(rank, 2, PAIR), number=5 * rank) for rank in (0, 1)))) == {"no_common_step"}


def test_each_odd_step_is_given_with_its_own_time():
    trace = Trace(backend="gloo").step(1, 0, 100_000).step(2, 100_000, 20_000).step(3, 120_000, 180_000)

    (odd,) = (each for each in job_of(trace.span("aten::mm", 5, 10)).warnings if each.code == "odd_step")

    assert "steps 2-3 took 20.0 ms, 180.0 ms against a typical 100.0 ms" in odd.message


@pytest.mark.parametrize(("wanted", "expected"), [("1", set()), ("1-2", {"steps_unrecorded"})])
def test_chosen_steps_that_were_not_recorded_give_a_warning(wanted, expected):
    assert codes(summarize_job([summarize(computing(Trace()))], Options(steps=wanted))) == expected
