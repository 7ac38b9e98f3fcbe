"""Renders `report.html`, a self-contained page that loads no other file."""

import base64
import hashlib
from pathlib import Path

import jinja2

from proflaunch.analysis.parts import UNCLASSIFIED, WAITS
from proflaunch.analysis.summaries import JobSummary
from proflaunch.notices import is_partial
from proflaunch.ranges import name_numbers
from proflaunch.reports.html.charts import chart_data
from proflaunch.reports.html.grid import rank_grid
from proflaunch.reports.html.tables import axis_rows, costliest_operators, missing_figures, part_rows, stage_rows
from proflaunch.reports.part_names import PART_NAMES

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("charts.js", "report.js")


def report_html(job: JobSummary, name: str = "", config_yaml: str = "") -> bytes:
    if not job.ranks:
        facts = {"name": name or "Whole run", "is_partial": is_partial(job.warnings), "script": "", "script_hash": ""}
        return load_template("report.html").render(job=job, config_yaml=config_yaml, **facts).encode(errors="replace")
    script = "".join((_TEMPLATES / file).read_text("utf-8") for file in _SCRIPTS)
    grid = rank_grid(job)
    page = load_template("report.html").render(
        job=job,
        name=name or "Step profile",
        config_yaml=config_yaml,
        is_partial=is_partial(job.warnings),
        waiting_ms=sum(job.mean[part] for part in (*WAITS, UNCLASSIFIED)),
        part_names=PART_NAMES,
        parts=part_rows(job),
        axes=axis_rows(job),
        stage_rows=stage_rows(job.stage_figures),
        missing=missing_figures(job.stage_figures),
        slowest_layer_ms=max((ms for stage in job.stage_figures for ms in stage.layer_ms.values()), default=0),
        operators=costliest_operators(job),
        grid=grid,
        data=chart_data(job, grid.places),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")  # a folder's name may not be valid UTF-8


def load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"figure": _figure, "share": _share, "numbered": _numbered}
    return environment.get_template(name)


def _figure(value: float | None, decimals: int = 3) -> str:
    """Formats a number, by default with three decimals as in the CSVs. A figure that was not recorded stays empty."""
    return "" if value is None else f"{value:,.{decimals}f}"


def _share(value: float, whole: float) -> str:
    return f"{value / (whole or 1):.1%}"


def _numbered(numbers: list[int], noun: str) -> str:
    text = name_numbers(noun, numbers)
    return text if len(text) < 48 else f"{len(numbers):,} {noun}s"
