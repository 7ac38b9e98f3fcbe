"""Renders `summary.json`."""

from collections import Counter
from typing import Any

import msgspec

from proflaunch.analysis.causes import Explanation
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.tables import communication, round_floats
from proflaunch.runs.manifest import FORMAT

_TOP_KERNELS, _MOST_ROWS = 10, 128


def summary_json(job: JobSummary) -> bytes:
    return msgspec.json.format(msgspec.json.encode(summary_content(job))) + b"\n"


def summary_content(job: JobSummary) -> dict[str, Any]:
    content = {
        "format": FORMAT,
        "dims": job.dims,
        "inferred_dims": job.inferred_dims,
        "clock": job.clock,
        "world_size": job.world_size,
        "steps": job.averaged_steps,
        "run": job.run,
        "mean": job.mean,
        "idle_causes": job.idle_causes,
        "unprofiled_step_ms": job.unprofiled_step_ms,
        "near_window_ms": job.near_window_ms,
        "findings": job.findings,
        "hang": job.hang,
        "windows": job.windows,
        "slowdown": job.slowdown,
        "warnings": job.warnings,
        "communication": communication(job),
        "transfers": job.transfers,
        **_explanation(job.explanation),
        "stages": job.stage_figures,
        "ranks": [{"rank": rank, "stage": job.stages.get(rank), "mean": ms} for rank, ms in job.rank_means().items()],
    }
    return dict(round_floats(msgspec.to_builtins(content)))


def _explanation(tables: Explanation) -> dict[str, Any]:
    """kernels.csv has all kernels. The tables that grow with the job keep their largest rows, and are listed as cut."""
    content, seen = msgspec.structs.asdict(tables), Counter[tuple[str, int | None]]()
    content["kernels"] = []
    for row in tables.kernels:
        seen[row.level, row.stage] += 1
        if seen[row.level, row.stage] <= _TOP_KERNELS:
            content["kernels"].append(row)
    lists = {name: rows for name, rows in content.items() if isinstance(rows, list) and name != "kernels"}
    content |= {name: rows[:_MOST_ROWS] for name, rows in lists.items()}
    left_out = {name: len(getattr(tables, name)) - len(content[name]) for name in ("kernels", *lists)}
    return content | {"rows_left_out": {name: count for name, count in left_out.items() if count}}
