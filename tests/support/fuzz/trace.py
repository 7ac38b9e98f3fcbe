"""Kineto traces, on a device's clock and on the host's, from their bytes to the results."""

import gzip
import io
import json
import shutil

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.summary import summarize_rank
from proflaunch.traces.kineto.reader import read_kineto
from proflaunch.traces.sources import check_bounds

from support.fuzz.damage import damage_bytes, damage_json
from support.fuzz.results import read_through, render
from support.kineto import BACKWARD_NODE, OF_THAT_OPERATOR, WITH_GRADIENTS, Trace
from support.stored_run import FORMAT_1, TRACE

_NAMES = [
    *("ProfilerStep#1", "ProfilerStep#7", "proflaunch::step#4", "proflaunch::layer.1", "proflaunch::backward"),
    *("kernel", "cpu_op", "user_annotation", "python_function", "cuda_runtime", "gpu_memcpy", "[memory]", "default_pg"),
    *("c10d::allreduce_", "c10d::send", "gloo:all_gather", "hipLaunchKernel", "cudaGraphLaunch", "mesh_pp", "recv"),
    "proflaunch::call send group=0 seq=1 bytes=8 site=7 peer=5",
]


def prepare(scratch):
    recorded = json.loads(gzip.decompress((FORMAT_1 / TRACE.format(0)).read_bytes()))
    samples = [_on_device(0, 1000).text(), _on_device(0, 1712195495505583.5).text()]

    def case(random):
        folder = scratch / "traces"
        shutil.rmtree(folder, ignore_errors=True)
        is_ours = random.random() < 0.35
        content = _thinned(random, recorded) if is_ours else random.choice(samples)
        if (how := random.random()) < 0.7:
            content = damage_json(random, content, _NAMES)
        if how > 0.6:
            content = damage_bytes(random, content)
        if random.random() < 0.3:
            _in_small_chunks(random, content)
            return
        file = folder / TRACE.format(0)
        file.parent.mkdir(parents=True)
        if is_ours and random.random() < 0.8:
            shutil.copy(FORMAT_1 / "rank_0/record.json", file.parent)
        elif not is_ours:
            _on_device(1, 1000).save(folder / "rank1.json")
        packed = gzip.compress(content, 1)
        file.write_bytes(random.choice((content,) * 9 + (packed,) * 9 + (damage_bytes(random, packed),)))
        read_through(random, folder)

    return case


def _in_small_chunks(random, content):
    timeline = read_kineto(io.BytesIO(content), random.choice((7, 100, 1000)), detailed=random.random() < 0.5)
    check_bounds(timeline)
    render(random, summarize_job([summarize_rank(timeline, Options())], Options()))


def _thinned(random, trace):
    kept = [each for each in trace["traceEvents"] if each["name"].startswith("proflaunch") or random.random() < 0.3]
    return json.dumps(trace | {"traceEvents": kept}).encode()


def _on_device(rank, epoch):
    trace = Trace(rank, 4, {"0": ("default_pg", "[0, 1, 2, 3]"), "1": ("mesh_tp", [0, 1]), "2": ("undefined", [0, 1])})
    trace.metadata["baseTimeNanoseconds"] = 10**18
    for step in (1, 2):
        at = epoch + 100 * step
        trace.step(step, at, 100).span("model.py(3): forward", at, 9, "python_function")
        trace.span("aten::mm", at, 4, args=WITH_GRADIENTS).kernel("gemm", at + 1, at + 10, 20)
        trace.span("c10d::allreduce_", at + 5, 2, args={"Input Dims": [[[8, 8]], []], "Input type": ["float", ""]})
        trace.collective("allreduce", "1", at + 6, at + 25, 15).collective("send", "2", at + 8, at + 42, 5)
        trace.span(BACKWARD_NODE, at + 20, 9, thread=2, args=OF_THAT_OPERATOR).kernel("gemm", at + 21, at + 50, 9, 2)
        trace.collective("_reduce_scatter_base", "0", at + 30, at + 60, 10)
        trace.annotation("Optimizer.step#Adam.step", at + 70, 9).kernel("adam", at + 71, at + 75, 5)
        trace.kernel("Memcpy", at + 80, at + 85, 5, category="gpu_memcpy", call="cudaMemcpyAsync")
    return trace
