"""Reads what the structure analysis needs from a capture: each kernel's type and shapes, and the memory tables."""

import re
from typing import IO

import numpy as np

from proflaunch.traces.ascend.kernels import (
    DATA_TYPES,
    INPUT_SHAPES,
    OUTPUT_SHAPES,
    TYPE,
    KernelTable,
    read_kernel_table,
)
from proflaunch.traces.ascend.table import read_rows
from proflaunch.traces.timeline import DeviceRecords, Ints, Memory, Timeline, matching_names

MEMORY_FILE = "memory_record.csv"
ALLOCATIONS_FILE = "operator_memory.csv"

_COMPONENT, _TIME, _ALLOCATED, _RESERVED = "Component", "Timestamp(us)", "Total Allocated(MB)", "Total Reserved(MB)"
_NAME, _ALLOCATION_TIME = "Name", "Allocation Time(us)"
_TORCH, _WHOLE_PROCESS = "PTA", "APP"
_NOT_GIVEN = "N/A"
_NORMS = (re.compile("(?i)(rms|layer)_?norm$"), re.compile("(?i)(rms|layer)_?norm_?(backward|grad)$"))


def read_described_kernels(file: IO[bytes]) -> KernelTable:
    return read_kernel_table(file, (TYPE, INPUT_SHAPES, OUTPUT_SHAPES, DATA_TYPES))


def describe_kernels(timeline: Timeline, table: KernelTable, records: DeviceRecords, has_layer_marks: bool) -> None:
    """Adds kernel types and shapes to `records`. Level0 aims at low cost, so it gets them only with layer marks."""

    def add_texts(values: list[str], index: Ints) -> Ints:
        timeline.texts += ["" if value == _NOT_GIVEN else value.strip('"') for value in values]
        return np.asarray(index + (len(timeline.texts) - len(values)))

    types, shapes = table.extra_columns.get(TYPE), table.extra_columns.get(INPUT_SHAPES)
    is_level0 = bool(types and _NOT_GIVEN in types.values)
    timeline.detailed = has_layer_marks or not is_level0
    if not timeline.detailed:
        return
    if types and not is_level0:
        records.type = add_texts(types.values, types.index[table.kernels.row])
    else:  # at Level0 and in a database the name ends in the type
        records.type = add_texts([name.rpartition("_")[2] for name in table.names], table.kernels.name)
    if shapes:
        records.shapes = add_texts(shapes.values, shapes.index[table.kernels.row])


def read_memory(file: IO[bytes]) -> Memory | None:
    """Reads memory_record.csv, whose MB means 2**20 bytes."""
    torch_columns = []
    process_reserved: list[tuple[int, float]] = []
    for rows in read_rows(file, (_COMPONENT, _TIME, _ALLOCATED, _RESERVED)):
        torch_rows = rows.where(rows.cells[_COMPONENT] == _TORCH)
        torch_columns.append(
            (torch_rows.timestamps(_TIME), torch_rows.numbers(_ALLOCATED), torch_rows.numbers(_RESERVED))
        )
        process = rows.where(rows.cells[_COMPONENT] == _WHOLE_PROCESS)
        process_reserved += zip(process.timestamps(_TIME).tolist(), process.numbers(_RESERVED).tolist(), strict=True)
    if not any(len(times) for times, _, _ in torch_columns):
        return None
    time, allocated, reserved = map(np.concatenate, zip(*torch_columns, strict=True))
    order = np.argsort(time, kind="stable")
    memory = Memory(time[order], allocated[order], float(allocated[order[0]]), float(reserved.max()))
    if process_reserved:
        when, process_mib = min(process_reserved)
        then = order[max(0, int(np.searchsorted(memory.time, when, side="right")) - 1)]
        memory.outside_allocator_mib = process_mib - float(reserved[then])
    return memory


def read_norm_allocations(file: IO[bytes]) -> tuple[Ints, Ints]:
    """Returns the times at which forward norm operators allocated, and those at which backward ones did."""
    found: tuple[list[int], list[int]] = [], []
    for rows in read_rows(file, (_NAME, _ALLOCATION_TIME)):
        names, which = np.unique(rows.cells[_NAME], return_inverse=True)
        for times, pattern in zip(found, _NORMS, strict=True):
            norms = rows.where(matching_names(names.tolist(), pattern)[which])
            # Memory allocated before recording began has no allocation time.
            timed = norms.where(np.array([bool(cell.strip()) for cell in norms.cells[_ALLOCATION_TIME]], np.bool_))
            times += timed.timestamps(_ALLOCATION_TIME).tolist()
    return np.array(sorted(found[0]), np.int64), np.array(sorted(found[1]), np.int64)
