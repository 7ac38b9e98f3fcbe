"""The command that gives a file of measured rows to ND, with what the runs show filled in."""

import shlex
from collections.abc import Iterable, Sequence
from typing import TypeVar

from proflaunch.analysis.job.ranking import global_batch
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.nd_rows import Row, recompute_cell

T = TypeVar("T")

_ND = "python -m hyper_parallel.auto_parallel.sapp_nd.nd.run_nd -f hyper_v2 -y MODEL.yaml"


def nd_advice(jobs: Sequence[JobSummary], file: str, has_recompute: bool = False, first_stage: bool = False) -> str:
    """Returns the command, and notes on what it lacks. The last two arguments say how the file was written."""
    devices, batch = _shared(job.world_size for job in jobs), _shared(map(global_batch, jobs))
    mode = None if has_recompute else _shared(recompute_cell(Row("", job), []) for job in jobs)
    options = [
        f"-d {devices or 'DEVICES'}",
        *([f"-b {batch}"] if batch else []),
        *([f"--recompute {mode}"] if mode else []),
    ]
    lines = [
        "for ND, in the fork ttachon/hyper-parallel (upstream has no --real_csv; add -A A3 for that machine):",
        f"{_ND} {' '.join(options)} --real_csv {shlex.quote(file)} -o nd",
    ]
    if len({job.world_size for job in jobs} - {None}) > 1:
        lines.append("The runs differ in their number of devices, and ND takes one. Write a file for each number.")
    if not (mode or has_recompute):
        lines.append("ND assumes full recomputation. To give it each run's own: proflaunch compare --csv F --recompute")
    if not first_stage and any(job.dims.get("PP", 1) > 1 for job in jobs):
        lines.append(
            "ND estimates stage 0, and these rows average all stages. Use: proflaunch compare --csv F --stage0"
        )
    return "\n  ".join(lines)


def _shared(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
