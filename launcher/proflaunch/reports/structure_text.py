"""Renders each pipeline stage's structure for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import median_low

from proflaunch.analysis.parts import AXIS_NAMES
from proflaunch.analysis.rank.structure.work import LAYER
from proflaunch.analysis.run.wording import upper_first
from proflaunch.analysis.summaries import JobSummary, StageFigures
from proflaunch.ranges import format_ranges, name_numbers
from proflaunch.reports.tables import MIB

_HEAVY_FACTOR = 1.5  # a layer is listed as heavy if it takes more than this times the (lower) median


def stage_text(stage: StageFigures) -> str:
    """Returns the stage's main figures, for one line of the summary."""
    facts = [f"{len(stage.layers)} layers{' (inferred)' if stage.inferred else ''}"] if stage.layers else []
    if layer := stage.layer:
        times = {"forward": layer.forward_ms, "recomputation": layer.recompute_ms, "backward": layer.backward_ms}
        facts.append(f"a layer's {', '.join(_with_unit(times, 'ms'))}")
        facts += _heavy_layers(stage)
    if stage.peak_allocated_mib:
        facts.append(f"peak memory {stage.peak_allocated_mib:,.0f} MiB")
    return "; ".join(facts)


def structure_report(job: JobSummary) -> Iterator[str]:
    for stage in job.stage_figures:
        yield from _stage_lines(stage)
    yield from (f"  Not given: {text}." for text in missing_figures(job))


def missing_figures(job: JobSummary) -> Iterator[str]:
    """Yields the figures that the stages lack and the ranks that have no layers, each with the reason."""
    by_reason = defaultdict(list)
    for name, reason in dict.fromkeys(item for stage in job.stage_figures for item in stage.missing.items()):
        by_reason[reason].append(name.replace("_", " "))
    yield from (f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
    for reason in dict.fromkeys(rank.no_structure for rank in job.ranks if rank.no_structure and job.stage_figures):
        ranks = name_numbers("rank", (rank.rank for rank in job.ranks if rank.no_structure == reason))
        yield f"the layers of {ranks} ({reason})"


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
        yield from (f"  {upper_first(text)}" for text in _heavy_layers(stage))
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
        yield _row(AXIS_NAMES.get(f"{name}_wait", name), f"{axis.calls:g}", axis.nbytes and axis.nbytes / MIB, *axis_ms)


def _heavy_layers(stage: StageFigures) -> list[str]:
    typical = median_low(stage.layer_ms.values())
    heavy = {name: ms for name, ms in stage.layer_ms.items() if ms > _HEAVY_FACTOR * typical}
    return [f"heavier than the typical {typical:,.2f} ms: {', '.join(_with_unit(heavy, 'ms'))}"] if heavy else []


def _row(name: str, *cells: str | float | None) -> str:
    texts = ("" if cell is None else cell if isinstance(cell, str) else f"{cell:,.2f}" for cell in cells)
    return f"  {name:<18}{''.join(f'{text:>11}' for text in texts)}".rstrip()


def _with_unit(figures: Mapping[str, float | None], unit: str) -> list[str]:
    return [f"{name} {value:,.2f} {unit}" for name, value in figures.items() if value is not None]
