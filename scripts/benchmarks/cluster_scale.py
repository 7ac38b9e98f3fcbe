"""Times merging the summaries of many ranks, and uploading a large trace to S3 (SeaweedFS, as in the slow tests)."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from measure import PROFLAUNCH, cost_of, report

from proflaunch.analysis.options import Options
from proflaunch.flows.collect.store_node import store_attempt
from proflaunch.flows.console import no_progress
from proflaunch.runs.nodes import RUN_FILE, Receipt, encode, load, publish, stored_folder
from proflaunch.runs.record import RankRecord
from proflaunch.runs.spool import SpooledRank
from proflaunch.storage.location import Location

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.nodes import add_rank, made_up_spool
from support.servers import BUCKET, S3Server

RANKS_PER_NODE = 8
TENSOR_PARALLEL = 2


def record_seed(folder):
    """Records a run of the data x tensor parallel example on four ranks."""
    example = Path(__file__).parents[1] / "examples" / "tensor_parallel.py"
    command = [PROFLAUNCH, "--nproc-per-node=4", example, f"output.dir={folder.parent}", f"output.name={folder.name}"]
    subprocess.run(command, check=True, capture_output=True)
    return folder


def rank_of_wider_job(seed, rank, size, scratch):
    """Returns the receipt and summary of a seed rank, analyzed as if its job had `size` ranks by data parallelism."""
    folder = Path(shutil.copytree(seed / f"rank_{rank}", scratch / f"{size}" / f"rank_{rank}"))
    record = load(Location.of(folder / "record.json"), RankRecord)
    for group in record.groups:
        if max(group.ranks) - min(group.ranks) >= TENSOR_PARALLEL:
            group.ranks = list(range(group.ranks[0], size, group.ranks[1] - group.ranks[0]))
    record.world_size = size
    receipt = replace(load(Location.of(seed / "nodes" / "node_0.json"), Receipt), records=[], files={})
    store_attempt([SpooledRank(folder, record)], Location.of(folder.parent), Options(), receipt, no_progress)
    return receipt, load(Location.of(folder / "summary.json"), dict)


def write_run(seed, size, scratch):
    """Writes a run as its nodes leave it. The merge reads no trace or record, so those are links to the seed's."""
    run = scratch / f"run{size}"
    run.mkdir()
    shutil.copy(seed / RUN_FILE, run)
    models = [rank_of_wider_job(seed, rank, size, scratch) for rank in range(4)]
    for node in range(size // RANKS_PER_NODE):
        receipt = replace(models[0][0], node_rank=node, records=[], files={})
        for rank in range(node * RANKS_PER_NODE, (node + 1) * RANKS_PER_NODE):
            model, summary = models[rank % 4]
            receipt.records.append(record := replace(model.records[0], rank=rank, node_rank=node))
            publish(Location.of(run), f"rank_{rank}/summary.json", encode(moved(summary, rank)), receipt.files)
            for name in [name for name in model.files if not name.endswith("summary.json")]:
                link = f"{stored_folder(record)}/{Path(name).name}"
                os.link(scratch / f"{size}" / name, run / link)
                receipt.files[link] = model.files[name]
        Location.of(run / receipt.name).write(encode(receipt))
    return run


def moved(summary, rank):
    """Returns the summary as that of another rank, with that rank's tensor-parallel group."""
    first = rank - rank % TENSOR_PARALLEL

    def renamed(each):
        is_tensor = each["size"] == TENSOR_PARALLEL
        return each | {"group": f"{each['group'].partition('@')[0]}@{first}"} if is_tensor else each

    steps = [step | {"exchanges": list(map(renamed, step["exchanges"]))} for step in summary["steps"]]
    place = {
        axis: at if axis in ("mp", "sp") else rank // TENSOR_PARALLEL for axis, at in summary["coordinates"].items()
    }
    return summary | {"rank": rank, "steps": steps, "coordinates": place}


def merging(seed, ranks, scratch):
    costs = {}
    for size in (ranks, 10 * ranks):
        run = write_run(seed, size, scratch)
        costs[size] = cost_of([PROFLAUNCH, "collect", run, "--strict"], repeats=2)
        each_kb = (run / "rank_0" / "summary.json").stat().st_size / 1e3
        print(f"{size} summaries of {each_kb:.0f} kB: {costs[size].seconds:.2f} s, {costs[size].peak_mb:.0f} MB")
    small, large = costs.values()
    report(f"merging {ranks:,} ranks", small.seconds, "s", at_most=5)
    report("  its peak memory", small.peak_mb, "MB", at_most=500)
    report("  time for ten times the ranks", large.seconds / small.seconds, "x", at_most=11)
    report("  memory for ten times the ranks", large.peak_mb / small.peak_mb, "x", at_most=11)


def uploading(megabytes, scratch):
    with S3Server(scratch) as s3:
        os.environ.update(s3.env)
        spool = made_up_spool(scratch / "spool", f"s3://{BUCKET}")
        add_rank(spool, 0, 1)
        with (spool.path / "attempt_0" / "rank_0" / "large.json.gz").open("wb") as file:
            file.writelines(os.urandom(10**6) for _ in range(megabytes))  # random, as compressed data is
        cost = cost_of([PROFLAUNCH, "collect", spool.path, "--strict"], repeats=1)
        assert s3.fs.size(f"{BUCKET}/run/rank_0/large.json.gz") == megabytes * 10**6
    report(f"peak memory in uploading {megabytes:,} MB ({cost.seconds:.0f} s)", cost.peak_mb, "MB", at_most=300)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=Path, help="a run of tensor_parallel.py on four ranks (default: record one)")
parser.add_argument("--ranks", type=int, default=1024, help="a multiple of 8; ten times as many are merged too")
parser.add_argument("--megabytes", type=int, default=1000, help="the size of the upload")
parser.add_argument("--only", choices=("merge", "upload"))
args = parser.parse_args()
with tempfile.TemporaryDirectory() as name:
    if args.only != "upload":
        merging(args.seed or record_seed(Path(name, "seed")), args.ranks, Path(name))
    if args.only != "merge":
        uploading(args.megabytes, Path(name))
