"""Writes the run folders of large jobs as their nodes leave them, before the merge."""

import os
import random
import shutil
from dataclasses import replace

import msgspec
from msgspec.structs import replace as replace_fields

from proflaunch.analysis.run.stored import NodeWatch
from proflaunch.analysis.summaries import RankSummary
from proflaunch.flows.analyze.node_summaries import encode_node
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.node_status import STATUS_SUFFIX, STEPS_SUFFIX, NodeStatus, watch_file
from proflaunch.runs.nodes import RUN_FILE, Receipt, RunInfo, encode, load, node_summary_file, publish
from proflaunch.runs.record import Capture, RankRecord
from proflaunch.storage.location import Location

RANKS_PER_NODE = 8
SEED_RANKS, TENSOR_PARALLEL = 4, 2


def write_wider_run(seed, size, folder):
    """Extends a four-rank run of the tensor-parallel example to more data-parallel replicas.

    Each rank has a seed rank's summary and logs. The merge reads no trace or record, so those are links to the seed's.
    """
    run, model = Location.of(folder), load(Location.of(seed / "nodes" / "node_0.json"), Receipt)
    folder.mkdir()
    shutil.copy(seed / RUN_FILE, folder)
    summaries = [load(Location.of(seed / f"rank_{rank}" / "summary.json"), RankSummary) for rank in range(SEED_RANKS)]
    for node in range(size // RANKS_PER_NODE):
        receipt, stored = replace(model, node_rank=node, records=[], files={}), {}
        ranks = range(node * RANKS_PER_NODE, (node + 1) * RANKS_PER_NODE)
        for rank in ranks:
            like = rank % SEED_RANKS
            receipt.records.append(replace(model.records[like], rank=rank, node_rank=node, world_size=size))
            # Only a node's first rank keeps all its kernels.
            summary = _moved(summaries[like], summaries[like or (2 if rank > ranks[0] else 0)].causes, rank, size)
            stored[f"rank_{rank}/summary.json"] = summary
            publish(run, f"rank_{rank}/summary.json", encode(summary), receipt.files)
            for name, file in model.files.items():
                if name.startswith(f"rank_{like}/") and (link := f"rank_{rank}/{os.path.basename(name)}") not in stored:
                    os.link(seed / name, folder / link)
                    receipt.files[link] = file
        publish(run, node_summary_file(node, 0), encode_node(stored, receipt.files, ()), receipt.files)
        _add_watch(seed, run, receipt, ranks, size)
        (run / receipt.name).write(encode(receipt))
    return folder


def _moved(summary, causes, rank, size):
    """Returns the summary as that of another rank, in that rank's groups."""
    place = {"mp": rank % TENSOR_PARALLEL, "dp": rank // TENSOR_PARALLEL}

    def regrouped(each):
        if each.columns[0] == "mp_wait":
            return replace_fields(each, group=f"tp@{rank - place['mp']}")
        return replace_fields(each, group=f"dp@{place['mp']}", size=size // TENSOR_PARALLEL)

    steps = [replace_fields(step, exchanges=list(map(regrouped, step.exchanges))) for step in summary.steps]
    return replace_fields(summary, rank=rank, world_size=size, steps=steps, coordinates=place, causes=causes)


def _add_watch(seed, run, receipt, ranks, size):
    if (file := seed / watch_file(0, 0, STEPS_SUFFIX)).exists():
        watch = msgspec.msgpack.decode(file.read_bytes(), type=NodeWatch)
        watch.ranks = [replace_fields(watch.ranks[rank % SEED_RANKS], rank=rank) for rank in ranks]
        publish(run, watch_file(receipt.node_rank, 0, STEPS_SUFFIX), msgspec.msgpack.encode(watch), receipt.files)
        publish(run, watch_file(receipt.node_rank, 0, STATUS_SUFFIX), encode(NodeStatus(size)), receipt.files)


def write_first_release_run(size, folder):
    """Writes a run as release 0.1.0 did, with no file for each node, and with traces that cannot be read.

    Each rank is a stage of 20 layers with 32 micro-batches and sequence parallelism: 5,160 collectives a step.
    """
    run, chance = Location.of(folder), random.Random(0)

    def exchanges(group, members, column, count):
        ms = [chance.randrange(200_000, 900_000) / 1e6 for _ in range(count)]
        times = {"ms": ms, "elapsed_ms": [round(3 * each, 6) for each in ms]}
        return {"group": group, "size": members, "columns": [column] * count, **times, "nbytes": [64 << 20] * count}

    def steps():
        parts = {"comp_fw": 3000.0, "comp_bw": 6000.0, "sp_wait": 900.0, "idle": 100.0}
        for number in (9, 10, 11):
            calls = [
                exchanges("", RANKS_PER_NODE, "sp_wait", 5120),
                exchanges("", size // RANKS_PER_NODE, "dp_wait", 40),
            ]
            yield {"number": number, "label": f"ProfilerStep#{number}", "time": 1e4, "parts": parts, "exchanges": calls}

    of_local_rank = [list(steps()) for _ in range(RANKS_PER_NODE)]
    (run / RUN_FILE).write(encode(RunInfo("token", ["proflaunch"], "", {}, {}, str(folder.parent))))
    for node in range(size // RANKS_PER_NODE):
        receipt = Receipt("token", node, 0, JobEnd(0), {})
        for local, own_steps in enumerate(of_local_rank):
            rank, capture = node * RANKS_PER_NODE + local, Capture(9, 3, True, path="trace.json.gz")
            for step in own_steps:
                step["exchanges"][0]["group"], step["exchanges"][1]["group"] = f"tp@{rank - local}", f"dp@{local}"
            receipt.records.append(RankRecord(rank, local, node, size, selected=True, steps=12, captures=[capture]))
            summary = encode({"rank": rank, "world_size": size, "steps": own_steps})
            files = {"summary.json": summary, "record.json": encode(receipt.records[-1]), capture.path: b"x"}
            for name, content in files.items():
                publish(run, f"rank_{rank}/{name}", content, receipt.files)
        (run / receipt.name).write(encode(receipt))
    return folder
