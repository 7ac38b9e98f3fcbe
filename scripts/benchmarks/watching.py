"""Measures what watching costs a job bound by Python, the memory of a long job, and merging a day of a large one."""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

import msgspec
from measure import PROFLAUNCH, cost_of, report

from proflaunch.analysis.run.stored import NodeWatch
from proflaunch.runs.node_status import STATUS_SUFFIX, STEPS_SUFFIX, watch_file
from proflaunch.runs.nodes import RUN_FILE, Receipt, encode, load, publish
from proflaunch.runs.watch_files import DEVICE_STEPS, EVENTS_FILE, SAMPLES, STEPS
from proflaunch.storage.location import Location

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.nodes import add_rank, made_up_spool
from support.watch_logs import Work, made_up_logs

LOOP = Path(__file__).with_name("watched_loop.py")
RANKS_PER_NODE = 8


def run_loop(key, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = [PROFLAUNCH, LOOP, f"output.dir={folder}", key, "--", *arguments]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def python_bound(args, _):
    """The jobs of a pair run at the same time, so that changes in the machine's speed affect both."""
    job, added = ["--python-ms=30", f"--steps={args.python_steps}"], []
    for _ in range(args.rounds):
        with ThreadPoolExecutor() as pool:
            plain, watched = pool.map(lambda key: run_loop(key, *job), ["profile.enabled=false", "+profile=watch"])
        added.append(watched["rest"] - plain["rest"])
    report("added to a job bound by Python, in all threads", fmean(added) * 100, "%", at_most=0.5)


def memory(args, _):
    early, late = run_loop("+profile=watch", f"--steps={args.steps}")["memory_mb"]
    report(f"growth of a rank over {args.steps:,} steps (from {early:.0f} MB)", late - early, "MB", at_most=2)


def plan(rank, step):
    """A step of about a second on one of 50 lines, with a checkpoint every 500 steps."""
    work = [Work(f"layer_{(step * 7 + rank) % 50}", 950 + step * 7919 % 100)]
    return work + [Work("save", 20_000, "sleep")] * (step % 500 == 0)


def write_logs(spool, steps):
    for logs in made_up_logs(plan, steps, RANKS_PER_NODE, on_device=True, sample_ms=500):
        add_rank(spool, logs.rank, RANKS_PER_NODE, step_ms=None)
        for name, content in zip((STEPS.file, DEVICE_STEPS.file, SAMPLES.file, EVENTS_FILE), logs[1:], strict=True):
            (spool.path / "attempt_0" / f"rank_{logs.rank}" / name).write_bytes(content)


def merging(args, scratch):
    spool = made_up_spool(scratch / "spool", scratch / "seed")
    # In a process of its own, since a child's peak memory starts at its parent's.
    writer = get_context("fork").Process(target=write_logs, args=(spool, args.day))
    writer.start()
    writer.join()
    cost = cost_of([PROFLAUNCH, "collect", spool.path], repeats=1)
    print(f"a node stores {args.day:,} steps of its ranks in {cost.seconds:.1f} s and {cost.peak_mb:.0f} MB")
    run = copy_node(Location.of(scratch / "seed" / "run"), Location.of(scratch / "run"), args.ranks)
    cost = cost_of([PROFLAUNCH, "collect", run], repeats=1)
    summary = json.loads((run / "summary.json").read())
    assert (summary["run"]["ranks"], summary["run"]["total_steps"]) == (args.ranks, args.day)
    report(f"merging {args.day:,} steps of {args.ranks:,} ranks", cost.seconds, "s", at_most=30)
    report("  its peak memory", cost.peak_mb, "MB", at_most=500)


def copy_node(seed, run, size):
    """Writes a run of `size` ranks as its nodes leave it, each like the seed's one node."""
    (run / RUN_FILE).write((seed / RUN_FILE).read())
    model = load(seed / "nodes" / "node_0.json", Receipt)
    watch = msgspec.msgpack.decode((seed / watch_file(0, 0, STEPS_SUFFIX)).read(), type=NodeWatch)
    status = load(seed / watch_file(0, 0, STATUS_SUFFIX), dict) | {"world_size": size}
    for node in range(size // RANKS_PER_NODE):
        receipt = replace(model, node_rank=node, records=[], files={})
        for rank, (record, watched) in enumerate(zip(model.records, watch.ranks, strict=True), node * RANKS_PER_NODE):
            receipt.records.append(replace(record, rank=rank, node_rank=node, world_size=size))
            publish(run, f"rank_{rank}/record.json", encode(receipt.records[-1]), receipt.files)
            watched.rank = rank
        publish(run, watch_file(node, 0, STEPS_SUFFIX), msgspec.msgpack.encode(watch), receipt.files)
        publish(run, watch_file(node, 0, STATUS_SUFFIX), encode(status), receipt.files)
        (run / receipt.name).write(encode(receipt))
    return run


MEASUREMENTS = {"python": python_bound, "memory": memory, "merge": merging}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=3, help="pairs of jobs bound by Python")
parser.add_argument("--python-steps", type=int, default=1000, help="of each of those jobs")
parser.add_argument("--steps", type=int, default=1_000_000, help="of the long job")
parser.add_argument("--day", type=int, default=86_400, help="steps of the large job; at least 110")
parser.add_argument("--ranks", type=int, default=1024, help="of the large job; a multiple of 8")
parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
options = parser.parse_args()
with tempfile.TemporaryDirectory() as name:
    for each in options.only:
        MEASUREMENTS[each](options, Path(name))
