"""Jobs with planted figures, which between them fill every section of the page."""

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import Finding, StuckRanks

from support.kineto import Trace, summarize
from support.watch_logs import WINDOW, Work, watched_job

LONG_KERNEL = f"void at::native::vectorized_elementwise_kernel<4, {'at::native::SomeFunctor<float>, ' * 40}>(int)"


def gpu_trace(rank, step, start, kernel="ampere_sgemm_128x64_nn", trace=None, file="train.py", gemm_ms=30):
    """Adds a step of 100 ms, in which the device waits for `build_mask` for 40 ms, and 2 ms more on rank 1."""
    trace = trace or Trace(rank, 2, {"0": ("mesh_dp", [0, 1])})
    trace.metadata["deviceProperties"] = [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]
    late = start + 40_000 + 2000 * rank
    trace.step(step, start, 100_000).span(f"{file}(41): build_mask", start + 1, late - start - 10, "python_function")
    shapes = {"Input Dims": [[4000, 5000], [5000, 6000]], "Input type": ["c10::BFloat16"] * 2}
    trace.span("aten::mm", late - 5, 8, args=shapes).kernel(kernel, late - 1, late, gemm_ms * 1000)
    done = late + gemm_ms * 1000
    for call in range(3):
        trace.span("aten::gelu", late + 10 + 10 * call, 5).kernel(
            LONG_KERNEL, late + 11 + 10 * call, done + 1000 * call, 1000
        )
    trace.span(f"{file}(77): sync_gradients", late + 50, 20, "python_function")
    return trace.collective("allreduce", "0", late + 60, done + 3000, start + 100_000 - done - 3000, 50_000_000)


def gpu_traces(steps=(9, 10, 11), **planted):
    for rank in range(2):
        trace = None
        for step in steps:
            trace = gpu_trace(rank, step, step * 100_000, trace=trace, **planted)
        yield trace


def gpu_job(unprofiled_ms=None, **planted):
    ranks = [summarize(trace) for trace in gpu_traces(**planted)]
    for rank in ranks:
        rank.unprofiled_step_ms = unprofiled_ms
    return summarize_job(ranks, Options())


def troubled_job():
    """Steps of 80 ms, an evaluation of 900 ms in every 50th, a stall of 6 s in step 133, and a hang in step 220."""

    def plan(rank, step):
        evaluation = [Work("evaluate", 900)] * (step % 50 == 0 < step)
        return [Work("train", 79), *evaluation, *[Work("read_shard", 6000, "sleep")] * ((rank, step) == (1, 133))]

    job = watched_job(plan, 220, profiled=[summarize(trace) for trace in gpu_traces()], kinds=WINDOW)
    stacks = [
        ["train.py:12 in read_shard", "train.py:90 in <module>"],
        ["torch.distributed.all_reduce", "train.py:77 in sync_gradients"],
    ]
    job.hang = [
        StuckRanks([1], "running", None, [], stacks[0], stacks[0], "Rank 1 is at train.py:12 in read_shard."),
        StuckRanks([0], "running", "all_reduce", [1], stacks[1][1:], stacks[1], "Rank 0 waits for rank 1."),
    ]
    job.findings.insert(0, Finding("hang", [1], 1.0, "No step has ended for 60 s.", "Look there.", steps=[220]))
    return job
