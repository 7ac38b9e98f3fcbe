"""Renders the three CSVs of HyperParallel's trace_classify, with its columns, order and number format."""

from collections.abc import Sequence

from proflaunch.analysis.parts import WAITS
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import ProflaunchError
from proflaunch.notices import Notice
from proflaunch.reports.nd_rows import Row, recompute_cell, select_rows, sp_cell, step_trainer_cell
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


def real_rows(
    jobs: Sequence[JobSummary],
    names: Sequence[str] = (),
    *,
    step_trainer: bool = False,
    recompute: bool = False,
    sp: bool = False,
    first_stage: bool = False,
) -> tuple[bytes, list[JobSummary], list[Notice]]:
    """Returns a CSV with a row per job, the jobs that got a row, and warnings that use `names`.

    Older NDs fail on the columns `step_trainer` and `recompute`.
    """
    warnings: list[Notice] = []
    names = names or [f"run {number}" for number in range(1, len(jobs) + 1)]
    given = [Row(name, job, first_stage) for name, job in zip(names, jobs, strict=True)]
    rows, dimensions = select_rows(given, warnings, sp)
    if not rows:
        raise ProflaunchError("\n".join(["no run can be written to ND's file.", *(each.message for each in warnings)]))
    optional = {"step_trainer": step_trainer_cell} if step_trainer else {}
    optional |= {"recompute": recompute_cell} if recompute else {}
    table: list[Sequence[object]] = [[*dimensions, *(["SP"] if sp else []), *REAL_COLUMNS, *optional]]
    for row in rows:
        degrees = [*map(row.degree, dimensions), *([sp_cell(row, warnings)] if sp else [])]
        parts = row.parts()
        times = [f"{parts[column]:.3f}" for column in REAL_COLUMNS]
        table.append([*degrees, *times, *(cell(row, warnings) for cell in optional.values())])
    return encode_csv(table), [row.job for row in rows], warnings


def perf_parts_csv(job: JobSummary) -> bytes:
    return _single_row_csv(job, estimate_columns(job))


def estimate_columns(job: JobSummary) -> dict[str, float]:
    return {column: sum(job.mean[part] for part in parts) for column, parts in ESTIMATE_COLUMNS.items()}


def detail_csv(job: JobSummary) -> bytes:
    return as_csv(detail(job))


def _single_row_csv(job: JobSummary, values: dict[str, float]) -> bytes:
    return encode_csv([[*job.dims, *values], [*job.dims.values(), *(f"{ms:.3f}" for ms in values.values())]])
