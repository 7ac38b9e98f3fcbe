"""Builds the rows of the HTML report's tables. A value that was not recorded is None."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from proflaunch.analysis.parts import IDLE
from proflaunch.analysis.rank.axes import INFERRED
from proflaunch.analysis.summaries import AxisTransfer, CommunicationRow, JobSummary, StageFigures
from proflaunch.reports.causes_text import main_idle_causes
from proflaunch.reports.part_names import PART_NAMES
from proflaunch.reports.tables import operator_uses

_OPERATORS_SHOWN = 12


class PartRow(NamedTuple):
    part: str
    ms: float
    least: float  # the lowest and highest of the ranks' means
    most: float
    note: str


class AxisRow(NamedTuple):
    column: str
    sources: list[CommunicationRow]
    transfer: AxisTransfer | None


class StageRow(NamedTuple):
    name: str
    unit: str
    values: list[float | None]  # by stage


class OperatorRow(NamedTuple):
    name: str
    phase: str
    ms_per_call: float
    share: float


def part_rows(job: JobSummary) -> list[PartRow]:
    means = job.rank_means().values()
    rows = []
    for part in PART_NAMES:
        by_rank = [mean[part] for mean in means]
        if round(max(by_rank), 3):
            rows.append(PartRow(part, job.mean[part], min(by_rank), max(by_rank), _note(job, part)))
    return rows


def axis_rows(job: JobSummary) -> list[AxisRow]:
    transfers = {each.column: each for each in job.transfers}
    return [
        AxisRow(column, [source for source in job.sources if source.column == column], transfers.get(column))
        for column in dict.fromkeys(source.column for source in job.sources)
    ]


def stage_rows(stages: list[StageFigures]) -> dict[str, list[StageRow]]:
    """Returns the rows of each table about the stages, by the table's heading."""
    rows: dict[str, dict[tuple[str, str], list[float | None]]] = defaultdict(dict)
    for index, stage in enumerate(stages):
        for heading, name, unit, value in _stage_cells(stage):
            rows[heading].setdefault((name, unit), [None] * len(stages))[index] = value
    return {heading: [StageRow(*key, values) for key, values in each.items()] for heading, each in rows.items()}


def missing_figures(stages: list[StageFigures]) -> dict[str, list[str]]:
    """Returns the names of the figures that were not recorded, grouped by the reason."""
    figures = defaultdict(list)
    for figure, reason in dict.fromkeys(pair for stage in stages for pair in stage.missing.items()):
        figures[reason].append(figure.replace("_", " "))
    return figures


def costliest_operators(job: JobSummary) -> list[OperatorRow]:
    """Returns the operators with the most time in total, over the first rank of each stage."""
    ms: dict[tuple[str, str], float] = defaultdict(float)
    calls: dict[tuple[str, str], int] = defaultdict(int)
    for _, _, use in operator_uses(job):
        ms[use.name, use.phase] += use.ms
        calls[use.name, use.phase] += use.calls
    total = sum(ms.values())
    costliest = sorted((key for key in ms if ms[key] and calls[key]), key=lambda key: -ms[key])[:_OPERATORS_SHOWN]
    return [OperatorRow(*key, ms[key] / calls[key], ms[key] / total) for key in costliest]


def _note(job: JobSummary, part: str) -> str:
    if part == IDLE:
        return ", ".join(f"{cause} {ms:,.3f}" for cause, ms in main_idle_causes(job).items())
    inferred = sum(source.ms for source in job.sources if source.column == part and source.evidence == INFERRED)
    if not inferred:
        return ""
    return "axis inferred" if inferred > 0.999 * job.mean[part] else f"axis inferred for {inferred:,.3f}"


def _stage_cells(stage: StageFigures) -> Iterator[tuple[str, str, str, float | None]]:
    for name, segment in stage.segments.items():
        yield "Time in a step", name, "ms", segment.ms
    yield "Time in a step", "matrix products", "ms", stage.matmul_ms
    yield "Time in a step", "products fused with other work", "ms", stage.fused_matmul_ms
    layer, heading = stage.layer, "The median layer, for one micro-batch"
    yield heading, "forward", "ms", layer.forward_ms if layer else None
    yield heading, "recomputation", "ms", layer.recompute_ms if layer else None
    yield heading, "backward", "ms", layer.backward_ms if layer else None
    yield heading, "kept for backward", "MiB", layer.kept_mib if layer else None
    yield heading, "added by recomputation", "MiB", layer.recompute_mib if layer else None
    yield "Memory", "peak allocated", "MiB", stage.peak_allocated_mib
    yield "Memory", "peak reserved", "MiB", stage.peak_reserved_mib
    yield "Memory", "outside the allocator", "MiB", stage.outside_allocator_mib
    for name, segment in stage.segments.items():
        yield "Memory", f"{name}: at its start", "MiB", segment.start_mib
        yield "Memory", f"{name}: peak", "MiB", segment.peak_mib
