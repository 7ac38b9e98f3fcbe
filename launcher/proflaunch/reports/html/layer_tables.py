"""Builds the tables of each pipeline stage's layers and memory."""

from collections import defaultdict
from collections.abc import Iterator

from proflaunch.analysis.summaries import StageFigures
from proflaunch.reports.blocks import HALF, SHORT_NAMES, Row, Table, figure

_STAGES_IN_A_TABLE = 8  # more would not fit on paper
_TIME, _LAYER, _MEMORY = "Time in a step, ms", "The median layer, for one micro-batch", "Memory, MiB"


def stage_tables(stages: list[StageFigures]) -> Iterator[Table]:
    """Yields tables with a column for each stage. A figure that no stage recorded has no row."""
    for first in range(0, len(stages), _STAGES_IN_A_TABLE):
        yield from _tables_of(stages[first : first + _STAGES_IN_A_TABLE], len(stages))


def _tables_of(stages: list[StageFigures], stage_count: int) -> Iterator[Table]:
    tables: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for index, stage in enumerate(stages):
        for heading, name, cell in _cells(stage):
            if cell:
                tables[heading].setdefault(name, [""] * len(stages))[index] = cell
    names = [f"Stage {each.stage}" if stage_count > 1 else f"Rank {each.rank}" for each in stages]
    for number, (heading, rows) in enumerate(tables.items()):
        shown = [Row(name, cells) for name, cells in rows.items()]
        yield Table(f"stages-{stages[0].stage}-{number}", [heading, *names], shown, style=HALF * (stage_count <= 3))


def layer_table(stages: list[StageFigures]) -> Table | None:
    rows = [
        Row(layer, [figure(ms)], f"stage {stage.stage}" if len(stages) > 1 else "", ms)
        for stage in stages
        for layer, ms in stage.layer_ms.items()
    ]
    return (
        Table("each-layer", ["All passes of one micro-batch", "ms"], rows, "", "comp_unsplit", SHORT_NAMES)
        if rows
        else None
    )


def _cells(stage: StageFigures) -> Iterator[tuple[str, str, str]]:
    for name, segment in stage.segments.items():
        yield _TIME, name, figure(segment.ms)
    yield _TIME, "matmuls", figure(stage.matmul_ms)
    yield _TIME, "matmuls fused with collectives", figure(stage.fused_matmul_ms or None)
    if layer := stage.layer:
        yield _LAYER, "forward, ms", figure(layer.forward_ms)
        yield _LAYER, "recomputation, ms", figure(layer.recompute_ms)
        yield _LAYER, "backward, ms", figure(layer.backward_ms)
        yield _LAYER, "kept for backward, MiB", figure(layer.kept_mib, 1)
        yield _LAYER, "added by recomputation, MiB", figure(layer.recompute_mib, 1)
    yield _MEMORY, "peak allocated", figure(stage.peak_allocated_mib, 1)
    yield _MEMORY, "peak reserved", figure(stage.peak_reserved_mib, 1)
    yield _MEMORY, "outside the allocator", figure(stage.outside_allocator_mib, 1)
    for name, segment in stage.segments.items():
        yield _MEMORY, f"{name}: at its start", figure(segment.start_mib, 1)
        yield _MEMORY, f"{name}: peak", figure(segment.peak_mib, 1)
