"""Renders `report.html`: the main figures, the findings, and then the evidence for them."""

from collections.abc import Iterator, Mapping
from typing import Any

from proflaunch.analysis.causes import ASCEND
from proflaunch.analysis.parts import IDLE, UNCLASSIFIED, WAITS
from proflaunch.analysis.run.wording import duration, ms_text, numbered, upper_first
from proflaunch.analysis.summaries import JobSummary
from proflaunch.notices import is_partial, shown_to_user
from proflaunch.reports.blocks import Table, Tile, share, time_tile
from proflaunch.reports.causes_text import cause_lines
from proflaunch.reports.communication_tables import communication_tables
from proflaunch.reports.html.findings import shown_findings
from proflaunch.reports.html.kernel_list import kernel_data
from proflaunch.reports.html.layer_tables import layer_table, stage_tables
from proflaunch.reports.html.rank_charts import RankFigures, chart_data
from proflaunch.reports.html.rendering import render
from proflaunch.reports.html.run_chart import run_data
from proflaunch.reports.html.step_tables import compute_tables, idle_tables, parts_tables
from proflaunch.reports.names import clock_text, layout_text, part_names
from proflaunch.reports.run_text import (
    in_shown_order,
    overhead_text,
    rate_text,
    window_text,
    with_slow_steps_text,
    without_slow_steps_text,
)
from proflaunch.reports.structure_text import missing_figures

_SCRIPTS = {"run": ("run.js",), "steps": ("bars.js", "heat_map.js", "ranks.js"), "kernels": ("kernels.js",)}
_HANG_GROUPS_SHOWN, _FRAMES_SHOWN, _WARNINGS_SHOWN = 16, 60, 200


def report_html(job: JobSummary, name: str = "", config_yaml: str = "", window_page: str = "") -> bytes:
    """`window_page` is the file to link to in each window's folder, if those lie beside this page."""
    usual = job.without_slow_steps()
    run = run_data(job, in_shown_order(job)) if job.step_series else None
    data: dict[str, Any] = {"run": run, "steps": None, "kernels": None}
    tables: dict[str, list[Table]] = {}
    if job.ranks:
        figures = RankFigures(job)
        data |= {"steps": chart_data(job, figures), "kernels": kernel_data(job)}
        tables = {
            "step": list(parts_tables(job)),
            "idle": list(idle_tables(usual)),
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
        tiles=list(_tiles(usual)),
        is_partial=is_partial(warnings),
        sections=sections,
        findings=list(shown_findings(job, places)),
        hang=[(group, numbered("rank", group.ranks)) for group in job.hang[:_HANG_GROUPS_SHOWN]],
        frames_shown=_FRAMES_SHOWN,
        run_text=_run_text(job),
        windows=list(_windows(job, window_page)),
        basis=_basis(usual) if job.ranks else "",
        slow_steps=_slow_step_notes(job),
        overhead=overhead_text(job),
        compute_notes=compute_notes,
        tables=tables,
        each_layer=layer_table(job.stage_figures),
        missing=list(missing_figures(job)),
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
        "windows": ("Triggered windows", job.windows),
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
            yield time_tile("Longest", run.longest_ms, f"step {run.longest_step}")
        samples = f"{rate_text(run.samples_per_s)} samples/s" if run.samples_per_s else ""
        if run.tokens_per_s:
            yield Tile("Throughput", rate_text(run.tokens_per_s), "tokens/s", samples)
        elif run.samples_per_s:
            yield Tile("Throughput", rate_text(run.samples_per_s), "", "samples a second")
    if job.ranks:
        time = job.mean["time"]
        slow = f", without the slow {numbered('step', job.usual.slow_steps)}" if job.usual else ""
        yield time_tile("Profiled step", time, numbered("step", job.averaged_steps) + slow)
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
        f"{run.longest_step}). Start-up took {duration(run.start_up_s * 1e3)}. These figures count {run.steps:,} of "
        f"{run.total_steps:,} steps: not start-up, nor those that the profiler touched."
        + _taller_step(job, run.longest_ms)
    )


def _taller_step(job: JobSummary, longest_ms: float) -> str:
    """Returns a sentence on the chart's tallest point, if that is a step which is not counted."""
    if not (series := job.step_series):
        return ""
    step = int((series.ms * series.judged).argmax())
    if series.counted[step] or series.ms[step] <= longest_ms:
        return ""
    return f" So step {step}, which took {ms_text(series.ms[step])}, is in the chart but not in these figures."


def _windows(job: JobSummary, window_page: str) -> Iterator[tuple[str, str, str]]:
    """Yields each window's name, the rest of its line, and the link to its page."""
    for window in job.windows:
        text = window_text(window).removeprefix(window.name)
        text += ". This page shows its steps." if set(window.steps) & set(job.averaged_steps) else "."
        yield window.name, text, f"{window.name}/{window_page}" if window_page else ""


def _slow_step_notes(job: JobSummary) -> dict[str, str]:
    """Returns, by section, whether its figures have the slow profiled steps."""
    if not job.usual:
        return {}
    notes = dict.fromkeys(("ranks", "compute", "communication", "layers"), with_slow_steps_text(job))
    idle = f"These figures leave out the slow {numbered('step', job.usual.slow_steps)}, as the findings do."
    return notes | {"idle": idle, "step": without_slow_steps_text(job)}


def _basis(job: JobSummary) -> str:
    ranks = numbered("rank", [rank.rank for rank in job.ranks])
    ranks += f" (of {job.world_size:,})" if job.world_size and job.world_size > len(job.ranks) else ""
    return f"The mean of {numbered('step', job.averaged_steps)} on {ranks}, {clock_text(job)}."
