"""Counts the floating-point operations of a capture's matrix products, and works out the chip's peak."""

import math
import re
from itertools import islice
from statistics import median
from typing import IO

import numpy as np

from proflaunch.errors import TraceError
from proflaunch.traces.ascend.kernels import DATA_TYPES, INPUT_SHAPES, OUTPUT_SHAPES, TYPE, KernelTable
from proflaunch.traces.ascend.table import read_rows
from proflaunch.traces.timeline import MOST_FLOPS, Interner, Ints, Product, matching_names

_PRODUCT = re.compile(r"^MatMul(V\d)?$")
_TYPES = {"FLOAT": "fp32", "FLOAT16": "fp16", "BF16": "bf16"}
_CORES, _CORE_US, _CYCLES = "Block Dim", "aicore_time(us)", "aic_total_cycles"
_FLOPS_PER_CYCLE = 8192  # of one core, in 16 bits
_LONG_ENOUGH_US, _BLOCKS_READ = 50, 8


def count_flops(table: KernelTable) -> tuple[Ints, list[Product]]:
    """Returns each kernel's index into the list of products."""
    products, numbers = Interner({Product(): 0}), np.zeros(len(table.kernels), np.int32)
    if {TYPE, INPUT_SHAPES, OUTPUT_SHAPES, DATA_TYPES} <= table.extra_columns.keys():
        types, *columns = (table.extra_columns[name] for name in (TYPE, INPUT_SHAPES, OUTPUT_SHAPES, DATA_TYPES))
        rows = np.flatnonzero(matching_names(types.values, _PRODUCT)[types.index[table.kernels.row]])
        seen = Interner()
        cells = zip(*(each.index[table.kernels.row[rows]].tolist() for each in columns), strict=True)
        which = np.fromiter(map(seen.__getitem__, cells), np.int64, len(rows))
        texts = ([each.values[index] for each, index in zip(columns, key, strict=True)] for key in seen)
        numbers[rows] = np.array([products[_product(*each)] for each in texts], np.int32)[which]
    return numbers, list(products)


def _product(inputs: str, outputs: str, types: str) -> Product:
    """Counts one product's operations.

    The three sizes multiply to the square of m x k x n, however the matrices are transposed or tiled.
    """
    shapes = [*inputs.strip('"').split(";")[:2], outputs.strip('"').split(";")[0]]
    if len(shapes) < 3 or not all(re.fullmatch(r"[0-9]{1,10}(,[0-9]{1,10}){1,7}", shape) for shape in shapes):
        return Product()
    flops = 2 * math.isqrt(math.prod(int(size) for shape in shapes for size in shape.split(",")))
    dtype = _TYPES.get(types.split(";")[0].removeprefix("DT_"), "")
    return Product("gemm", float(flops), dtype) if 0 < flops < MOST_FLOPS else Product()


def read_peak_tflops(file: IO[bytes]) -> float | None:
    """Takes the number of cores and their clock from the first products that used them all. That needs core metrics."""
    measured: list[tuple[float, ...]] = []
    try:
        for rows in islice(read_rows(file, (TYPE, _CORES, _CORE_US, _CYCLES)), _BLOCKS_READ):
            chosen = rows.where(matching_names(rows.cells[TYPE].tolist(), _PRODUCT))
            measured += zip(*(chosen.numbers(name).tolist() for name in (_CORES, _CORE_US, _CYCLES)), strict=True)
    except TraceError:
        return None
    most = max((cores for cores, _, _ in measured), default=0)
    rates = [cycles / us for cores, us, cycles in measured if cores == most and us > _LONG_ENOUGH_US and cycles]
    return median(rates) * _FLOPS_PER_CYCLE / 1e6 if rates else None
