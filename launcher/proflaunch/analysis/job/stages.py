"""Computes each pipeline stage's time, memory and communication, from the first profiled rank in the stage."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, median

from proflaunch.analysis.job.reduced.ranks import ReducedRanks
from proflaunch.analysis.rank.structure.work import BACKWARD, EMBEDDING, FORWARD, LAYER, LOSS, OPTIMIZER, RECOMPUTE
from proflaunch.analysis.summaries import (
    AxisFigures,
    CommunicationRow,
    JobSummary,
    LayerFigures,
    RankSummary,
    SegmentFigures,
    SegmentRow,
    StageFigures,
    Step,
    Structure,
)

SEGMENTS = (EMBEDDING, FORWARD, LOSS, BACKWARD, OPTIMIZER)


def stage_figures(job: JobSummary, reduced: ReducedRanks) -> list[StageFigures]:
    """Also gives each stage's first rank its `structure` again, for the tables of operators."""
    figures: dict[int, StageFigures] = {}
    for rank in job.ranks:
        stage = job.stages.get(rank.rank, 0)
        if stage in figures or rank.rank not in reduced.with_structure or not (steps := job.averaged(rank)):
            continue
        rank.structure = reduced.whole(rank.rank).structure
        if rank.structure:
            figures[stage] = _rank_figures(stage, rank, rank.structure, steps)
            if rank.rank not in job.stages and job.dims.get("PP", 1) > 1:
                reason = f"rank {rank.rank}'s stage is unknown, so it is shown as stage 0"
                figures[stage].missing = rank.structure.missing | {"the other stages": reason}
    return [figures[stage] for stage in sorted(figures)]


def _rank_figures(stage: int, rank: RankSummary, structure: Structure, steps: list[Step]) -> StageFigures:
    numbers = {step.number for step in steps}
    rows = [row for row in structure.rows if row.step in numbers]
    in_layers = [row for row in rows if row.segment.startswith(LAYER)]
    by_layer = defaultdict(list)
    for row in in_layers:
        by_layer[row.segment].append(row)
    layers = sorted(by_layer, key=lambda name: int(name.removeprefix(LAYER)))
    batches = [row.micro_batch for row in in_layers if row.micro_batch is not None]
    return StageFigures(
        stage=stage,
        rank=rank.rank,
        inferred=structure.inferred,
        layers=layers,
        micro_batches=max(batches) + 1 if batches else None,
        segments={name: _segment_figures(name, rows, len(steps)) for name in SEGMENTS},
        layer=_median_layer(in_layers) if in_layers else None,
        layer_ms={name: _micro_batch_ms(by_layer[name]) for name in layers},
        matmul_ms=fmean(structure.matmul_ms.get(number, 0.0) for number in numbers),
        fused_matmul_ms=fmean(structure.fused_matmul_ms.get(number, 0.0) for number in numbers),
        peak_allocated_mib=structure.peak_allocated_mib,
        peak_reserved_mib=structure.peak_reserved_mib,
        outside_allocator_mib=structure.outside_allocator_mib,
        axes=_axis_figures(steps, on_device=rank.clock == "device"),
        missing=structure.missing,
    )


def _segment_of(row: SegmentRow) -> str | None:
    if row.segment in (EMBEDDING, LOSS, OPTIMIZER):
        return row.segment
    return {FORWARD: FORWARD, RECOMPUTE: BACKWARD, BACKWARD: BACKWARD}.get(row.phase)


def _segment_figures(name: str, rows: list[SegmentRow], steps: int) -> SegmentFigures:
    rows = [row for row in rows if _segment_of(row) == name]
    if not rows:
        return SegmentFigures()
    # start_mib is from the last step: a step's first optimizer row is the tail of the previous step's update.
    in_last = [row for row in rows if row.step == rows[-1].step]
    peaks = [row.peak_mib for row in rows if row.peak_mib is not None]
    return SegmentFigures(sum(row.compute_ms for row in rows) / steps, in_last[0].start_mib, max(peaks, default=None))


def _median_layer(rows: list[SegmentRow]) -> LayerFigures:
    def time(phase: str) -> float | None:
        return _median(row.compute_ms for row in rows if row.phase == phase)

    def growth(phase: str) -> float | None:
        chosen = (row for row in rows if row.phase == phase)
        return _median(
            row.end_mib - row.start_mib for row in chosen if row.end_mib is not None and row.start_mib is not None
        )

    return LayerFigures(time(FORWARD), time(RECOMPUTE), time(BACKWARD), growth(FORWARD), growth(RECOMPUTE))


def _micro_batch_ms(rows: list[SegmentRow]) -> float:
    totals: dict[tuple[int, int | None], float] = defaultdict(float)
    for row in rows:
        totals[row.step, row.micro_batch] += row.compute_ms
    return median(totals.values())


def _median(values: Iterable[float]) -> float | None:
    listed = list(values)
    return median(listed) if listed else None


def _axis_figures(steps: list[Step], on_device: bool) -> dict[str, AxisFigures]:
    by_axis: dict[str, list[CommunicationRow]] = defaultdict(list)
    for step in steps:
        for row in step.sources:
            by_axis[row.column.removesuffix("_wait")].append(row)
    figures = {}
    for axis, rows in sorted(by_axis.items()):
        calls, nbytes, exposed, hidden = (
            sum(getattr(row, name) for row in rows) / len(steps) for name in ("calls", "nbytes", "ms", "hidden_ms")
        )
        shortest = min(filter(None, (row.shortest_ms for row in rows)), default=None)
        figures[axis] = AxisFigures(
            calls, nbytes or None, exposed + hidden, exposed, hidden if on_device else None, shortest
        )
    return figures
