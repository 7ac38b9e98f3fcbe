"""Checks a capture on two Ascend NPUs: the five-minute check of docs/ascend.md."""

import json
import math
import re
from pathlib import Path

from gpu_check import EXAMPLES, require
from gpu_check.machine import Machine
from gpu_check.running import Job, Run, read_csv

_COMPLAINT = re.compile(r".*(\[ERROR\]|Invalid parameter|reset it).*")
_RANKS = 2


def jobs(machine: Machine) -> list[Job]:
    require(
        machine.torch_release >= (2, 5),
        f"the tensor-parallel example needs torch 2.5, and this is {machine.torch_version}.",
    )
    checks = {
        "npu_messages": _torch_npu_is_quiet,
        "npu_summary": _summary_is_whole,
        "npu_parts": _parts_are_found,
        "npu_communicators": _communicators_are_named,
        "npu_totals": _totals_agree,
    }
    overrides = ("+profile=npu_level1", "output.strict=true")
    return [Job("ascend", EXAMPLES / "tensor_parallel.py", checks, overrides=overrides, ranks=_RANKS, limit_s=420)]


def _torch_npu_is_quiet(run: Run) -> str:
    complaint = _COMPLAINT.search(run.ending.output)
    require(not complaint, f"torch_npu printed: {complaint and complaint[0][:200]}")
    return "the status is 0, and torch_npu printed no error"


def _summary_is_whole(run: Run) -> str:
    seen = run.require_steps(9, 10, 11)
    require(run.summary["clock"] == "device", seen)
    require(run.summary["dims"].get("MP") == 2, f"MP is {run.summary['dims'].get('MP')}, not 2")
    for code, message in run.warnings.items():
        require(not code.startswith(("ascend_", "npu_")), f"{message} [{code}]")
    return f"MP=2; {seen}"


def _parts_are_found(run: Run) -> str:
    for column in ("comp_fw", "comp_bw", "comp_opt", "mp_wait"):
        require(run.summary["mean"][column] > 0, f"{column} is 0")
    guessed = sorted({each["column"] for each in run.summary["communication"] if each["evidence"] == "inferred"})
    require(not guessed, f"{', '.join(guessed)} is inferred")
    return "forward, backward, optimizer and a tensor wait, with no wait inferred"


def _communicators_are_named(run: Run) -> str:
    table = json.loads(_captured(run, 0, "proflaunch_communicators.json").read_text())
    names = [name for name, group in table["groups"].items() if "mesh_tp" in group["labels"]]
    require(names, f"none of the communicators {sorted(table['groups'])} has the label mesh_tp")
    return f"mesh_tp is {names[0]}"


def _totals_agree(run: Run) -> str:
    for rank in range(_RANKS):
        rows = read_csv(_captured(run, rank, "ASCEND_PROFILER_OUTPUT/step_trace_time.csv"))
        theirs = {row["Step"].strip(): row for row in rows}
        for step, parts in run.detail(rank).items():
            require(str(step) in theirs, f"rank {rank}'s step_trace_time.csv has no step {step}")
            compute = sum(ms for column, ms in parts.items() if column.startswith("comp_"))
            waits = sum(ms for column, ms in parts.items() if column.endswith("_wait")) + parts["unclassified"]
            for column, ours in {"Computing": compute, "Communication(Not Overlapped)": waits}.items():
                wanted = float(theirs[str(step)][column]) / 1000
                require(
                    math.isclose(ours, wanted, rel_tol=0.001, abs_tol=0.005),  # each column is rounded
                    f"in step {step} of rank {rank}, {column} is {wanted:.3f} ms, and ours is {ours:.3f}",
                )
    return "compute and waits add up to step_trace_time.csv in each step of each rank"


def _captured(run: Run, rank: int, name: str) -> Path:
    found = sorted(run.results.glob(f"rank_{rank}/*_ascend_pt/{name}"))
    require(found, f"rank {rank}'s capture has no {name}")
    return found[0]
