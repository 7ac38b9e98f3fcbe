"""Reads columns of regular CSV rows straight from their bytes, with no Python object for most cells.

This is the fast way through a long kernel list. It declines anything unusual, which table.py then reads or reports.
pyarrow and Polars are no faster on one core, and are large: see docs/benchmarks.md.
"""

from collections import defaultdict
from itertools import count

import msgspec
import numpy as np
from numpy.typing import NDArray

from proflaunch.traces.arrays import numbered, packed
from proflaunch.traces.timeline import Ints
from proflaunch.traces.times import EPOCH_TEXT_LENGTH, MAX_TIME_US, usual_epoch_times

_COMMA, _QUOTE, _NEWLINE, _SPACE = b',"\n '
_WIDEST = 128  # bytes of a cell that is copied in bulk
_KEPT_BYTES = np.tri(_WIDEST + 1, _WIDEST, -1, np.uint8) * np.uint8(255)  # row n masks all but the first n


class IrregularError(Exception):
    """The rows, or a column's cells, are not as the profiler writes them."""


class Grid:
    """Lines that each have `width` cells, with commas between them."""

    def __init__(self, lines: str, width: int) -> None:
        if "\0" in lines:
            raise IrregularError
        self._bytes = b"".join((b"\n", lines.encode(), b"" if lines.endswith("\n") else b"\n", bytes(_WIDEST)))
        codes = np.frombuffer(self._bytes, np.uint8)
        is_newline = codes == _NEWLINE
        is_edge = is_newline | (codes == _COMMA)
        if '"' in lines:
            is_edge[_quoted(codes)] = False
        self._edges, self._width = np.flatnonzero(is_edge), width
        rows = np.count_nonzero(is_newline) - 1
        if len(self._edges) != rows * width + 1 or not is_newline[self._edges[::width]].all():
            raise IrregularError

    def first(self, column: int) -> str:
        return self._bytes[self._edges[column] + 1 : self._edges[column + 1]].decode()

    def timestamps(self, column: int) -> Ints:
        """Parses epoch microseconds into nanoseconds."""
        times, is_usual = usual_epoch_times(self._padded(*self._cells(column), EPOCH_TEXT_LENGTH))
        if not is_usual.all():
            raise IrregularError
        return times

    def durations(self, column: int) -> Ints:
        """Parses microseconds into nanoseconds, by making one JSON list of the cells."""
        start, length = self._cells(column)
        if (longest := int(length.max())) >= _WIDEST:
            raise IrregularError
        codes = self._padded(start, length, longest + 1)
        codes += (codes == 0) * np.uint8(_SPACE)
        codes[:-1, -1] = _COMMA
        try:
            numbers = msgspec.json.decode(b"[%b]" % codes.tobytes(), type=list[float])
        except msgspec.DecodeError as error:
            raise IrregularError from error
        values = packed("d", numbers)
        if len(values) != len(start) or values.min() < 0 or values.max() >= MAX_TIME_US:
            raise IrregularError
        return np.asarray(np.rint(values * 1000), np.int64)

    def texts(self, column: int) -> tuple[list[str], Ints]:
        """Returns the distinct texts in the order of their first rows, and each row's index into them."""
        start, length = self._cells(column)
        numbers: dict[bytes, int] = defaultdict(count().__next__)
        if (longest := int(length.max())) > _WIDEST:
            spans = zip(start.tolist(), length.tolist(), strict=True)
            index = numbered([self._bytes[at : at + size] for at, size in spans], numbers)
        else:
            size = max(longest, 8)
            cells = self._padded(start, length, size).view(f"S{size}").ravel()
            keys = cells.view(np.uint64) if size == 8 else cells  # numbers compare faster
            is_new = np.ones(len(cells), np.bool_)  # in most columns, most rows repeat the one before
            is_new[1:] = keys[1:] != keys[:-1]
            index = numbered(cells[is_new].tolist(), numbers).take(np.cumsum(is_new) - 1)
        texts = b"\n".join(numbers).decode().split("\n")
        return [_unquoted(text) if text[:1] == '"' else text for text in texts], index

    def _cells(self, column: int) -> tuple[Ints, Ints]:
        """Returns the offset and the length of each row's cell."""
        start = self._edges[column : -1 : self._width] + 1
        return start, self._edges[column + 1 :: self._width] - start

    def _padded(self, start: Ints, length: Ints, size: int) -> NDArray[np.uint8]:
        """Returns a row of `size` bytes for each cell, which is cut or filled with zeros."""
        from_each_offset = np.ndarray((len(self._bytes) - size + 1,), f"V{size}", self._bytes, strides=(1,))
        codes = from_each_offset[start].view(np.uint8).reshape(-1, size)
        if length.min() < size:
            codes &= np.ascontiguousarray(_KEPT_BYTES[:, :size]).take(length, axis=0, mode="clip")
        return codes


def _quoted(codes: NDArray[np.uint8]) -> Ints:
    """Returns the offsets of the bytes within quotes."""
    quotes = np.flatnonzero(codes == _QUOTE)
    if len(quotes) % 2 or not np.isin(codes[quotes[::2] - 1], (_COMMA, _NEWLINE, _QUOTE)).all():
        raise IrregularError  # a quote that is left open, or one within a cell, where it is plain text
    lengths = quotes[1::2] - quotes[::2]
    return np.asarray(np.arange(lengths.sum()) + np.repeat(quotes[1::2] - np.cumsum(lengths), lengths))


def _unquoted(cell: str) -> str:
    inside, _, after = cell[1:].rpartition('"')
    return inside.replace('""', '"') + after
