"""Collects the columns of one category of events, batch after batch."""

from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from proflaunch.traces.timeline import Ints


@dataclass
class Rows:
    """One batch's events of one category. A sparse column has only the rows that it lists."""

    columns: dict[str, Ints]
    sparse: dict[str, tuple[Ints, Ints]] = field(default_factory=dict)


class EventTable:
    """Its arrays grow in place, and each is handed over once, so that no column is held twice."""

    def __init__(self) -> None:
        self._length = 0
        self._arrays: dict[str, array[Any]] = {}

    def extend(self, rows: Rows, numbers: dict[str, Ints]) -> None:
        """`numbers` has, for some columns, the trace's number for each of the batch's own."""
        for name, values in rows.columns.items():
            self._append(name, numbers[name][values] if name in numbers else values)
        for name, (which, values) in rows.sparse.items():
            self._append(name, numbers[name][values] if name in numbers else values)
            self._append(f"{name} rows", which + self._length)
        self._length += len(rows.columns["start"])

    def has(self, name: str) -> bool:
        return name in self._arrays

    def take(self, name: str) -> Ints:
        return np.asarray(self._arrays.pop(name, array("q")))

    def take_indices(self, name: str) -> Ints:
        values = self.take(name)
        return values.astype(_index_type(values), copy=False)

    def take_sparse(self, name: str) -> tuple[Ints, Ints]:
        return self.take(f"{name} rows"), self.take(name)

    def filled(self, name: str) -> Ints:
        """Takes a sparse column of indices, with 0 in the other rows."""
        rows, values = self.take_sparse(name)
        column = np.zeros(self._length, _index_type(values))
        column[rows] = values
        return column

    def _append(self, name: str, values: Ints) -> None:
        if name not in self._arrays:
            self._arrays[name] = array(values.dtype.char)
        self._arrays[name].frombytes(values.tobytes())


def _index_type(indices: Ints) -> type[np.signedinteger[Any]]:
    return np.int16 if indices.max(initial=0) < 2**14 else np.int32  # with room to add to an index
