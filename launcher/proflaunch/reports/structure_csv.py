"""`structure.csv` and `operators.csv`."""

from collections import defaultdict

from proflaunch.analysis.parts import UNCLASSIFIED, WAITS
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.csv_text import to_csv

_WAITS = (*WAITS, UNCLASSIFIED)


def structure_files(job: JobSummary) -> dict[str, bytes]:
    return {"structure.csv": _structure_csv(job), "operators.csv": _operators_csv(job)} if job.stage_figures else {}


def _structure_csv(job: JobSummary) -> bytes:
    header = ["rank", "stage", "step", "micro_batch", "segment", "pass", "compute_ms", "wall_ms", *_WAITS]
    table: list[list[object]] = [[*header, "operators", "start_mib", "peak_mib", "end_mib", "inferred"]]
    for rank in job.ranks:
        labels = {step.number: step.label for step in rank.steps}
        for row in rank.structure.rows if rank.structure else ():
            times = (row.compute_ms, row.wall_ms, *(row.waits.get(column, 0.0) for column in _WAITS))
            place = [rank.rank, _stage(job, rank.rank), labels[row.step], row.micro_batch, row.segment, row.phase]
            memory = map(_cell, (row.start_mib, row.peak_mib, row.end_mib))
            inferred = str(bool(rank.structure and rank.structure.inferred)).lower()
            table.append([*place, *map(_cell, times), row.operators, *memory, inferred])
    return to_csv(table)


def _operators_csv(job: JobSummary) -> bytes:
    """For each stage's first rank, per step."""
    table: list[list[object]] = [["rank", "stage", "segment", "pass", "name", "type", "shapes", "calls", "time_ms"]]
    firsts = {figures.rank for figures in job.stage_figures}
    for rank in (rank for rank in job.ranks if rank.rank in firsts):
        totals: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
        steps = {step.number for step in job.averaged(rank)}
        for use in rank.structure.operators if rank.structure else ():
            if use.step in steps:
                total = totals[use.segment, use.phase, use.name, use.type, use.shapes]
                total[0] += use.calls / len(steps)
                total[1] += use.ms / len(steps)
        for texts, (calls, ms) in totals.items():
            table.append([rank.rank, _stage(job, rank.rank), *texts, f"{calls:g}", _cell(ms)])
    return to_csv(table)


def _stage(job: JobSummary, rank: int) -> int | None:
    return job.stages.get(rank, None if job.dims.get("PP", 1) > 1 else 0)


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"
