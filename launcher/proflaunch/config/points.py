"""Reads the rows of `--points FILE`: a CSV as a spreadsheet saves it, or ND's ranking."""

import csv
import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from dataclasses import dataclass, field
from pathlib import Path

from proflaunch.config.overrides import KEY_TYPES, SECTIONS, SWEEP_SECTION, nearest_key_hint, split_override
from proflaunch.dimension_names import DIMENSIONS, dimension_name
from proflaunch.errors import UsageError, did_you_mean

_DELIMITERS = ",;\t"
_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\r?\n')  # Excel's own way to state it
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass
class Points:
    file: Path
    rows: list[dict[str, str]] = field(default_factory=list)  # by key, such as sweep.tp
    dims: dict[str, str] = field(default_factory=dict)  # the dims.* key that a column sets too
    unusable: dict[str, str] = field(default_factory=dict)  # by key: the error to give if that column is used
    is_nd_ranking: bool = False

    @property
    def dims_note(self) -> str:
        pairs = ", ".join(f"{key.removeprefix(SWEEP_SECTION)} sets {name}" for key, name in self.dims.items())
        return f"in {self.file}, {pairs}. If a column means something else, head it sweep.NAME."


def read_points(file: Path, top: int | None = None) -> Points:
    """Returns the first `top` rows, or all. ND's ranking is put in the order of its `rank` column first."""
    delimiter, lines = _read_lines(file)
    if len(lines) < 2:
        raise UsageError(f"--points {file} has no rows. Give it a line of column names, and then a line for each run.")
    keys = [_key_of(file, name) for name in lines[0][1]]
    points = Points(file, is_nd_ranking={"sweep.rank", "sweep.score"} <= set(keys))
    points.dims = _dimension_columns(file, lines[0][1], keys)
    rows = [(number, _row(file, number, keys, cells)) for number, cells in lines[1:]]
    if points.is_nd_ranking and all(row["sweep.rank"].isdecimal() for _, row in rows):
        rows.sort(key=lambda each: float(each[1]["sweep.rank"]))
    for number, row in rows[:top]:
        for key, cell in row.items():
            where = f"--points {file}, line {number}: {key.removeprefix(SWEEP_SECTION)}"
            if key in points.dims or key.startswith("dims."):
                row[key] = _degree(
                    where, cell, f" If it is no dimension, head the column {key}." * (key in points.dims)
                )
            elif delimiter != "," and _DECIMAL_COMMA.fullmatch(cell):
                advice = "Write a number with a point. For a list, save the file with commas between its columns."
                points.unusable.setdefault(key, f"{where} is {cell}, which may have a decimal comma. {advice}")
        points.rows.append(row)
    return points


def _read_lines(file: Path) -> tuple[str, list[tuple[int, list[str]]]]:
    """Returns the delimiter, and the number and cells of each line that is not blank."""
    text = _read_text(file)
    if stated := _DELIMITER_LINE.match(text):
        delimiter, text = stated[1], "\n" + text[stated.end() :]
    else:
        delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", text.lstrip().partition("\n")[0]).count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UsageError(f"--points {file}, line {reader.line_num}: {error}. Check its quotes.") from error
    return delimiter, [(number, cells) for number, cells in lines if any(cells)]


def _read_text(file: Path) -> str:
    try:
        content = file.read_bytes()
        if content.startswith(_WORKBOOK_MAGIC):
            raise UsageError(f"--points {file} is a workbook. Save its sheet as CSV.")
        text = content.decode("utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"--points {file} cannot be read: {error.strerror}. Name a CSV file.") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"--points {file} is not UTF-8 text. Save it as CSV UTF-8.")
    return text


def _key_of(file: Path, column: str) -> str:
    """Returns `sweep.NAME`, or the key itself if the column is named for one. A column with no name gives ""."""
    key = (split_override(f"{column}=") or ("",))[0]
    if key in KEY_TYPES or key == "profile":
        return key
    if (
        "." in key
        and not key.startswith(SWEEP_SECTION)
        and (key.partition(".")[0] in SECTIONS or did_you_mean(key, KEY_TYPES, 0.85))
    ):
        advice = f"If it is for the script, head it {SWEEP_SECTION}{key.replace('.', '_')}."
        raise UsageError(f"--points {file}: the column {column} names no key.{nearest_key_hint(key)} {advice}")
    return column and SWEEP_SECTION + re.sub(r"\W+", "_", column.removeprefix(SWEEP_SECTION)).strip("_")


def _dimension_columns(file: Path, columns: list[str], keys: list[str]) -> dict[str, str]:
    bare = [key for column, key in zip(columns, keys, strict=True) if not column.startswith(SWEEP_SECTION)]
    names = {key: dimension_name(key.removeprefix(SWEEP_SECTION)) for key in bare}
    dims = {key: f"dims.{name}" for key, name in names.items() if name in DIMENSIONS}
    targets = [dims.get(key, key) for key in keys if key]
    if twice := next((key for key in targets if targets.count(key) > 1), None):
        raise UsageError(f"--points {file} has two columns for {twice}. Its first line must name each column once.")
    return dims


def _row(file: Path, number: int, keys: list[str], cells: list[str]) -> dict[str, str]:
    named = [index for index, key in enumerate(keys) if key]
    # pandas writes its index as a first column with no name.
    if any(cell and index and index not in named for index, cell in enumerate(cells)) or len(cells) <= named[-1]:
        raise UsageError(
            f"--points {file}, line {number}: its {len(cells)} cells do not match the {len(named)} named columns. "
            "Give every column a name and a cell, and quote a cell that holds a comma."
        )
    return {keys[index]: cells[index] for index in named}


def _degree(where: str, cell: str, advice: str) -> str:
    if "${" in cell:
        return cell
    if not (whole := re.fullmatch(r"0*([1-9][0-9]*)([.,]0+)?", cell)):
        raise UsageError(f"{where} is {cell or 'empty'}. A dimension must be a whole number from 1.{advice}")
    return whole[1]
