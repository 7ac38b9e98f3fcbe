"""Checks that the figures in a stored summary are plausible, so that no edited one can crash the analysis."""

import math
from collections.abc import Iterable

from proflaunch.analysis.causes import KEY_LENGTHS, Total
from proflaunch.analysis.job.reduced.collectives import COLUMNS
from proflaunch.analysis.parts import PARTS
from proflaunch.analysis.rank.structure.work import LAYER
from proflaunch.analysis.summaries import (
    RankSummary,
    Step,
    Structure,
)
from proflaunch.errors import DamagedError
from proflaunch.limits import LARGEST_NUMBER, MOST_RANKS
from proflaunch.runs.validation import check_numbers

_PARTS = set(PARTS)
IMPLAUSIBLE = "its figures are not those of a profile"
_LARGEST_AMOUNT = 1e30
_SMALLEST_FIGURE = 1e-30  # far below what rounding leaves of a nanosecond; dividing by less would overflow


def check_summary(name: str, summary: RankSummary) -> None:
    """Checks that the values are plausible. The checksum cannot, as whoever edits a summary can edit the manifest."""
    layout, numbers = summary.layout, {step.number for step in summary.steps}
    places = [summary.rank, layout.stage or 0, *layout.pipeline_peers, *summary.coordinates.values()]
    check_numbers(name, [summary.world_size or 0, *places], highest=MOST_RANKS)
    check_numbers(name, [*layout.stated.values(), *layout.inferred.values()], highest=MOST_RANKS)
    if not (
        summary.steps
        and 0 not in (*layout.stated.values(), *layout.inferred.values())
        and _are_in_range([summary.unprofiled_step_ms, summary.causes.peak_tflops])
        and all(map(_is_valid_step, summary.steps))
        and are_valid_totals(summary.causes.totals, numbers)
        and (summary.structure is None or _is_valid_structure(summary.structure, numbers))
    ):
        raise DamagedError(name, IMPLAUSIBLE)


def _is_valid_step(step: Step) -> bool:
    figures = [step.number, step.time, step.starved_ms, *step.parts.values(), *step.idle_causes.values()]
    for source in step.sources:
        figures += (source.ms, source.hidden_ms, source.calls, source.waits, source.shortest_ms or 0)
        figures.append(min(source.nbytes, LARGEST_NUMBER))
    for kernel in step.unknown_kernels.values():
        figures += (kernel.calls - 1, kernel.ms, abs(kernel.ms_before_end))
        figures += (figure for ms, before_end in kernel.first_calls for figure in (ms, abs(before_end)))
    adds_up = abs(sum(step.parts.values()) - step.time) <= 1e-3 + 1e-6 * step.time
    has_known_names = all(source.column in COLUMNS for source in step.sources) and _PARTS.issuperset(step.parts)
    return adds_up and has_known_names and _are_in_range(figures)


def are_valid_totals(rows: Iterable[Total], steps: set[int]) -> bool:
    figures, amounts, numbers = [], [], []
    for row in rows:
        if len(row.key) != KEY_LENGTHS.get(row.table, len(row.key)) or not len(row.calls) == len(row.ms) == len(
            row.steps
        ):
            return False
        figures += row.calls + row.ms + row.part_ms
        amounts += row.amount
        numbers += row.steps
    return steps.issuperset(numbers) and _are_in_range(figures) and _are_in_range(amounts, _LARGEST_AMOUNT)


def _is_valid_structure(structure: Structure, steps: set[int]) -> bool:
    rows = structure.rows
    layers = {row.segment.removeprefix(LAYER) for row in rows if row.segment.startswith(LAYER)}
    figures = [abs(each) for row in rows for each in (row.compute_ms, row.wall_ms, row.micro_batch or 0)]
    figures += [abs(each) for row in rows for each in (row.start_mib, row.peak_mib, row.end_mib) if each]
    figures += [*structure.matmul_ms.values(), *structure.fused_matmul_ms.values()]
    figures += [each for use in structure.operators for each in (use.calls, use.ms)]
    are_numbered = all(layer.isdecimal() and len(layer) < 16 for layer in layers)
    return are_numbered and steps.issuperset(row.step for row in rows) and _are_in_range(figures)


def _are_in_range(values: Iterable[float | None], largest: float = LARGEST_NUMBER) -> bool:
    given = list(filter(None, values))
    return not given or (min(given) >= _SMALLEST_FIGURE and max(given) <= largest and not math.isnan(sum(given)))
