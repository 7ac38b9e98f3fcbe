"""Sums a rank's Work into the rows of `structure.csv` and the table of operators."""

import re
from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, cover, length_within, union
from proflaunch.analysis.rank.splitter import split
from proflaunch.analysis.rank.step_parts import NS_PER_MS, AttributedCalls, Priority, bounds, cover_of
from proflaunch.analysis.rank.structure.work import ELSEWHERE, Pieces, Work
from proflaunch.analysis.summaries import OperatorUse, SegmentRow, Structure
from proflaunch.traces.timeline import Interner, Ints, Mask, Memory, StepMark, Timeline, matching_names

_FUSED_MATMUL = re.compile(
    r"(?i)(all_?gather|all_?to_?allv?)\w*mat_?mul|mat_?mul\w*(reduce_?scatter|all_?reduce|all_?to_?all)"
)
_MATMUL = re.compile(r"(?i)mat_?mul|^Gemm|^aten::(linear|mm|addmm|bmm|baddbmm|_scaled_mm|_grouped_mm)$")
_GEMM_KERNEL = re.compile(r"(?i)gemm|nvjet|^Cijk_")
# Waits for the whole model's gradients, or for another stage, belong to no single layer.
_BETWEEN_SEGMENTS = ("dp_wait", "pp_wait")


class _Wait(NamedTuple):
    row: int
    column: str


def summarize_work(
    work: Work, timeline: Timeline, step_spans: list[StepMark], attributed: AttributedCalls, loading: Priority
) -> Structure:
    operators = work.operators = work.operators.rows(bounds(step_spans).contains(work.operators.start))
    is_fused = matching_names(timeline.texts, _FUSED_MATMUL)[operators.type]
    is_matmul = matching_names(timeline.texts, _MATMUL)[operators.type]
    is_matmul |= matching_names(timeline.names, _GEMM_KERNEL)[operators.name]
    step = bounds(step_spans).index_of(operators.start)

    def by_step(chosen: Mask) -> dict[int, float]:
        totals = np.bincount(step[chosen], operators.length[chosen], len(step_spans)) / NS_PER_MS
        return {window.number: ms for window, ms in zip(step_spans, totals.tolist(), strict=True)}

    return Structure(
        rows=_segment_rows(work, timeline, step_spans, attributed, loading),
        operators=_operator_table(work, timeline, np.array([window.number for window in step_spans])[step]),
        inferred=work.inferred,
        matmul_ms=by_step(is_matmul & ~is_fused),
        fused_matmul_ms=by_step(is_fused),
    )


def _segment_rows(
    work: Work, timeline: Timeline, step_spans: list[StepMark], attributed: AttributedCalls, loading: Priority
) -> list[SegmentRow]:
    """Returns the rows of every step, in order of start time."""
    steps = bounds(step_spans)
    if ELSEWHERE not in work.keys:
        work.keys.append(ELSEWHERE)
    pieces = work.pieces.rows(np.argsort(work.pieces.start, kind="stable"))
    runs = _runs(pieces, steps.index_of(pieces.start))
    compute, extents, waits = _spans_by_row(pieces), _spans_by_row(runs), _waits_by_row(work, pieces, attributed)
    priorities: list[Mapping[Any, IntervalSet]]
    priorities = [compute, waits] if len(timeline.device) else [waits, loading, compute]
    ms = {label: (ns / NS_PER_MS).tolist() for label, ns in split(*steps, priorities)[0].items()}
    waits_of_row = defaultdict(list)
    for wait, spans in waits.items():
        waits_of_row[wait.row].append(wait)
        extents[wait.row] = union([spans, extents.get(wait.row, spans)])
    cells = steps.index_of(work.operators.start) * len(work.keys) + work.operators.row
    counts = np.bincount(cells, minlength=len(step_spans) * len(work.keys)).reshape(len(step_spans), -1)
    memory = _memory_by_row(runs, steps, timeline.memory)
    rows = []
    for row, extent in extents.items():
        key, wall = work.keys[row], length_within(extent, *steps)
        if not wall.any():
            continue
        begins = extent.start.take(np.searchsorted(extent.end, steps.start, side="right"), mode="clip")
        for step in np.flatnonzero(wall).tolist():
            entry = SegmentRow(
                step_spans[step].number,
                *key,
                compute_ms=ms[row][step] if row in ms else 0.0,
                wall_ms=float(wall[step]) / NS_PER_MS,
                waits={wait.column: ms[wait][step] for wait in waits_of_row[row] if ms[wait][step]},
                operators=int(counts[step, row]),
            )
            entry.start_mib, entry.peak_mib, entry.end_mib = memory.get((step, row), (None, None, None))
            rows.append(((step, int(begins[step])), entry))
    return [entry for _, entry in sorted(rows, key=itemgetter(0))]


def _spans_by_row(pieces: Pieces) -> dict[int, IntervalSet]:
    order = np.argsort(pieces.row, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(pieces.row[order])) + 1) if len(order) else []
    return {int(pieces.row[group[0]]): cover(pieces.start[group], pieces.end[group]) for group in groups}


def _waits_by_row(work: Work, pieces: Pieces, attributed: AttributedCalls) -> dict[_Wait, IntervalSet]:
    """Assigns each wait within the model to the row that was computing when its collective began."""
    before = np.searchsorted(pieces.start, [call.time for call, _ in attributed], side="right") - 1
    elsewhere = work.keys.index(ELSEWHERE)
    spans: dict[_Wait, list[tuple[int, int]]] = defaultdict(list)
    for (call, attribution), row in zip(attributed, np.r_[pieces.row, elsewhere][before].tolist(), strict=True):
        spans[_Wait(elsewhere if attribution.column in _BETWEEN_SEGMENTS else row, attribution.column)] += call.spans
    return {label: cover_of(each) for label, each in spans.items()}


def _runs(pieces: Pieces, step: Ints) -> Pieces:
    """Merges consecutive pieces of the same row and step into runs."""
    if not len(pieces):
        return pieces
    first = np.flatnonzero(np.r_[True, (np.diff(pieces.row) != 0) | (np.diff(step) != 0)])
    runs = pieces.rows(first)
    runs.end = np.maximum.reduceat(pieces.end, first)
    return runs


def _memory_by_row(runs: Pieces, steps: IntervalSet, memory: Memory | None) -> dict[tuple[int, int], tuple[float, ...]]:
    """Returns start, peak and end MiB by step and row. Allocations count toward a run until the next run starts."""
    if not memory or not len(memory.time) or not len(runs.host_time):
        return {}
    runs = runs.rows(np.argsort(runs.host_time, kind="stable"))
    levels = np.r_[memory.initial_allocated_mib, memory.allocated_mib]
    edges = np.r_[np.searchsorted(memory.time, runs.host_time), len(memory.time)].tolist()
    found: dict[tuple[int, int], tuple[float, ...]] = {}
    for index, key in enumerate(zip(steps.index_of(runs.start).tolist(), runs.row.tolist(), strict=True)):
        during = levels[edges[index] : edges[index + 1] + 1]
        start, peak, _ = found.get(key, (float(during[0]), 0.0, 0.0))
        found[key] = start, max(peak, float(during.max())), float(during[-1])
    return found


def _operator_table(work: Work, timeline: Timeline, step: Ints) -> list[OperatorUse]:
    operators = work.operators
    locations = Interner()
    location = np.array([locations[key.segment, key.phase] for key in work.keys])[operators.row]
    shapes = operators.shapes if len(operators.shapes) else np.zeros_like(operators.name)
    group = np.zeros(len(operators), np.int64)
    # Pack the columns into one integer key, and renumber it before it can overflow.
    for each in (step - step.min(initial=2**62), location, operators.name, operators.type, shapes):
        group = group * (int(each.max(initial=0)) + 1) + each
        if group.max(initial=0) > 2**40:
            group = np.unique(group, return_inverse=True)[1]
    _, first, which = np.unique(group, return_index=True, return_inverse=True)
    calls, lengths = np.bincount(which).tolist(), np.bincount(which, operators.length).tolist()
    names, texts, by_number = timeline.names, timeline.texts, list(locations)
    return [
        OperatorUse(
            int(step[row]),
            by_number[location[row]][0],
            by_number[location[row]][1],
            names[operators.name[row]],
            texts[operators.type[row]],
            texts[shapes[row]],
            count,
            ns / NS_PER_MS,
        )
        for row, count, ns in zip(first.tolist(), calls, lengths, strict=True)
    ]
