"""Tiles and tables, as text ready to show. `html/templates/blocks.html` draws them; `table_lines` prints one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proflaunch.analysis.run.wording import ms_text, short_name

# Styles, which are classes in page.css.
TOTAL, NESTED, TWICE_NESTED = "total", "nested", "nested twice"  # of a row
HALF, SHORT_NAMES, WIDE_CELLS = "half", "short-names", "wide-cells"  # of a table, on a wide screen
_BRIEF_NAME, _LONGEST_NAME = 80, 400  # some kernels' names have thousands of characters


class Tile(NamedTuple):
    label: str
    value: str
    unit: str = ""
    note: str = ""


@dataclass
class Row:
    name: str
    cells: Sequence[str]
    note: str = ""  # beside the name
    bar: float = 0.0  # its length, in any unit that the table's rows share
    part: str = ""  # whose colour the row has
    is_code: bool = False
    style: str = ""
    detail: str = ""  # below the name
    link: str = ""


@dataclass
class Table:
    id: str
    headings: Sequence[str]  # of the name, and then of each cell
    rows: list[Row]
    note: str = ""
    colour: str = ""  # the part whose colour the bars have, in rows without their own
    style: str = ""

    @property
    def longest_bar(self) -> float:
        return max((row.bar for row in self.rows), default=0)

    def without_empty_columns(self) -> "Table":
        """Also takes all cells from a row with no figure, whose name then has the whole width."""
        kept = [index for index in range(len(self.headings) - 1) if any(row.cells[index] for row in self.rows)]
        self.headings = [self.headings[0], *(self.headings[index + 1] for index in kept)]
        for row in self.rows:
            row.cells = [row.cells[index] for index in kept] if any(row.cells) else []
        return self


def table_lines(table: Table) -> list[str]:
    """Returns the headings and rows in columns for the terminal, each row with its notes after its figures."""
    rows = [([*table.headings], "")]
    for row in table.rows:
        indent = {NESTED: 2, TWICE_NESTED: 3}.get(row.style, 1)
        cells = [cell.replace("≥", ">=").replace("≤", "<=") for cell in row.cells] or [""] * len(table.headings[1:])
        rows.append((["  " * indent + row.name, *cells], ", ".join(filter(None, (row.note, row.detail)))))
    first, *widths = (max(map(len, column)) for column in zip(*(cells for cells, _ in rows), strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths), note]).rstrip() for (name, *cells), note in rows
    ]


def time_tile(label: str, ms: float, note: str = "") -> Tile:
    value, unit = ms_text(ms).split()
    return Tile(label, value, unit, note)


def figure(value: float | None, decimals: int = 3) -> str:
    """Formats a number, by default with three decimals as in the CSVs. A figure that was not recorded stays empty."""
    return "" if value is None else f"{value:,.{decimals}f}"


def count(calls: float) -> str:
    return f"{calls:,.2f}".rstrip("0").rstrip(".")


def share(value: float, whole: float) -> str:
    return f"{value / (whole or 1):.1%}"


def brief_name(name: str) -> str:
    """Returns a kernel's or an operator's name, cut as in the terminal if it would not fit on a line."""
    return shown_name(name if len(name) <= _BRIEF_NAME else short_name(name))


def shown_name(name: str) -> str:
    """Returns a name from a trace, which is neither blank nor endless."""
    return (name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}...").strip() or "(no name)"
