"""Renders each pipeline stage's structure for the terminal."""

from collections.abc import Iterator, Mapping
from statistics import median_low

from proflaunch.analysis.rank.structure.work import LAYER
from proflaunch.analysis.summaries import JobSummary, StageFigures
from proflaunch.ranges import format_ranges, name_numbers
from proflaunch.reports.tables import MIB

_HEAVY_FACTOR = 1.5  # a layer is listed as heavy if it takes more than this times the (lower) median


def structure_report(job: JobSummary) -> Iterator[str]:
    for stage in job.stage_figures:
        yield from _stage_lines(stage)
    for what, reason in dict.fromkeys(item for stage in job.stage_figures for item in stage.missing.items()):
        yield f"  Not given: {what} ({reason})."
    for reason in dict.fromkeys(rank.no_structure for rank in job.ranks if rank.no_structure and job.stage_figures):
        ranks = name_numbers("rank", (rank.rank for rank in job.ranks if rank.no_structure == reason))
        yield f"  Not given: {ranks} ({reason})."


def _stage_lines(stage: StageFigures) -> Iterator[str]:
    numbers = [int(name.removeprefix(LAYER)) for name in stage.layers]
    counts = f": {len(numbers)} layers ({format_ranges(numbers)}), {stage.micro_batches} micro-batches"
    note = "; inferred" if stage.inferred else ""
    yield f"Stage {stage.stage}, on rank {stage.rank}{counts if numbers else ''}{note}"
    yield _row("segment", "ms", "start MiB", "peak MiB")
    for name, segment in stage.segments.items():
        if segment.ms is not None:
            yield _row(name, segment.ms, segment.start_mib, segment.peak_mib)
    if layer := stage.layer:
        times = {"forward": layer.forward_ms, "recompute": layer.recompute_ms, "backward": layer.backward_ms}
        memory = {"keeps": layer.kept_mib, "recomputation takes": layer.recompute_mib}
        yield f"  One layer, one micro-batch: {', '.join(_with_unit(times, 'ms') + _with_unit(memory, 'MiB'))}"
        typical = median_low(stage.layer_ms.values())
        if heavy := {name: ms for name, ms in stage.layer_ms.items() if ms > _HEAVY_FACTOR * typical}:
            yield f"  Heavier than the typical {typical:,.2f} ms: {', '.join(_with_unit(heavy, 'ms'))}"
    matmuls = {"matmul": stage.matmul_ms, "fused with collectives": stage.fused_matmul_ms or None}
    peaks = {
        "peak allocated": stage.peak_allocated_mib,
        "reserved": stage.peak_reserved_mib,
        "outside the allocator": stage.outside_allocator_mib,
    }
    yield f"  Totals: {', '.join([*_with_unit(matmuls, 'ms'), *_with_unit(peaks, 'MiB')])}"
    if stage.axes:
        yield _row("axis", "calls", "MiB", "total ms", "exposed", "overlapped", "shortest")
    for name, axis in stage.axes.items():
        axis_ms = (axis.total_ms, axis.exposed_ms, axis.overlapped_ms, axis.shortest_ms)
        yield _row(name, f"{axis.calls:g}", axis.nbytes and axis.nbytes / MIB, *axis_ms)


def _row(name: str, *cells: str | float | None) -> str:
    texts = ("" if cell is None else cell if isinstance(cell, str) else f"{cell:,.2f}" for cell in cells)
    return f"  {name:<12}{''.join(f'{text:>11}' for text in texts)}".rstrip()


def _with_unit(figures: Mapping[str, float | None], unit: str) -> list[str]:
    return [f"{name} {value:,.2f} {unit}" for name, value in figures.items() if value is not None]
