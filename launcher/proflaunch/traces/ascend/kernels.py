"""Reads the list of kernels that ran on the device, and classifies each as compute or communication."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from proflaunch.errors import TraceError
from proflaunch.limits import check_steps
from proflaunch.traces.ascend.table import Cells, read_rows, step_number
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
    starts, durations = [], []
    has_decimals = False
    for rows in read_rows(file, (_NAME, _CORE, _START, _DURATION), (_STEP, *extra_columns)):
        starts.append(rows.timestamps(_START))
        durations.append(rows.nanoseconds(_DURATION))
        has_decimals |= not rows.cells[_START][0].strip().isdigit()
        for name in interners.keys() & rows.cells.keys():
            indices.setdefault(name, []).append(_interned(interners[name], rows.cells[name]))
    if not starts:
        raise TraceError("it lists no kernel")
    texts = {name: Texts([each.strip() for each in interners[name]], np.concatenate(indices[name])) for name in indices}
    start = np.concatenate(starts)
    table = kernel_table(start, start + np.concatenate(durations), texts[_NAME], texts[_CORE])
    if steps := texts.get(_STEP):
        check_steps(len(set(steps.values) - {"", "N/A"}))
        numbers = np.array([NO_STEP if (number := step_number(each)) is None else number for each in steps.values])
        table.kernels.step = numbers[steps.index[table.kernels.row]]
    table.extra_columns = {name: texts[name] for name in extra_columns if name in texts}
    table.looks_rounded = not has_decimals and not (start % _SPREADSHEET_RESOLUTION_NS).any()
    return table


def kernel_table(start: Ints, end: Ints, name: Texts, core: Texts) -> KernelTable:
    is_driver = matching_names(name.values, _DRIVER)[name.index]
    communicates = matching_names(core.values, _COMMUNICATION_CORES)[core.index]
    communicates |= matching_names(name.values, _COLLECTIVE)[name.index]
    kind = np.where(communicates, DeviceKind.COMMUNICATION, DeviceKind.COMPUTE).astype(np.int8)
    kernels = Kernels(start, end, name.index, kind, np.full(len(start), NO_STEP), np.arange(len(start)))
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


def _interned(interner: Interner, cells: Cells) -> Ints:
    listed = cells.tolist()
    if listed[0] == listed[-1] and listed.count(listed[0]) == len(listed):  # true of most blocks of Step Id
        return np.full(len(listed), interner[listed[0]], np.int32)
    return np.fromiter(map(interner.__getitem__, listed), np.int32, len(listed))
