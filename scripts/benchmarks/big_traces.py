"""Makes large traces by repeating a small one, keeping the profiler's formatting."""

import gzip
import itertools
import json
import random
import re
import subprocess
from pathlib import Path

from measure import PROFLAUNCH

_SHIFTED = re.compile(
    rb'("ts": ?|"correlation": ?|"External id": ?|"id": ?|"Sequence number": ?|Step#|step#| seq=)(\d+)'
)


def repeat_trace(seed, path, megabytes, rank=0):
    text = gzip.decompress(seed) if seed.startswith(b"\x1f\x8b") else seed
    text = re.sub(rb'"rank": ?\d+', b'"rank": %d' % rank, text, count=1)
    begin = re.search(rb'"traceEvents": ?\[', text).end()
    end = begin + len(
        text[begin:].decode()[: json.JSONDecoder().raw_decode(text[begin - 1 :].decode())[1] - 2].encode()
    )
    pieces = _SHIFTED.split(text[begin:end])
    keys, numbers = pieces[1::3], list(map(int, pieces[2::3]))
    spans = {}
    for kind in set(keys):
        values = [number for key, number in zip(keys, numbers, strict=True) if key == kind and number]
        spans[kind] = max(values, default=0) - min(values, default=0) + 1
    # Flows share their ids with correlations, so all ids move together.
    ids = [key for key in spans if key.startswith((b'"correlation', b'"External', b'"id'))]
    spans |= dict.fromkeys(ids, max(spans[key] for key in ids))
    with open(path, "wb") as file:
        file.write(text[:begin])
        for copy in range(-(-megabytes * 10**6 // (end - begin))):
            pieces[2::3] = [b"%d" % (number + copy * spans[key]) for key, number in zip(keys, numbers, strict=True)]
            file.write((b"," if copy else b"") + b"".join(pieces))
        file.write(text[end:])
    return path


def record_host_trace(folder):
    """Records a trace of the FSDP example with stacks and shapes, and removes the names of the hook's ranges."""
    example = Path(__file__).parents[1] / "examples" / "fsdp.py"
    options = ["profile.with_stack=true", "profile.record_shapes=true", "profile.active=1", "profile.stop_after=true"]
    command = [PROFLAUNCH, "--nproc-per-node=2", example, "+profile=cpu", f"output.dir={folder}", "output.name=seed"]
    subprocess.run([*command, *options], check=True, capture_output=True)
    trace = gzip.decompress(next(Path(folder, "seed/rank_0").glob("*.gz")).read_bytes())
    return re.sub(rb'"proflaunch::[^"]*"', b'"range"', trace)


def construct_device_trace():
    """Returns one DDP step on CUDA as Kineto writes it: operators, launches, flows, and kernels with all arguments."""
    chance, ids, events = random.Random(0), itertools.count(1), []
    host = device = 4_458_676_423_000.0

    def add(category, name, pid, tid, start, length, args):
        arguments = json.dumps(args)[1:-1]
        events.append(
            f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {tid},\n'
            f'    "ts": {start:.3f}, "dur": {length:.3f},\n    "args": {{\n      {arguments}\n    }}\n  }}'
        )

    def operator(name, thread, start, length, **args):
        number = next(ids)
        add(
            "cpu_op",
            name,
            77,
            thread,
            start,
            length,
            {"External id": number, "Record function id": 0, **args, "Ev Idx": number},
        )

    def launch(kernel, thread, stream, length, **args):
        nonlocal device
        link = {"External id": next(ids), "correlation": next(ids)}
        start = max(device, host + 30)
        device = start + length if stream == 7 else device
        shape = {"registers per thread": 96, "shared memory": 0, "blocks per SM": 1.18, "warps per SM": 4.74}
        shape |= {"grid": [128, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %": 7}
        add("cuda_runtime", "cudaLaunchKernel", 77, thread, host + 12, 6, link | {"cbid": 211})
        add(
            "kernel",
            kernel,
            0,
            stream,
            start,
            length,
            link | {"queued": 0, "device": 0, "stream": stream} | shape | args,
        )
        for phase, pid, tid, time in (("s", 77, thread, host + 12), ("f", 0, stream, start)):
            events.append(
                f'  {{\n    "ph": "{phase}", "id": {link["correlation"]}, "pid": {pid}, "tid": {tid}, '
                f'"ts": {time:.3f},\n    "cat": "ac2g", "name": "ac2g"\n  }}'
            )

    began = host
    add("user_annotation", "DistributedDataParallel.forward", 77, 77, host, 40 * 1000, {})
    for index in range(3000):
        thread, kind = 77 if index < 1000 else 78, chance.randrange(40)
        numbered = {"Sequence number": index % 1000, "Fwd thread id": int(thread == 78)}
        outer = f"aten::op{kind}" if thread == 77 else f"autograd::engine::evaluate_function: Op{kind}Backward0"
        operator(outer, thread, host, 35, **numbered)
        operator("aten::empty", thread, host + 2, 3)
        operator(f"aten::inner{kind}", thread, host + 10, 10)
        name = f"void at::native::vectorized_elementwise_kernel<4, at::native::Functor{kind}<float>, Array<3> >(int)"
        launch(name, thread, 7, chance.uniform(2, 70))
        if thread == 78 and index % 100 == 0:
            host += 10
            operator("c10d::allreduce_", thread, host + 11, 9)
            group = {
                "Collective name": "allreduce",
                "In msg nelems": 6637568,
                "dtype": "Float",
                "Process Group Name": "0",
            }
            launch("ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*)", thread, 20, 900, **group)
        host += 40
    ended = round(max(host, device) + 1000, 3)
    add("user_annotation", "ProfilerStep#1", 77, 77, began, ended - began, {"External id": 0})
    events.append(json.dumps({"ph": "i", "name": "Record Window End", "pid": "", "tid": "", "ts": ended}))
    head = '{\n  "schemaVersion": 1,\n  "distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 8},\n'
    return (head + '  "traceEvents": [\n' + ",\n".join(events) + '\n  ],\n  "traceName": "constructed"\n}').encode()
