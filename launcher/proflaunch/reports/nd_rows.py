"""Selects the runs and dimensions that can share one ND file, and computes its optional columns."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from proflaunch.analysis.summaries import JobSummary, mean_parts
from proflaunch.dimension_names import dims_option
from proflaunch.notices import Notice

_MIN_USEFUL_ROWS = 3
# Limits on recomputation as a share of the forward pass. A share between them fits either mode.
_SELECTIVE_UP_TO = 0.45
_FULL_FROM = 0.6


class Row(NamedTuple):
    name: str
    job: JobSummary
    first_stage: bool = False  # the parts are stage 0's, and not the mean of all ranks

    def degree(self, dimension: str) -> int | None:
        has_one_stage = dimension == "VPP" and self.job.dims.get("PP") == 1
        return self.job.dims.get(dimension, 1 if has_one_stage else None)

    def parts(self) -> dict[str, float]:
        """Returns the row's times. They are empty if stage 0's are wanted, and none of its ranks is known."""
        job = self.job
        if (
            not self.first_stage
            or job.dims.get("PP") == 1
            or not (job.dims.get("PP") or job.stages or job.mean["pp_wait"])
        ):
            return job.mean
        steps = [step for rank in job.ranks if job.stages.get(rank.rank) == 0 for step in job.averaged(rank)]
        return mean_parts(steps) if steps else {}

    def uses(self, column: str) -> bool:
        """Tells whether the job has traffic on an axis, even if all of it is hidden behind compute."""
        return self.job.mean[column] > 0 or any(source.column == column for source in self.job.sources)


def select_rows(rows: list[Row], warnings: list[Notice], has_sp: bool = False) -> tuple[list[Row], list[str]]:
    """Returns the rows and the dimension columns to write, and appends a warning for each that is left out.

    ND fails on an empty degree. For a dimension with no column, it uses the value from its YAML file in every row.
    """
    varied = [name for name in _dimensions(rows) if len({row.degree(name) for row in rows} - {None}) > 1]
    kept = []
    for row in rows:
        if problem := _reason_to_drop(row, varied):
            warnings.append(Notice.of("nd_row_left_out", f"{row.name} has no row: {problem}."))
        else:
            kept.append(row)
    columns = []
    for name in _dimensions(kept):
        if unknown := [row.name for row in kept if row.degree(name) is None]:
            known = next(filter(None, (row.degree(name) for row in kept)))
            message = f"{name} is not known for {', '.join(unknown)}, so it has no column and ND will use the value "
            message += f"from its YAML file for every row. The other runs have {name}={known}. "
            first = next(row for row in kept if row.name == unknown[0])
            message += f"For {first.name}, give {dims_option(first.job.dims, [name])}"
            warnings.append(Notice.of("nd_column_left_out", message))
        else:
            columns.append(name)
    warnings += _layout_warnings(kept, columns, has_sp)
    return kept, columns


def sp_cell(row: Row, warnings: list[Notice]) -> str:
    """ND reads any text as true, 0 and False too, so a run without sequence parallelism gets an empty cell."""
    if row.uses("sp_wait"):
        return "1"
    if row.degree("MP") != 1 and (row.uses("unclassified") or not row.job.waits_are_visible):
        message = f"{row.name} has traffic of unknown purpose, which may be sequence parallelism. Check its blank SP."
        warnings.append(Notice.of("nd_cell_blank", message))
    return ""


def step_trainer_cell(row: Row, warnings: list[Notice]) -> str:
    if row.job.unprofiled_step_ms:
        return f"{row.job.unprofiled_step_ms:.3f}"
    message = f"{row.name} has no step time without the profiler, so step_trainer is blank."
    warnings.append(Notice.of("nd_cell_blank", message))
    return ""


def recompute_cell(row: Row, warnings: list[Notice]) -> str:
    share = _recomputed_share(row.job)
    if share == 0:
        return "off"
    if share is None:
        warnings.append(Notice.of("nd_cell_blank", f"the passes of {row.name} are unknown, so recompute is blank."))
        return ""
    mode = "full" if share >= _FULL_FROM else "selective" if share <= _SELECTIVE_UP_TO else ""
    outcome = f"is inferred to be {mode}" if mode else "could be selective or full, and is blank"
    message = f"{row.name} recomputes {share:.0%} of its forward time, so recompute {outcome}. Check the cell."
    warnings.append(Notice.of("nd_recompute_inferred" if mode else "nd_cell_blank", message))
    return mode


def _recomputed_share(job: JobSummary) -> float | None:
    mean = job.mean
    if not (mean["comp_fw"] and mean["comp_bw"]) or mean["comp_unsplit"] > mean["comp_fw"]:
        return None
    # The embedding and the loss are never recomputed, so the layers alone are the better measure.
    layers = [stage.layer for stage in job.stage_figures if stage.layer]
    forward, recompute = sum(each.forward_ms or 0 for each in layers), sum(each.recompute_ms or 0 for each in layers)
    return recompute / forward if forward and recompute else mean["comp_rec"] / mean["comp_fw"]


def _dimensions(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.job.dims))


def _reason_to_drop(row: Row, varied: list[str]) -> str | None:
    if not row.job.ranks:
        return "none of its steps was profiled"
    if round(row.job.mean["time"], 3) == 0:
        return "its step time is zero"
    if not row.parts():
        return "no profiled rank is known to be of stage 0. Profile it with profile.ranks=per_stage"
    if unknown := [name for name in varied if row.degree(name) is None]:
        option = dims_option(row.job.dims, unknown)
        return f"the runs differ in {', '.join(unknown)}, which is not known for this one. Give it {option}"
    return None


def _layout_warnings(rows: list[Row], columns: list[str], has_sp: bool) -> Iterator[Notice]:
    with_sp = [row.name for row in rows if row.uses("sp_wait")]
    # Without tensor parallelism SP changes nothing.
    if not has_sp and with_sp and any(row.degree("MP") != 1 and not row.uses("sp_wait") for row in rows):
        message = (
            f"only {', '.join(with_sp)} used sequence parallelism, and the file has no SP column, so ND will use the "
            "value from its YAML file for every row. Write the file with proflaunch compare --csv FILE --sp."
        )
        yield Notice.of("nd_sp_differs", message)
    by_layout = defaultdict(list)
    for row in rows:
        by_layout[row.job.mean["comp_rec"] > 0, has_sp and row.uses("sp_wait"), tuple(map(row.degree, columns))].append(
            row.name
        )
    for names in by_layout.values():
        if len(names) > 1:
            yield Notice.of("nd_same_layout", f"{', '.join(names)} share a layout, so ND gives them the same estimate.")
    if 0 < len(rows) < _MIN_USEFUL_ROWS:
        message = f"ND's correlation needs at least {_MIN_USEFUL_ROWS} layouts, and the file has {len(rows)}."
        yield Notice.of("nd_few_rows", message)
