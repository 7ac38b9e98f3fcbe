"""Constructs traces in torch.profiler's format. Times are microseconds."""

import io
import json

from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.summary import summarize_rank
from proflaunch.traces.kineto.reader import read_kineto

NCCL = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"
WITH_GRADIENTS = {"Sequence number": 1, "Fwd thread id": 0}
OF_THAT_OPERATOR = {"Sequence number": 1, "Fwd thread id": 1}
BACKWARD_NODE = "autograd::engine::evaluate_function: MmBackward0"


class Trace:
    def __init__(self, rank=0, world_size=1, groups=None, backend="nccl", pid=9):
        """`groups` maps a group's name to its description and ranks."""
        config = [{"pg_name": name, "pg_desc": desc, "ranks": ranks} for name, (desc, ranks) in (groups or {}).items()]
        self.metadata = {
            "distributedInfo": {"backend": backend, "rank": rank, "world_size": world_size, "pg_config": config}
        }
        self.events = []
        self.pid = pid

    def span(self, name, start, length, category="cpu_op", thread=1, args=None):
        event = {"ph": "X", "cat": category, "name": name, "pid": self.pid, "tid": thread, "ts": start, "dur": length}
        self.events.append(event | {"args": args or {}})
        return self

    def annotation(self, name, start, length, thread=1):
        return self.span(name, start, length, "user_annotation", thread)

    def step(self, number, start, length):
        return self.annotation(f"ProfilerStep#{number}", start, length)

    def kernel(
        self, name, launch, start, length, thread=1, category="kernel", stream=7, call="cudaLaunchKernel", args=None
    ):
        link = {"correlation": 100 + len(self.events)}
        self.span(call, launch, 0.001, "cuda_runtime", thread, link)
        self.span(name, start, length, category, stream, link | (args or {}))
        self.events[-1]["pid"] = 0
        return self

    def collective(self, kind, group, launch, start, length, elements=10_000, thread=1):
        args = {"Collective name": kind, "In msg nelems": elements, "dtype": "Float", "Process Group Name": group}
        return self.kernel(NCCL, launch, start, length, thread, stream=20, args=args)

    def text(self, **formatting):
        return json.dumps({"traceEvents": self.events, **self.metadata}, **formatting).encode()

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.text())
        return path


def summarize(trace, options=None, **reading):
    text = trace if isinstance(trace, bytes) else trace.text()
    return summarize_rank(read_kineto(io.BytesIO(text), **reading), options or Options())


def parts_us(step):
    return {part: round(ms * 1000, 3) for part, ms in step.parts.items() if ms}
