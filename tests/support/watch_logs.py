"""Makes up the logs of a synchronous job from a plan of what each rank does in each step."""

import json
import random
from typing import NamedTuple

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.run.node import reduce_node
from proflaunch.analysis.run.rank_log import RawLogs
from proflaunch.analysis.run.series import merge_nodes
from proflaunch.analysis.run.watched import Watched
from proflaunch.runs import watch_files as files
from proflaunch.runs.watch_files import DEVICE_STEPS, SAMPLES, STEPS, Event, Frame, Place

MAIN = "train.py"
WINDOW = {8: files.PROFILER, 9: files.PROFILED, 10: files.PROFILED, 11: files.PROFILED, 12: files.PROFILER}


class Work(NamedTuple):
    function: str
    ms: float
    kind: str = "cpu"  # or sleep, gc, compile, starved, or device for a slow device


def place(function, activity=files.RUNNING):
    frames = [Frame(MAIN, 100 + len(function), "<module>", files.USER), Frame(MAIN, 7, function, files.USER)]
    return Place(tuple(frames), activity, activity == files.IN_BACKWARD)


def made_up_logs(plan, steps, ranks, kinds=None, events=(), on_device=False, seed=0, sample_ms=60):
    """`plan(rank, step)` lists a rank's Work. Whoever has less waits in backward, as with DDP."""
    plans = [[plan(rank, step) for rank in range(ranks)] for step in range(steps)]
    for rank in range(ranks):
        chance, places, rows, device_rows, samples, lines = random.Random(seed + rank), {}, [], [], [], list(events)
        now = sampled = due = 0.0
        for step, of_ranks in enumerate(plans):
            own = of_ranks[rank]
            ms = max(sum(work.ms for work in each) for each in of_ranks) + 1

            def total(*wanted, own=own):
                return sum(work.ms for work in own if work.kind in wanted)

            on_host = [(place(work.function), work.ms, work.kind) for work in own if work.kind != "device"]
            backward = ms - sum(length for _, length, _ in on_host)
            for where, length, kind in [*on_host, (place("backward", files.IN_BACKWARD), backward, "")]:
                now += length
                if where not in places:
                    places[where] = len(places)
                    lines.append(Event(step, place=where))
                if kind == "starved":
                    samples.append(SAMPLES.row.pack(step, places[where], int(now * 1e6), 0, length))
                while due < now:
                    samples.append(SAMPLES.row.pack(step, places[where], int(due * 1e6), due - sampled, 0))
                    sampled, due = due, due + chance.uniform(1, 5) * sample_ms / 3
            lines += [Event(step, compiled=f"{MAIN}:7 in {work.function}") for work in own if work.kind == "compile"]
            pauses = total("cpu", "gc", "compile"), backward, total("gc"), total("compile")
            rows.append(STEPS.row.pack(step, (kinds or {}).get(step, files.ORDINARY), int(now * 1e6), ms, *pauses))
            device_rows += [DEVICE_STEPS.row.pack(step, ms, sum(work.ms for work in own))] if on_device else []
        text = "".join(json.dumps(event, default=vars) + "\n" for event in lines).encode()
        yield RawLogs(rank, b"".join(rows), b"".join(device_rows), b"".join(samples), text)


def watched_job(plan, steps, ranks=2, per_node=2, profiled=(), analysis=None, **options):
    logs = list(made_up_logs(plan, steps, ranks, **options))
    nodes = [reduce_node(lambda first=first: logs[first : first + per_node]) for first in range(0, ranks, per_node)]
    for node in nodes:
        node.check()
    return summarize_job(profiled, analysis or Options(), watched=Watched(merge_nodes(nodes), lead=1))
