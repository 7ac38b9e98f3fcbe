"""Reads the list of kernels that ran on the device, and classifies each as compute or communication."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import numpy as np

from proflaunch.errors import TraceError
from proflaunch.limits import check_steps
from proflaunch.traces.ascend.grid import Grid, IrregularError
from proflaunch.traces.ascend.table import Lines, Rows, read_lines, step_number
from proflaunch.traces.timeline import Columns, DeviceKind, Interner, Ints, Mask, column, matching_names

NO_STEP = -1
COMMUNICATION_CORE = "COMMUNICATION"
TYPE, INPUT_SHAPES, OUTPUT_SHAPES, DATA_TYPES = "Type", "Input Shapes", "Output Shapes", "Input Data Types"

_NAME, _CORE, _START, _DURATION, _STEP = "Name", "Accelerator Core", "Start Time(us)", "Duration(us)", "Step Id"
_COMMUNICATION_CORES = re.compile(rf"(?i)^\s*(HCCL|{COMMUNICATION_CORE})\s*$")
_COLLECTIVE = re.compile(r"^hcom_|(Aicpu|Aiv)Kernel_+\d{3}_\d+")
# Kernels that drive a collective. The collective usually has its own row, and then the driver is dropped.
_DRIVER = re.compile(r"(Aicpu|Aiv)Kernel$")
_SPREADSHEET_RESOLUTION_NS = 10_000  # a spreadsheet keeps 15 significant digits


@dataclass
class Kernels(Columns):
    kind: Ints = column()
    step: Ints = column()
    row: Ints = column()  # the row in the file, which also indexes `KernelTable.extra_columns`


@dataclass
class Texts:
    """A column of text, as an index into its distinct values."""

    values: list[str]
    index: Ints


@dataclass
class KernelTable:
    kernels: Kernels
    names: list[str]
    extra_columns: dict[str, Texts] = field(default_factory=dict)
    looks_rounded: bool = False


def read_kernel_table(file: IO[bytes], extra_columns: Sequence[str] = ()) -> KernelTable:
    """Reads kernel_details.csv, and those of `extra_columns`, such as Type and Input Shapes, that it has."""
    interners = {name: Interner() for name in (_NAME, _CORE, _STEP, *extra_columns)}
    indices: dict[str, list[Ints]] = {}
    starts, ends = [], []
    has_decimals = False
    for lines in read_lines(file, (_NAME, _CORE, _START, _DURATION), (_STEP, *extra_columns)):
        if block := _read_block(lines):
            starts.append(block.start)
            ends.append(block.start + block.duration)
            has_decimals |= not block.first_start.strip().isdigit()
            for name, (values, index) in block.texts.items():
                indices.setdefault(name, []).append(interners[name].numbers(values).take(index))
    if not starts:
        raise TraceError("it lists no kernel")
    texts = {name: Texts([each.strip() for each in interners[name]], np.concatenate(indices[name])) for name in indices}
    start = np.concatenate(starts)
    table = kernel_table(start, np.concatenate(ends), texts[_NAME], texts[_CORE])
    if steps := texts.get(_STEP):
        check_steps(len(set(steps.values) - {"", "N/A"}))
        numbers = np.array([NO_STEP if (number := step_number(each)) is None else number for each in steps.values])
        table.kernels.step = numbers[steps.index[table.kernels.row]]
    table.extra_columns = {name: texts[name] for name in extra_columns if name in texts}
    table.looks_rounded = not has_decimals and not (start % _SPREADSHEET_RESOLUTION_NS).any()
    return table


class _Block(NamedTuple):
    start: Ints
    duration: Ints
    first_start: str  # as it is written
    texts: dict[str, tuple[list[str], Ints]]


def _read_block(lines: Lines) -> _Block | None:
    if lines.delimiter == ",":
        with suppress(IrregularError):
            return _from_grid(Grid(lines.text, lines.width), lines.columns)
    rows = lines.rows()
    return _from_rows(rows) if rows else None


def _from_grid(grid: Grid, columns: dict[str, int]) -> _Block:
    start, duration = grid.timestamps(columns[_START]), grid.durations(columns[_DURATION])
    texts = {name: grid.texts(at) for name, at in columns.items() if name not in (_START, _DURATION)}
    return _Block(start, duration, grid.first(columns[_START]), texts)


def _from_rows(rows: Rows) -> _Block:
    start, duration, texts = rows.timestamps(_START), rows.nanoseconds(_DURATION), {}
    for name in rows.cells.keys() - {_START, _DURATION}:
        index = (values := Interner()).numbers(rows.cells[name].tolist())
        texts[name] = list(values), index
    return _Block(start, duration, rows.cells[_START][0], texts)


def kernel_table(start: Ints, end: Ints, name: Texts, core: Texts) -> KernelTable:
    is_driver = matching_names(name.values, _DRIVER).take(name.index)
    communicates = matching_names(core.values, _COMMUNICATION_CORES).take(core.index)
    communicates |= matching_names(name.values, _COLLECTIVE).take(name.index)
    kind = np.where(communicates, np.int8(DeviceKind.COMMUNICATION), np.int8(DeviceKind.COMPUTE))
    kernels = Kernels(start, end, name.index, kind, np.full(len(start), NO_STEP), np.arange(len(start), dtype=np.int32))
    kept = ~is_driver
    lone = np.flatnonzero(is_driver & communicates)
    kept[lone] = ~_overlaps_any(kernels.rows(lone), kernels.rows(communicates & ~is_driver))
    kept[_repeated(kernels.rows(communicates))] = False  # captures from 2023 list some twice
    if not kept.any():
        raise TraceError("it lists no kernel")
    return KernelTable(kernels if kept.all() else kernels.rows(kept), name.values)


def busy_ns(start: Ints, end: Ints) -> int:
    """Returns the length of the union of the intervals."""
    start, end = np.sort(start, kind="stable"), np.sort(end, kind="stable")
    return int((end - np.maximum(start, np.r_[start[:1], end[:-1]])).sum())


def _overlaps_any(these: Kernels, others: Kernels) -> Mask:
    begun = np.searchsorted(np.sort(others.start), these.end)
    return np.asarray(begun > np.searchsorted(np.sort(others.end), these.start, side="right"))


def _repeated(kernels: Kernels) -> Ints:
    ordered = kernels.rows(np.lexsort((kernels.end, kernels.start, kernels.name)))
    same = (np.diff(ordered.name) == 0) & (np.diff(ordered.start) == 0) & (np.diff(ordered.end) == 0)
    return np.compress(same, ordered.row[1:])
