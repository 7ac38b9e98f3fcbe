"""Rows as the bytes of a CSV file."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"(?!-\d+\.\d+\Z)(\s*[=+@-]|[\t\r])")


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """With CRLF and no byte-order mark, as ND's reader needs."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode()


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
