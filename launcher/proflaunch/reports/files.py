"""The result files of a run folder, and of `analyze --out`."""

from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.nd_csv import detail_csv, perf_parts_csv, real_csv
from proflaunch.reports.structure_csv import structure_files
from proflaunch.reports.summary_json import summary_json

ND_REAL_FILE = "nd_real.csv"


def result_files(job: JobSummary, name: str = "", config_yaml: str = "") -> dict[str, bytes]:
    from proflaunch.reports.html.page import report_html  # Jinja2 is slow to import

    # ND would take waits that could not be seen for waits of zero.
    for_nd = {ND_REAL_FILE: real_csv(job), "nd_perf_parts.csv": perf_parts_csv(job)} if job.waits_are_visible else {}
    return (
        for_nd
        | structure_files(job)
        | {
            "detail.csv": detail_csv(job),
            "summary.json": summary_json(job),
            "report.html": report_html(job, name, config_yaml),
        }
    )
