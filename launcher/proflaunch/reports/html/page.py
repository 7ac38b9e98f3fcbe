"""Renders `report.html`: the main figures, the findings, and then the evidence for them."""

from collections.abc import Iterator, Mapping
from typing import Any

from proflaunch.analysis.causes import ASCEND
from proflaunch.analysis.parts import IDLE, UNCLASSIFIED, WAITS
from proflaunch.analysis.run.wording import duration, ms_text, upper_first
from proflaunch.analysis.summaries import JobSummary
from proflaunch.notices import is_partial, shown_to_user
from proflaunch.reports.causes_text import cause_lines
from proflaunch.reports.html.blocks import Table, Tile, numbered, share, time_tile
from proflaunch.reports.html.communication_tables import communication_tables
from proflaunch.reports.html.findings import in_shown_order, shown_findings
from proflaunch.reports.html.kernel_list import kernel_data
from proflaunch.reports.html.layer_tables import layer_table, missing_figures, stage_tables
from proflaunch.reports.html.rank_charts import RankFigures, chart_data
from proflaunch.reports.html.rendering import render
from proflaunch.reports.html.run_chart import run_data
from proflaunch.reports.html.step_tables import compute_tables, idle_tables, parts_table
from proflaunch.reports.part_names import layout_text, part_names
from proflaunch.reports.run_text import overhead_text, rate_text, window_text

_SCRIPTS = {"run": ("run.js",), "steps": ("bars.js", "heat_map.js", "ranks.js"), "kernels": ("kernels.js",)}
_HANG_GROUPS_SHOWN, _FRAMES_SHOWN, _WINDOWS_SHOWN, _WARNINGS_SHOWN = 16, 60, 20, 200


def report_html(job: JobSummary, name: str = "", config_yaml: str = "") -> bytes:
    run = run_data(job, in_shown_order(job)) if job.step_series else None
    data: dict[str, Any] = {"run": run, "steps": None, "kernels": None}
    tables: dict[str, list[Table]] = {}
    if job.ranks:
        figures = RankFigures(job)
        data |= {"steps": chart_data(job, figures), "kernels": kernel_data(job)}
        tables = {
            "step": [parts_table(job, figures)],
            "idle": list(idle_tables(job)),
            "compute": list(compute_tables(job)),
            "communication": list(communication_tables(job)),
            "layers": list(stage_tables(job.stage_figures)),
        }
    warnings = shown_to_user(job.warnings, job.has_given_dims)
    compute_notes = list(_compute_notes(job, bool(data["kernels"]))) if job.ranks else []
    sections = _sections(job, data, tables | {"compute": tables.get("compute") or compute_notes, "warnings": warnings})
    places = {*sections, *(table.id for each in tables.values() for table in each)}
    return render(
        "report.html",
        ["charts.js", *(script for key, scripts in _SCRIPTS.items() if data[key] for script in scripts)],
        name=name or ("Step profile" if job.ranks else "Whole run"),
        job=job,
        facts=list(filter(None, _facts(job))),
        tiles=list(_tiles(job)),
        is_partial=is_partial(warnings),
        sections=sections,
        findings=list(shown_findings(job, places)),
        hang=[(group, numbered("rank", group.ranks)) for group in job.hang[:_HANG_GROUPS_SHOWN]],
        frames_shown=_FRAMES_SHOWN,
        run_text=_run_text(job),
        windows=[window_text(window) for window in job.windows[:_WINDOWS_SHOWN]],
        basis=_basis(job) if job.ranks else "",
        overhead=overhead_text(job),
        compute_notes=compute_notes,
        tables=tables,
        each_layer=layer_table(job.stage_figures),
        missing=missing_figures(job.stage_figures),
        warnings=warnings[:_WARNINGS_SHOWN],
        more_warnings=len(warnings[_WARNINGS_SHOWN:]),
        config_yaml=config_yaml,
        data=data,
    )


def _sections(job: JobSummary, data: dict[str, Any], content: Mapping[str, object]) -> dict[str, str]:
    """Returns the title of each section that has something to show, by its id."""
    rank_count = len(data["steps"]["places"]) if job.ranks else 0
    sections = {
        "findings": ("Findings", True),
        "hang": ("Where the ranks hang", job.hang),
        "run": ("Whole run", data["run"]),
        "step": ("Where a step goes", job.ranks),
        "ranks": ("Ranks", rank_count > 1),
        "idle": ("Idle time", content.get("idle")),
        "compute": ("Compute", content.get("compute") or data["kernels"]),
        "communication": ("Communication", content.get("communication")),
        "layers": ("Layers and memory", job.stage_figures),
        "warnings": ("Warnings", content["warnings"]),
    }
    return {key: title for key, (title, is_filled) in sections.items() if is_filled}


def _facts(job: JobSummary) -> Iterator[str | None]:
    ranks = job.world_size or (job.run.ranks if job.run else 0)
    yield f"{ranks:,} ranks" if ranks > 1 else ""
    yield job.explanation.device_name or _device_kind(job)
    yield layout_text(job)


def _device_kind(job: JobSummary) -> str:
    if any(ASCEND in rank.causes.facts for rank in job.ranks[:1]):
        return "Ascend NPU"  # a capture does not record the model
    return "CPU" if any(rank.device == "cpu" for rank in job.ranks[:1]) else ""


def _tiles(job: JobSummary) -> Iterator[Tile]:
    if run := job.run:
        yield time_tile("Whole run", run.mean_ms, f"a step, mean of {run.steps:,}")
        if not job.ranks:  # there is room
            yield time_tile("Median", run.median_ms)
            yield time_tile("Longest", run.longest_ms, f"step {run.longest_step:,}")
        samples = f"{rate_text(run.samples_per_s)} samples/s" if run.samples_per_s else ""
        if run.tokens_per_s:
            yield Tile("Throughput", rate_text(run.tokens_per_s), "tokens/s", samples)
        elif run.samples_per_s:
            yield Tile("Throughput", rate_text(run.samples_per_s), "", "samples a second")
    if job.ranks:
        time = job.mean["time"]
        yield time_tile("Profiled step", time, numbered("step", job.averaged_steps))
        waiting_ms = sum(job.mean[part] for part in (*WAITS, UNCLASSIFIED))
        idle = upper_first(part_names(job.clock)[IDLE])
        for label, ms in {"Compute": job.mean["comp"], "Communication wait": waiting_ms, idle: job.mean[IDLE]}.items():
            is_known = job.waits_are_visible or label != "Communication wait"
            yield Tile(label, share(ms, time), "", ms_text(ms)) if is_known else Tile(label, "?", "", "not recorded")


def _compute_notes(job: JobSummary, has_kernels: bool) -> Iterator[tuple[str, str]]:
    """Yields the terminal's line on FLOP/s, and the one on why there are no kernels."""
    for label, text in cause_lines(job):
        if text and (label == "FLOP/s" or (label == "Kernels" and not has_kernels)):
            yield label, text


def _run_text(job: JobSummary) -> str:
    if not (run := job.run):
        return "Every step was start-up or profiled, so the run has no mean."
    return (
        f"The median step takes {ms_text(run.median_ms)}, and the longest {ms_text(run.longest_ms)} (step "
        f"{run.longest_step:,}). Start-up took {duration(run.start_up_s * 1e3)}. These figures count {run.steps:,} of "
        f"{run.total_steps:,} steps: not start-up, nor those that the profiler touched."
    )


def _basis(job: JobSummary) -> str:
    ranks = numbered("rank", [rank.rank for rank in job.ranks])
    ranks += f" (of {job.world_size:,})" if job.world_size and job.world_size > len(job.ranks) else ""
    return f"The mean of {numbered('step', job.averaged_steps)} on {ranks}, by the {job.clock} clock."
