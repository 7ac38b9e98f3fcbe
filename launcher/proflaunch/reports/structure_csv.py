"""`structure.csv`: a row for each rank, step, micro-batch, segment and pass.

A large job has millions of rows. So each node formats its own ranks' lines, and the merge only joins them.
"""

import csv
import io
import re
from collections.abc import Iterator
from functools import lru_cache

from proflaunch.analysis.parts import UNCLASSIFIED, WAITS
from proflaunch.analysis.summaries import JobSummary, RankSummary
from proflaunch.errors import DamagedError
from proflaunch.reports.tables import Cell, encode_csv, is_formula, stage_of

_WAITS = (*WAITS, UNCLASSIFIED)
_COLUMNS: dict[str, type] = {
    "rank": int,
    "stage": int,
    "step": str,
    "micro_batch": int,
    "segment": str,
    "pass": str,
    **dict.fromkeys(("compute_ms", "wall_ms", *_WAITS), float),
    "operators": int,
    **dict.fromkeys(("start_mib", "peak_mib", "end_mib"), float),
    "inferred": str,
}
_NO_WAITS = ",".join(["0.000"] * len(_WAITS))
_PLAIN_BYTES = bytes(code for code in range(128) if re.match(r"[\w #.,\r\n-]", chr(code)))
_NOT_A_NUMBER = re.compile(rb"-(?!\d+\.\d+,)")


def structure_lines(rank: RankSummary) -> bytes:
    """Returns a rank's lines, with the stage that the rank itself knows of."""
    if rank.structure is None:
        return b""
    starts = {step.number: f"{rank.rank},{rank.layout.stage or 0},{_cell(step.label)}" for step in rank.steps}
    end = ",true\r\n" if rank.structure.inferred else ",false\r\n"
    lines = []
    for row in rank.structure.rows:
        waits = _NO_WAITS
        if row.waits:
            waits = ",".join([f"{row.waits[name]:.3f}" if name in row.waits else "0.000" for name in _WAITS])
        memory = ["" if mib is None else f"{mib:.3f}" for mib in (row.start_mib, row.peak_mib, row.end_mib)]
        lines.append(
            f"{starts[row.step]},{'' if row.micro_batch is None else row.micro_batch},{_cell(row.segment)},"
            f"{_cell(row.phase)},{row.compute_ms:.3f},{row.wall_ms:.3f},{waits},{row.operators},{','.join(memory)}{end}"
        )
    return "".join(lines).encode()


def is_plain(lines: bytes) -> bool:
    """Tells whether stored lines are whole and hold nothing that a spreadsheet might run, so can be passed on."""
    has_all_cells = lines.count(b",") == (len(_COLUMNS) - 1) * lines.count(b"\r\n") and lines.endswith(b"\r\n")
    return has_all_cells and not lines.translate(None, _PLAIN_BYTES) and not _NOT_A_NUMBER.search(lines)


def structure_csv(job: JobSummary) -> Iterator[bytes]:
    """Yields the header, and then each rank's lines."""
    yield encode_csv([list(_COLUMNS)])
    for rank in job.ranks if job.stage_figures else ():
        lines, stage = job.structure_lines.get(rank.rank) or structure_lines(rank), stage_of(job, rank.rank)
        if stage != (rank.layout.stage or 0):  # only all ranks together show it
            text = io.StringIO()
            csv.writer(text).writerows([rank.rank, stage, *cells[2:]] for cells in _parsed(lines))
            lines = text.getvalue().encode()
        yield lines


def structure_rows(job: JobSummary) -> list[dict[str, Cell]]:
    """Returns the rows as typed values, for the Python interface."""
    _header, *of_ranks = structure_csv(job)
    try:
        return [
            {name: _typed(cell, kind) for (name, kind), cell in zip(_COLUMNS.items(), cells, strict=True)}
            for lines in of_ranks
            for cells in _parsed(lines)
        ]
    except ValueError as error:
        raise DamagedError("a node's file in the run's nodes/", str(error)) from error


def _parsed(lines: bytes) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(lines.decode(), newline=""))


def _typed(cell: str, kind: type) -> Cell:
    if kind is str:
        return cell.removeprefix("'") if is_formula(cell[1:]) else cell
    return None if cell == "" else int(cell) if kind is int else float(cell)


@lru_cache(4096)
def _cell(text: str) -> str:
    return encode_csv([[text, ""]]).decode().removesuffix(",\r\n")
