"""Renders `summary.json`."""

from typing import Any

import msgspec

from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.tables import communication, round_floats
from proflaunch.runs.manifest import FORMAT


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
        "stages": job.stage_figures,
        "ranks": [{"rank": rank, "stage": job.stages.get(rank), "mean": ms} for rank, ms in job.rank_means().items()],
    }
    return dict(round_floats(msgspec.to_builtins(content)))
