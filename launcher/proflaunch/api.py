"""proflaunch for notebooks and scripts. The names in `__all__` are kept from release to release."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from proflaunch.analysis.options import Options, checked_dims
from proflaunch.analysis.summaries import Finding, JobSummary
from proflaunch.config.validate import check_ranges
from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.flows.analyze.outputs import check_results_folder, save_results
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.flows.analyze.rules_file import with_rules_file
from proflaunch.notices import Notice
from proflaunch.reports import tables
from proflaunch.reports.summary_json import summary_content
from proflaunch.storage.location import Location

__all__ = ["Analysis", "Finding", "Notice", "ProflaunchError", "Table", "analyze"]

Table = list[dict[str, str | int | float | None]]
"""Rows as dictionaries, which `pandas.DataFrame` takes as they are. A figure that was not recorded is None."""


def analyze(
    *paths: str | os.PathLike[str],
    dims: Mapping[str, int] | str | None = None,
    steps: Iterable[int] | int | str | None = None,
    rules: str | os.PathLike[str] | None = None,
) -> "Analysis":
    """What `proflaunch analyze` does, with its options. Prints nothing; raises ProflaunchError if nothing results."""
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError("name a run, traces or folders, each as an argument of its own: analyze(*paths).")
    options = Options(dims=checked_dims(dims or {}))
    if steps is not None:
        options.steps = str(steps) if isinstance(steps, int | str) else ",".join(map(str, steps))
        check_ranges("steps=", options.steps)
    if rules is not None:
        options = with_rules_file(options, os.fspath(rules))
    named = [os.fspath(path) for path in paths]
    return Analysis(analyze_paths(named, options), named)


class Analysis:
    """The results for one job. Times are milliseconds a step."""

    def __init__(self, job: JobSummary, paths: list[str]) -> None:
        self._paths = paths
        self._job = job
        self.dims: dict[str, int] = job.dims
        self.mean: dict[str, float] = job.mean
        self.findings: list[Finding] = job.findings
        self.warnings: list[Notice] = job.warnings

    def __repr__(self) -> str:
        return f"<Analysis of {len(self._job.ranks)} ranks: {self.mean['time']:.1f} ms a step, dims {self.dims}>"

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return summary_content(self._job)

    @property
    def detail(self) -> Table:
        """detail.csv: a row for each rank and step."""
        return tables.as_rows(tables.detail(self._job))

    @property
    def communication(self) -> Table:
        """A row for each source of communication."""
        return tables.communication(self._job)

    @property
    def structure(self) -> Table:
        """structure.csv; empty if layers were neither recorded nor inferred."""
        return tables.as_rows(tables.structure(self._job))

    @property
    def operators(self) -> Table:
        """operators.csv; empty likewise."""
        return tables.as_rows(tables.operators(self._job))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the files of `analyze --out`, to a folder or a URL."""
        destination = Location.of(os.fspath(folder))
        check_results_folder("save()", destination)
        save_results(destination, self._job, self._paths)
