"""Tests communication outside NCCL and HCCL, and devices other than CUDA, on constructed traces."""

import pytest

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.traces.collective_names import is_communication_kernel

from support import ascend
from support.commands import analyze_here
from support.kineto import BACKWARD_NODE, NCCL, Trace, parts_us, summarize

WORLD = {"0": ("default_pg", [0, 1])}


@pytest.mark.parametrize(
    "name",
    [
        "void c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)",
        "barrier_kernel(unsigned int**, int, int, int, unsigned long)",
        "void hybrid_ep::device_sync_kernel(unsigned int*)",
        "void (anonymous namespace)::oneShotAllReduceKernel<cutlass::bfloat16_t, 8>(Params)",
        "void flashinfer::allreduce_fusion_kernel_oneshot_lamport<half>(Params)",
        "oneccl_reduce_scatter_large<float>",
        "mylib::moe_all2all_kernel",
        "ring_allgather",
        "moeA2ADispatchKernel",
        "a2a_kernel",
        "void multimem_broadcast_kernel<float>(x)",
        "NotifyDispatch",
        "DistributeBarrier",
        "nvshmemi_signal_wait_until_on_stream_kernel",
        "aclnnMoeDistributeCombineV2_MoeDistributeCombineV2",
    ],
)
def test_kernels_that_communicate(name):
    assert is_communication_kernel(name)


@pytest.mark.parametrize(
    "name",
    [
        "other::barrier_kernel(int*)",
        "void hybrid_ep::scan_kernel(bool const*)",
        "AllGatherMatmul",
        "MatmulAllReduceAddRmsNorm",
        "AlltoAllvGroupedMatMul",
        "fused_gemm_reduce_scatter",
        "triton_poi_fused_all_gather_into_tensor_mul_3",
        "all_gather_copy_in_kernel",
        "small_reduce_kernel",
        "SmallGatherKernel",
        "block_all_reduce_sum_f32",
        "void elementwise<AllReduceScale>(float*)",
        "BroadcastTo",
        "quantize_for_all_gather",
        "all_gather_dequantize_kernel",
        "wave_allreduce_softmax",
        "step_dispatch_kernel",
        "_ZN7deep_ep6layout19get_dispatch_layoutILi256EEEvPKl",
        "moe_dispatch_kernel",
    ],
)
def test_kernels_that_only_sound_like_it(name):
    assert not is_communication_kernel(name)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("kuserbuffers_pushsendrecv(int*, int*)", "mp_wait"),
        ("void userbuffers_fp16_sum_inplace_gpu_rw<4>(int)", "mp_wait"),
        ("void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<4>(int)", "sp_wait"),
        ("void hybrid_ep::dispatch_kernel<8>(Params)", "ep_wait"),
        ("barrier_kernel(unsigned int**, int)", "unclassified"),
        ("void mori::moe::EpDispatchIntraNodeKernel<half>(x)", "ep_wait"),
        ("_ZN7deep_ep9intranode8dispatchILi8ELi768EEEvP4int4", "ep_wait"),
        ("_Z21kuserbuffers_pushrecviiPiS_", "mp_wait"),
        ("mylib::ring_allgather", "unclassified"),
    ],
)
def test_they_are_waits_and_leave_no_false_degree(name, column):
    trace = Trace(0, 4, {"0": ("default_pg", [0, 1, 2, 3]), "1": ("undefined", [0, 1])}).step(1, 1000, 100)
    trace.kernel("gemm", 1000, 1000, 60).kernel(name, 1001, 1060, 40)

    job = summarize_job([summarize(trace)], Options())

    assert parts_us(job.ranks[0].steps[0]) == {"comp_unsplit": 60, column: 40}
    assert ("EP" if column == "ep_wait" else "MP") not in job.dims


def test_ascends_moe_kernels_are_waits_though_its_totals_count_them_as_compute(tmp_path):
    kernels = [ascend.Kernel(0, 600), ascend.Kernel(600, 400, "MoeDistributeDispatch", "MIX_AIC")]

    job = ascend.analyzed(ascend.write_capture(tmp_path, kernels))

    assert ascend.parts_us(job) == {"time": 1000, "comp_unsplit": 600, "ep_wait": 400}
    assert "ascend_inconsistent" not in ascend.messages(job)


def save_sharded_job(folder, before_us, unknown_us):
    """Saves two ranks, each with a product, an unknown kernel, and ZeRO's collectives on the world until 100 ms."""
    for rank in range(2):
        trace = Trace(rank, 2, WORLD)
        for step in range(3):
            start = 10**6 + 7000 * rank + step * 100_000
            done = start + before_us[rank] + unknown_us[rank]
            trace.step(step, start, 100_000).span(BACKWARD_NODE, start, 1).kernel("gemm", start, start, before_us[rank])
            trace.kernel("void lib::swap_tokens<4>(int)", start + 2, start + before_us[rank], unknown_us[rank])
            trace.annotation("Optimizer.step#Adam.step", start + 3, 5)
            trace.collective("reduce_scatter", "0", start + 4, done, start + 95_000 - done)
            trace.collective("all_gather", "0", start + 5, start + 95_000, 5000)
        trace.save(folder / "traces" / f"rank{rank}.json")
    return folder / "traces"


def test_an_unknown_kernel_that_acts_like_a_wait_is_named_and_its_rule_counts_it(tmp_path):
    traces = save_sharded_job(tmp_path, before_us=(30_000, 80_000), unknown_us=(60_000, 10_000))

    doubted = analyze_here(tmp_path, traces)

    (message,) = (each["message"] for each in doubted.summary["warnings"] if each["code"] == "kernel_may_wait")
    assert ("lib::swap_tokens" in message, doubted.summary["dims"]) == (True, {"OP": 2})

    (tmp_path / "rules.yaml").write_text(message.partition("as in: ")[2])
    ruled = analyze_here(tmp_path, traces, "--rules", tmp_path / "rules.yaml")

    assert (ruled.summary["mean"]["ep_wait"], ruled.codes) == (35, {"dims_unknown"})
    assert [(each["kind"], each["ranks"]) for each in ruled.summary["findings"][:1]] == [("slow_rank", [1])]


def test_a_kernel_that_is_really_slow_on_one_rank_is_no_wait(tmp_path):
    result = analyze_here(tmp_path, save_sharded_job(tmp_path, (30_000, 30_000), (60_000, 10_000)))

    assert (result.codes, result.summary["dims"]["MP"]) == ({"dims_unknown"}, 1)
    assert [(each["kind"], each["ranks"]) for each in result.summary["findings"][:1]] == [("slow_rank", [0])]


@pytest.mark.parametrize("entry", ["{contains: '', axis: ep}", "{contains: a, axis: zz}", "{axis: ep}"])
def test_a_bad_kernel_rule_is_refused(tmp_path, entry):
    (tmp_path / "rules.yaml").write_text(f"kernels: [{entry}]")

    result = analyze_here(tmp_path, tmp_path, "--rules", tmp_path / "rules.yaml")

    assert (result.status, "rules.yaml" in result.stderr) == (2, True)


def test_non_blocking_nccl_has_the_call_of_the_thread_that_asked():
    trace = Trace(0, 4, {"0": ("default_pg", [0, 1, 2, 3]), "1": ("mesh_tp", [0, 1])}).step(1, 1000, 100)
    arguments = {"Collective name": "allreduce", "Process Group Name": "1"}
    trace.span("record_param_comms", 1002, 10, args=arguments).annotation("nccl:all_reduce", 1003, 8)
    trace.kernel("gemm", 1000, 1000, 60).kernel(NCCL, 1005, 1060, 40, thread=5)
    # Another thread's collective is open too, but began later than the first launch.
    trace.span("record_param_comms", 1006, 2, thread=2, args=arguments | {"Process Group Name": "0"})

    assert parts_us(summarize(trace).steps[0]) == {"comp_fw": 60, "mp_wait": 40}


@pytest.mark.parametrize("category", ["xpu_runtime", "xpu_driver", "privateuse1_runtime", "privateuse1_driver"])
def test_other_devices_launches_give_the_passes(category):
    trace = Trace(0, 2, {"0": ("mesh_dp", [0, 1])}, "xccl").step(1, 1000, 100).span(BACKWARD_NODE, 1010, 10)
    trace.kernel("gemm", 1000, 1000, 30).kernel("gemm", 1011, 1030, 50).kernel("oneccl_allreduce", 1030, 1080, 20)
    for event in trace.events:
        event["cat"] = category if event["cat"] == "cuda_runtime" else event["cat"]

    assert parts_us(summarize(trace).steps[0]) == {"comp_fw": 30, "comp_bw": 50, "dp_wait": 20}


@pytest.mark.parametrize(
    ("name", "category", "pid", "code"),
    [
        ("gemm", "acme_task", 0, "device_unread"),
        ("urEnqueueKernelLaunch", "xpu_runtime", 9, "host_only_trace"),
        ("cncl:all_reduce", "user_annotation", 9, "host_only_trace"),
        ("aten::cudnn_convolution", "cpu_op", 9, "host_only_trace"),
        ("my range", "my_category", 9, None),
    ],
)
def test_host_times_never_pass_for_a_devices(tmp_path, name, category, pid, code):
    trace = Trace(backend=None).step(1, 1000, 100).span("aten::mm", 1000, 20).span(name, 1030, 50, category)
    trace.events[-1]["pid"] = pid

    result = analyze_here(tmp_path, trace.save(tmp_path / "trace.json"), "--strict")

    assert result.codes - {"dims_unknown"} == {code} - {None}
    assert (result.status, bool(result.summary["findings"])) == ((3, False) if code else (0, True))


def test_rocms_copies_in_both_forms():
    trace = Trace().step(1, 1000, 100)
    trace.kernel("Memcpy DtoH", 1000, 1000, 5000, category="gpu_memcpy", call="hipMemcpyAsync")
    for index, name in enumerate(("gemm", "gemm", "gemm", "__amd_rocclr_fillBufferAligned", "MEMORY_COPY_D2D")):
        trace.kernel(name, 1001 + index, 1005 + 10 * index, 10, call="hipLaunchKernel")

    (step,) = summarize(trace).steps

    assert (parts_us(step), step.idle_causes["copies"]) == ({"comp_unsplit": 30, "idle": 70}, pytest.approx(0.025))


def analyze_layers(folder, layers, name, *options):
    """Each layer gives every rank's milliseconds in a product. The named kernel follows, until 10 after the last."""
    size = len(layers[0])
    for rank in range(size):
        trace, length = Trace(rank, size, {"0": ("default_pg", list(range(size)))}), sum(max(x) + 10 for x in layers)
        for step in range(3):
            start = time = 10**6 + step * (length + 1) * 1000
            trace.step(step, start, (length + 1) * 1000)
            for index, layer in enumerate(layers):
                own, end = layer[rank] * 1000, time + (max(layer) + 10) * 1000
                trace.kernel("gemm", start + 4 * index, time, own)
                if name:
                    trace.kernel(name, start + 4 * index + 2, time + own, end - time - own)
                else:
                    trace.collective("all_reduce", "0", start + 4 * index + 2, time + own, end - time - own)
                time = end
            if size > 1:
                trace.collective("all_reduce", "0", start + 500, time, 1000)
        trace.save(folder / "traces" / f"rank{rank}.json")
    return analyze_here(folder, folder / "traces", *options)


@pytest.mark.parametrize("name", ["ring_attention_send_recv_kernel", "all_gather_matmul_kernel", "swap_tokens"])
@pytest.mark.parametrize(
    ("layers", "warns"), [([(50, 80)], True), ([(10, 35), (35, 10)] * 20, True), ([(30, 30)] * 2, False)]
)
def test_fused_kernels_and_a_late_rank_that_changes_get_the_wait_check(tmp_path, name, layers, warns):
    assert ("kernel_may_wait" in analyze_layers(tmp_path, layers, name).codes) == warns


def test_a_guess_by_name_needs_several_ranks_and_is_named_and_can_be_undone(tmp_path):
    alone = analyze_layers(tmp_path / "one", [(50,)], "my_reduce_scatter")
    guessed = analyze_layers(tmp_path / "two", [(50, 50)], "my_reduce_scatter")

    (message,) = (each["message"] for each in guessed.summary["warnings"] if each["code"] == "kernel_guessed")
    (tmp_path / "rules.yaml").write_text(message.partition("as in: ")[2])
    ruled = analyze_here(tmp_path, tmp_path / "two" / "traces", "--rules", tmp_path / "rules.yaml")

    assert [each.summary["mean"]["comp"] for each in (alone, guessed, ruled)] == [60, 50, 60]
    assert not (alone.codes | ruled.codes) & {"kernel_guessed", "rule_unused"}


@pytest.mark.parametrize(
    ("own", "slow"),
    [((50, 80, 80, 80), [1, 2, 3]), ((50, 50, 80, 80), [2, 3]), ((50, 80, 80, 200), [3]), ((50, 52, 52, 52), None)],
)
def test_a_slow_majority_is_named_and_is_not_among_the_delayed(tmp_path, own, slow):
    findings = analyze_layers(tmp_path, [own], None).summary["findings"]

    found = next((each for each in findings if each["kind"] == "slow_rank"), {})
    assert found.get("ranks") == slow
    assert not set(map(str, slow or ())) & set(found.get("message", "").partition(" delay")[2])
