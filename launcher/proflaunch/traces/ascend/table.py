"""Reads selected columns of an Ascend CSV file, as the profiler wrote it or as a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from proflaunch.errors import TraceError
from proflaunch.limits import EVENT_BYTES
from proflaunch.traces.timeline import Ints, Mask
from proflaunch.traces.times import EPOCH_TEXT_LENGTH, MAX_TIME_US, usual_epoch_times

Cells = NDArray[Any]  # of str

_CHARACTERS_AT_ONCE = 1 << 19
_HEADER_WITHIN_LINES = 20
_DELIMITERS = ",;\t|"
_FILLER = _DELIMITERS + ' "\r\n\x1a\xa0'
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})*")
_DOTTED_THOUSANDS = re.compile(r"0|-?[1-9]\d{0,2}(\.\d{3})*")
_FRACTION = re.compile(r"-?\d+\.\d+")
USE_ORIGINAL = "Use the file as the profiler wrote it"


@dataclass
class Rows:
    """Some rows of a table, by column."""

    cells: dict[str, Cells]
    delimiter: str

    def where(self, chosen: Mask) -> "Rows":
        return Rows({name: cells[chosen] for name, cells in self.cells.items()}, self.delimiter)

    def nanoseconds(self, column: str, signed: bool = False) -> Ints:
        """Converts a column of durations in microseconds to nanoseconds."""
        return np.rint(self.numbers(column, signed) * 1000).astype(np.int64)

    def numbers(self, column: str, signed: bool = False) -> NDArray[np.float64]:
        if self.delimiter != ",":
            self._check_no_dotted_thousands(column)
        values = _plain_numbers(self.cells[column])
        if values is None:
            values = np.array([_number(cell, column) for cell in self._with_decimal_points(column)], np.float64)
        if (wrong := ~((signed | (values >= 0)) & (np.abs(values) < MAX_TIME_US))).any():
            raise _unusable_cell(self.cells[column][wrong][0], column)
        return values

    def timestamps(self, column: str) -> Ints:
        return epoch_nanoseconds(self.cells[column], column)

    def check_unrounded(self, column: str) -> None:
        """Raises if a spreadsheet has rounded a cell to a form like 1.2E+03. Nothing else checks the small tables."""
        for cell in self.cells[column]:
            if "E+" in cell.upper():
                _exact_nanoseconds(cell, column)

    def _check_no_dotted_thousands(self, column: str) -> None:
        """Raises if 75.175 may mean 75175, as in locales with a decimal comma, which use another delimiter."""
        cells = [cell.strip() for cell in self.cells[column]]
        first = next((cell for cell in cells if "." in cell), None)
        if first and all(map(_DOTTED_THOUSANDS.fullmatch, cells)) and not any(map(self._has_fractions, self.cells)):
            raise _may_be_thousands(first, column)

    def _has_fractions(self, column: str) -> bool:
        """Returns whether the column has a point that can only be a decimal point."""
        cells = (cell.strip() for cell in self.cells[column])
        return any(_FRACTION.fullmatch(cell) and not _DOTTED_THOUSANDS.fullmatch(cell) for cell in cells)

    def _with_decimal_points(self, column: str) -> list[str]:
        cells = [cell.strip() for cell in self.cells[column]]
        if first := next((cell for cell in cells if "," in cell), None):
            may_be_thousands = self.delimiter != ";" and all(map(_GROUPED_THOUSANDS.fullmatch, set(cells) - {"0"}))
            if may_be_thousands or any("." in cell for cell in cells):
                raise _may_be_thousands(first, column)
        return [cell.replace(",", ".") for cell in cells]


def _may_be_thousands(cell: str, column: str) -> TraceError:
    return TraceError(f"{cell!r} under {column} may hold a thousands separator. {USE_ORIGINAL}, or remove them")


@dataclass
class Lines:
    """Some lines of a table, not yet split into cells."""

    text: str
    delimiter: str
    width: int  # the number of cells in the header
    columns: dict[str, int]  # the position of each column that is wanted

    def rows(self) -> Rows | None:
        """Returns None if the lines are all empty."""
        if not (lines := [line for line in self.text.split("\n") if line.lstrip(_FILLER)]):
            return None
        positions = list(self.columns.values())
        try:
            table = np.loadtxt(lines, object, None, self.delimiter, usecols=positions, ndmin=2, quotechar='"')
        except ValueError as error:
            shortest = min(lines, key=lambda line: line.count(self.delimiter)).strip()
            raise TraceError(f"the row {shortest[:60]!r} is cut short. {USE_ORIGINAL}") from error
        return Rows(dict(zip(self.columns, table.T, strict=True)), self.delimiter)


def read_rows(file: IO[bytes], required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Rows]:
    """Yields a few thousand rows at a time. An optional column that the file lacks is left out."""
    return filter(None, map(Lines.rows, read_lines(file, required, optional)))


def read_lines(file: IO[bytes], required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Lines]:
    text = io.TextIOWrapper(file, "utf-8-sig", "replace")
    delimiter, header = _find_header(text, required)
    columns = {name: header.index(_normalized(name)) for name in (*required, *optional) if _normalized(name) in header}
    if twice := next((name for name in columns if header.count(_normalized(name)) > 1), None):
        raise TraceError(f"it has two columns named {twice}. {USE_ORIGINAL}")
    while block := text.read(_CHARACTERS_AT_ONCE) + _read_line(text):
        yield Lines(block, delimiter, len(header), columns)


def epoch_nanoseconds(cells: Sequence[str] | Cells, column: str) -> Ints:
    """Parses epoch microseconds into exact nanoseconds. A float64 would resolve only a quarter of a microsecond."""
    codes = np.array(cells, f"U{EPOCH_TEXT_LENGTH}").view(np.uint32).reshape(-1, EPOCH_TEXT_LENGTH)
    times, is_usual = usual_epoch_times(codes)
    for row in np.flatnonzero(~is_usual).tolist():
        times[row] = _exact_nanoseconds(cells[row], column)
    return times


def step_number(cell: object) -> int | None:
    """Parses a step cell. Returns None for a row outside all steps."""
    text = "" if cell is None else str(cell).strip()
    if text in ("", "N/A"):
        return None
    if not (match := re.fullmatch(r"(\d{1,15})([.,]0*)?", text)):
        raise TraceError(f"{text[:40]!r} is not a step number. {USE_ORIGINAL}")
    return int(match[1])


def _plain_numbers(cells: Cells) -> NDArray[np.float64] | None:
    """Parses cells as one JSON list, twice as fast as NumPy does. Returns None if any is not a JSON number."""
    try:
        values = msgspec.json.decode(f"[{','.join(cells.tolist())}]", type=list[float])
    except msgspec.DecodeError:
        return None
    return np.array(values, np.float64) if len(values) == len(cells) else None  # a decimal comma makes two


def _exact_nanoseconds(cell: str, column: str) -> int:
    value = _number(cell.replace(",", "."), column)
    if value < 0:
        raise _unusable_cell(cell, column)
    if int(value.as_tuple().exponent) > 0:
        raise TraceError(f"a spreadsheet has rounded {column} to {cell.strip()}, which loses the times. {USE_ORIGINAL}")
    return round(value * 1000)


def _number(cell: str, column: str) -> Decimal:
    try:
        value = Decimal(cell)
        if value.is_finite() and value.copy_abs() < MAX_TIME_US:
            return value
    except InvalidOperation:
        pass
    raise _unusable_cell(cell, column)


def _unusable_cell(cell: str, column: str) -> TraceError:
    wanted = "a size" if column.endswith("(MB)") else "a time in microseconds"
    return TraceError(f"{cell.strip()[:40]!r} under {column} is not {wanted}. {USE_ORIGINAL}")


def _read_line(text: IO[str]) -> str:
    if len(line := text.readline(EVENT_BYTES + 1)) > EVENT_BYTES:
        raise TraceError(f"it has a row over the limit of {EVENT_BYTES >> 20} MiB. {USE_ORIGINAL}")
    return line


def _find_header(text: IO[str], required: Sequence[str]) -> tuple[str, list[str]]:
    missing = list(required)
    for line in (_read_line(text) for _ in range(_HEADER_WITHIN_LINES)):
        for delimiter in _DELIMITERS:
            cells = csv.reader([line[: csv.field_size_limit()].replace("\0", "?")], delimiter=delimiter)
            header = [_normalized(cell) for cell in next(cells, [])]
            missing = min(missing, [name for name in required if _normalized(name) not in header], key=len)
            if not missing:
                return delimiter, header
    if len(missing) == len(required):
        raise TraceError(
            f"it is empty, has lost its header or is not UTF-8 text. {USE_ORIGINAL}, or save it as CSV UTF-8"
        )
    raise TraceError(f"it has no column {', '.join(missing)}. {USE_ORIGINAL}")


def _normalized(name: str) -> str:
    return "".join(name.split()).strip('"').casefold()
