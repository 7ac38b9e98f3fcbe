"""Renders `structure.csv` and `operators.csv`, if layers were recorded or inferred."""

from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.tables import as_csv, operators, structure


def structure_files(job: JobSummary) -> dict[str, bytes]:
    tables = {"structure.csv": structure, "operators.csv": operators} if job.stage_figures else {}
    return {name: as_csv(table(job)) for name, table in tables.items()}
