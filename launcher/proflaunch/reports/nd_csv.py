"""Renders the three CSVs of HyperParallel's trace_classify, with its columns, order and number format."""

from collections.abc import Sequence

from proflaunch.analysis.parts import WAITS
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import ProflaunchError
from proflaunch.notices import Notice
from proflaunch.reports.nd_rows import Row, recompute_cell, select_rows, step_trainer_cell
from proflaunch.reports.tables import as_csv, detail, encode_csv

REAL_COLUMNS = ("time", "comp", *WAITS)
# ND's estimate columns, each with the parts of a step that it sums.
ESTIMATE_COLUMNS = {
    "FW_COMPUTE": ("comp_fw",),
    "BW_COMPUTE": ("comp_bw",),
    "RECOMPUTE": ("comp_rec",),
    "DP_COMM": ("op_wait",),
    "DP_REDUCE": ("dp_wait",),
    "MP_COMM": ("mp_wait", "sp_wait"),
    "EP_COMM": ("ep_wait",),
    "CP_COMM": ("cp_wait",),
    "PP_COMM": ("pp_wait",),
    "BUBBLE": (),
    "TOTAL": ("time",),
    "OPTIMIZER": ("comp_opt",),
    "OTHER_COMPUTE": ("comp_other",),
    "UNSPLIT_COMPUTE": ("comp_unsplit",),
    "UNCLASSIFIED_COMM": ("unclassified",),
    "IDLE": ("idle",),
}


def real_csv(job: JobSummary) -> bytes:
    return _single_row_csv(job, {column: job.mean[column] for column in REAL_COLUMNS})


def real_rows_csv(
    jobs: Sequence[JobSummary], names: Sequence[str] = (), *, step_trainer: bool = False, recompute: bool = False
) -> tuple[bytes, list[Notice]]:
    """Returns a CSV with a row per job, and warnings that use `names`. Older NDs fail on the two optional columns."""
    warnings: list[Notice] = []
    names = names or [f"run {number}" for number in range(1, len(jobs) + 1)]
    rows, dimensions = select_rows([Row(*pair) for pair in zip(names, jobs, strict=True)], warnings)
    if not rows:
        raise ProflaunchError("\n".join(["no run can be written to ND's file.", *(each.message for each in warnings)]))
    optional = {"step_trainer": step_trainer_cell} if step_trainer else {}
    optional |= {"recompute": recompute_cell} if recompute else {}
    table: list[Sequence[object]] = [[*dimensions, *REAL_COLUMNS, *optional]]
    for row in rows:
        times = [f"{row.job.mean[column]:.3f}" for column in REAL_COLUMNS]
        table.append([*map(row.degree, dimensions), *times, *(cell(row, warnings) for cell in optional.values())])
    return encode_csv(table), warnings


def perf_parts_csv(job: JobSummary) -> bytes:
    return _single_row_csv(job, estimate_columns(job))


def estimate_columns(job: JobSummary) -> dict[str, float]:
    return {column: sum(job.mean[part] for part in parts) for column, parts in ESTIMATE_COLUMNS.items()}


def detail_csv(job: JobSummary) -> bytes:
    return as_csv(detail(job))


def _single_row_csv(job: JobSummary, values: dict[str, float]) -> bytes:
    return encode_csv([[*job.dims, *values], [*job.dims.values(), *(f"{ms:.3f}" for ms in values.values())]])
