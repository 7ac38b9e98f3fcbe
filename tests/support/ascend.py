"""Builds Ascend captures from a list of kernels. Their totals come from a slow count of microseconds."""

import csv
import json
from dataclasses import dataclass

from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import mean_parts
from proflaunch.flows.analyze.paths import analyze_paths

EPOCH_US = 1_764_246_877_000_000
TOTALS_HEADER = "Device_id,Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,Stage,Bubble"


def vendor_id(name):
    """The hash written out as two polynomials."""
    high, low = (sum(ord(c) * base**power for power, c in enumerate(reversed(name))) % 2**32 for base in (29, 131))
    return high * 2**32 + low


@dataclass
class Kernel:
    start: int  # microseconds
    duration: int
    name: str = "MatMul"
    core: str = "AI_CORE"
    step: int | None = 5
    communicator: str | None = None
    megabytes: float = 8.0

    @property
    def instants(self):
        return set(range(self.start, self.start + self.duration))


def collective(kind, group, start, duration, count=0, prefix="hcom_{}_", **more):
    communicator = f"group_name_{group}" if isinstance(group, int) else group
    name = f"{prefix.format(kind)}_{str(vendor_id(communicator))[-3:]}_{count}_1"
    return Kernel(start, duration, name, "COMMUNICATION", communicator=communicator, **more)


def write_capture(folder, kernels, groups=None, degrees=None, rank=0, level="Level1", active=None, name=None):
    """`groups` maps a group's number to its label and ranks."""
    capture = folder / (name or f"host_{100 + rank}_20260101000000000_ascend_pt")
    output = capture / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    steps = list(dict.fromkeys(kernel.step for kernel in kernels))
    schedule = {"active": active or len(steps)}
    config = {"common_config": {"schedule": schedule}, "experimental_config": {"_profiler_level": level}}
    (capture / f"profiler_info_{rank}.json").write_text(json.dumps({"config": config}))
    table = {f"group_name_{n}": {"group_name": label, "global_ranks": r} for n, (label, r) in (groups or {}).items()}
    metadata = {"parallel_group_info": table, "distributed_args": degrees or {}}
    (capture / "profiler_metadata.json").write_text(json.dumps(metadata))
    header = ["Step Id", "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Input Shapes"]
    rows = [
        [
            each.step,
            each.name,
            each.name[:6],
            each.core,
            f"{EPOCH_US + each.start}.125\t",
            f"{each.duration}.0",
            '"2,3;3"',
        ]
        for each in kernels
    ]
    _write_csv(output / "kernel_details.csv", [row[steps == [None] :] for row in (header, *rows)])
    totals = [_totals(step, [each for each in kernels if each.step == step]) for step in steps]
    _write_csv(output / "step_trace_time.csv", [TOTALS_HEADER.split(","), *totals])
    if level != "Level0":
        (output / "communication.json").write_text(json.dumps(_operators(kernels)))
    return capture


def analyzed(*paths, **options):
    return analyze_paths(list(map(str, paths)), Options(**options))


def parts_us(job, rank=None, step=None):
    """The parts that are not zero."""
    steps = [s for each in job.ranks for s in each.steps if rank in (None, each.rank) and step in (None, s.number)]
    return {part: round(ms * 1000, 3) for part, ms in mean_parts(steps).items() if ms and part != "comp"}


def messages(job):
    return {notice.code: notice.message for notice in job.warnings}


def _write_csv(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def _totals(step, kernels):
    computing = set().union(*(each.instants for each in kernels if each.core in ("AI_CORE", "MIX_AIC")))
    communicating = set().union(*(each.instants for each in kernels if each.communicator))
    busy = computing | communicating
    span = max(busy) + 1 - min(busy)
    bubble = sum(each.duration for each in kernels if each.name.startswith("hcom_receive"))
    times = [len(each) for each in (computing, communicating - computing, communicating & computing, communicating)]
    return [6, step, *map(float, (*times, span - len(busy), span - bubble, bubble))]


def _operators(kernels):
    steps = {}
    for each in kernels:
        if each.communicator:
            section = steps.setdefault(f"step{each.step or ''}", {"collective": {}})["collective"]
            section[f"{each.name}@{vendor_id(each.communicator)}"] = {
                "Communication Time Info": {
                    "Start Timestamp(us)": EPOCH_US + each.start + 0.25,
                    "Elapse Time(ms)": each.duration / 1000,
                },
                "Communication Bandwidth Info": {
                    link: {"Transit Size(MB)": each.megabytes} for link in ("SDMA", "HCCS")
                },
            }
    return steps
