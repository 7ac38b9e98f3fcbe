"""Renders all the result files of a run folder or of `analyze --out`."""

from collections.abc import Iterator

from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.nd_csv import detail_csv, perf_parts_csv, real_csv
from proflaunch.reports.structure_csv import structure_csv
from proflaunch.reports.summary_json import summary_json
from proflaunch.reports.tables import as_csv, kernels, operators, steps_csv

Content = bytes | Iterator[bytes]  # in pieces, if it may be too large to hold
ND_REAL_FILE, REPORT_FILE = "nd_real.csv", "report.html"


def result_files(job: JobSummary, name: str = "", config_yaml: str = "", is_in_run: bool = False) -> dict[str, Content]:
    from proflaunch.reports.html.page import report_html  # Jinja2 is slow to import

    # Write no ND files if the traces do not show the waits, because ND would read them as zero.
    files: dict[str, Content] = {}
    files |= {ND_REAL_FILE: real_csv(job), "nd_perf_parts.csv": perf_parts_csv(job)} if job.waits_are_visible else {}
    files |= structure_files(job)
    files |= {"detail.csv": detail_csv(job)} if job.ranks else {}
    files |= {"kernels.csv": as_csv(kernels(job))} if job.explanation.kernels else {}
    files |= {"steps.csv": steps_csv(job)} if job.step_series else {}
    return files | {
        "summary.json": summary_json(job),
        REPORT_FILE: report_html(job, name, config_yaml, REPORT_FILE * is_in_run),
    }


def structure_files(job: JobSummary) -> dict[str, Content]:
    return {"structure.csv": structure_csv(job), "operators.csv": as_csv(operators(job))} if job.stage_figures else {}
