"""The result tables, as typed values for the CSV files and the Python interface.

To add a column, add a `Column` to its table here. The communication table's columns are `CommunicationRow`'s fields.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from proflaunch.analysis.parts import PARTS
from proflaunch.analysis.run.series import Series
from proflaunch.analysis.summaries import JobSummary, OperatorUse, Step
from proflaunch.runs.watch_files import KIND_NAMES

Cell = str | int | float | None  # None is a figure that was not recorded
MIB = 2**20
_STEPS_AT_ONCE = 50_000
_FORMULA = re.compile(r"(?!-\d+\.\d+\Z)(\s*[=+@-]|[\t\r])")  # text that a spreadsheet would run as a formula


class Column(NamedTuple):
    name: str
    values: Sequence[Cell]
    spec: str = ""  # the format of its numbers, which also rounds them for the Python interface

    def formatted(self) -> list[Cell]:
        return [format(value, self.spec) if self.spec and value is not None else value for value in self.values]

    def rounded(self) -> list[Cell]:
        """Returns the values with the digits that the CSV shows. A number shown without decimals is an int."""
        texts = self.formatted()
        return [(int if str(text).isdigit() else float)(text) if self.spec and text else text for text in texts]


def is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text))


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Returns CSV with CRLF and no byte-order mark, as ND's reader needs. Text like a formula gets a `'` before it."""
    return _write_csv(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and is_formula(cell) else cell


def _write_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def as_csv(table: list[Column]) -> bytes:
    cells = (column.formatted() if column.spec else map(_as_text, column.values) for column in table)
    return encode_csv([[column.name for column in table]]) + _write_csv(zip(*cells, strict=True))


def as_rows(table: list[Column]) -> list[dict[str, Cell]]:
    names = [column.name for column in table]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*map(Column.rounded, table), strict=True)]


def detail(job: JobSummary) -> list[Column]:
    """Returns a row for each rank and step, with four columns for each source of communication."""
    steps = [step for rank in job.ranks for step in rank.steps]
    table = [
        Column("rank", [rank.rank for rank in job.ranks for _ in rank.steps]),
        Column("step", [step.label for step in steps]),
        Column("time", [step.time for step in steps], ".3f"),
        *(Column(part, [step.parts.get(part, 0) for step in steps], ".3f") for part in PARTS),
    ]
    totals = [_totals_by_source(step) for step in steps]
    for source in sorted({source for of_step in totals for source in of_step}):
        for index, (unit, spec) in enumerate({"ms": ".3f", "calls": ".0f", "waits": ".0f", "MiB": ".1f"}.items()):
            values = [of_step[source][index] if source in of_step else 0 for of_step in totals]
            table.append(Column(f"{':'.join(source)} {unit}", values, spec))
    return table


def steps(job: JobSummary, start: int = 0, stop: int | None = None) -> list[Column]:
    """Returns a row for each step of the whole run, or for those from `start` to `stop`."""
    series: Series | None = job.step_series
    if series is None:
        return []
    numbers = np.flatnonzero(series.is_known[start:stop]) + start
    return [
        Column("step", numbers.tolist()),
        Column("ms", series.ms[numbers].tolist(), ".3f"),
        Column("kind", [KIND_NAMES[kind] for kind in series.kind[numbers].tolist()]),
        *(
            Column(f"{name}_ms", getattr(series, name)[numbers].tolist(), ".3f")
            for name in ("gc", "compile", "starved")
        ),
    ]


def steps_csv(job: JobSummary) -> bytes:
    """Works through the steps in pieces, as there may be millions."""
    pieces = [encode_csv([[column.name for column in steps(job, 0, 0)]])]
    for start in range(0, len(job.step_series.ms), _STEPS_AT_ONCE):
        table = steps(job, start, start + _STEPS_AT_ONCE)
        row = ",".join(f"{{:{column.spec}}}" for column in table) + "\r\n"
        pieces.append("".join(map(row.format, *(column.values for column in table))).encode())
    return b"".join(pieces)


def kernels(job: JobSummary) -> list[Column]:
    """Returns each kernel, operator and copy per step, on the first rank of each stage. The longest is first."""
    specs = dict.fromkeys(("level", "name", "family", "stage"), "") | {"calls": ".2f", "ms": ".4f"}
    specs |= {"gflop": ".3f", "tflops": ".3f"}
    return [Column(name, [getattr(row, name) for row in job.explanation.kernels], spec) for name, spec in specs.items()]


def operators(job: JobSummary) -> list[Column]:
    """Returns each operator's calls and time per step, on the first rank of each stage."""
    means: dict[tuple[int, str, str, str, str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for rank, step_count, use in _operator_uses(job):
        mean = means[rank, use.segment, use.phase, use.name, use.type, use.shapes]
        mean[0] += use.calls / step_count
        mean[1] += use.ms / step_count
    texts = ("segment", "pass", "name", "type", "shapes")
    return [
        Column("rank", [rank for rank, *_ in means]),
        Column("stage", [stage_of(job, rank) for rank, *_ in means]),
        *(Column(name, [key[index] for key in means]) for index, name in enumerate(texts, 1)),
        Column("calls", [calls for calls, _ in means.values()], "g"),
        Column("time_ms", [ms for _, ms in means.values()], ".3f"),
    ]


def _operator_uses(job: JobSummary) -> Iterator[tuple[int, int, OperatorUse]]:
    """Yields (rank, its number of averaged steps, use) for the averaged steps of each stage's first rank."""
    first_ranks = {stage.rank for stage in job.stage_figures}
    for rank in job.ranks:
        if rank.structure and rank.rank in first_ranks:
            steps = {step.number for step in job.averaged(rank)}
            yield from ((rank.rank, len(steps), use) for use in rank.structure.operators if use.step in steps)


def communication(job: JobSummary) -> list[dict[str, Cell]]:
    """Returns a row for each source of communication, as in `summary.json`. This table has no CSV file."""
    return list(round_floats(msgspec.to_builtins(job.sources)))


def round_floats(value: Any) -> Any:
    """Rounds the milliseconds in nested data to the nanosecond. Below that, a sum's digits depend on its order."""
    if isinstance(value, dict):
        return {key: round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [round_floats(item) for item in value]
    return round(value, 6) if isinstance(value, float) else value


def _totals_by_source(step: Step) -> dict[tuple[str, str], list[float]]:
    totals: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0, 0.0])
    for source in step.sources:
        for index, amount in enumerate((source.ms, source.calls, source.waits, source.nbytes / MIB)):
            totals[source.column, source.label][index] += amount
    return totals


def stage_of(job: JobSummary, rank: int) -> int | None:
    return job.stages.get(rank, None if job.dims.get("PP", 1) > 1 else 0)
