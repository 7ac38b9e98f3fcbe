"""The Python interface, for notebooks and scripts. The names in `__all__` are stable across releases."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from proflaunch.analysis.options import Options, checked_dims, checked_peak
from proflaunch.analysis.summaries import Finding, JobSummary
from proflaunch.config.validate import check_ranges
from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.flows.analyze.outputs import check_results_folder, save_results
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.flows.analyze.rules_file import with_rules_file
from proflaunch.notices import Notice
from proflaunch.reports import tables
from proflaunch.reports.structure_csv import structure_rows
from proflaunch.reports.summary_json import summary_content
from proflaunch.storage.location import Location

__all__ = ["Analysis", "Finding", "Notice", "ProflaunchError", "Table", "analyze"]

Table = list[dict[str, str | int | float | None]]
"""Rows as dictionaries, ready for `pandas.DataFrame`. A figure that was not recorded is None."""


def analyze(
    *paths: str | os.PathLike[str],
    dims: Mapping[str, int] | str | None = None,
    steps: Iterable[int] | int | str | None = None,
    rules: str | os.PathLike[str] | None = None,
    peak_tflops: float | None = None,
    whole: bool = False,
    from_traces: bool = False,
) -> "Analysis":
    """Analyzes the paths as `proflaunch analyze` does, without printing. Raises ProflaunchError if it has no result."""
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError("pass each run, trace or folder as a separate argument: analyze(*paths).")
    options = Options(dims=checked_dims(dims or {}), whole=bool(whole))
    if steps is not None:
        options.steps = str(steps) if isinstance(steps, int | str) else ",".join(map(str, steps))
        check_ranges("steps=", options.steps)
    if peak_tflops is not None:
        options.peak_tflops = checked_peak("peak_tflops=", peak_tflops)
    if rules is not None:
        options = with_rules_file(options, os.fspath(rules))
    path_names = [os.fspath(path) for path in paths]
    return Analysis(analyze_paths(path_names, options, from_traces=from_traces), path_names)


class Analysis:
    """The results for one job. Times are in milliseconds per step."""

    def __init__(self, job: JobSummary, paths: list[str]) -> None:
        self._paths = paths
        self._job = job
        self.dims: dict[str, int] = job.dims
        self.mean: dict[str, float] = job.mean
        self.findings: list[Finding] = job.findings
        self.warnings: list[Notice] = job.warnings

    def __repr__(self) -> str:
        if not self.mean:
            return f"<Analysis of a watched run with no profiled step: {len(self.findings)} findings>"
        return f"<Analysis of {len(self._job.ranks)} ranks: {self.mean['time']:.1f} ms a step, dims {self.dims}>"

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return summary_content(self._job)

    @property
    def detail(self) -> Table:
        """The rows of detail.csv: one for each rank and step."""
        return tables.as_rows(tables.detail(self._job))

    @property
    def steps(self) -> Table:
        """The rows of steps.csv: one for each step of the whole run. Empty if the job was not watched."""
        return tables.as_rows(tables.steps(self._job))

    @property
    def kernels(self) -> Table:
        """The rows of kernels.csv: kernels, operators and copies, on the first rank of each stage."""
        return tables.as_rows(tables.kernels(self._job))

    @property
    def communication(self) -> Table:
        """A row for each source of communication."""
        return tables.communication(self._job)

    @property
    def structure(self) -> Table:
        """The rows of structure.csv. Empty if layers were neither recorded nor inferred."""
        return structure_rows(self._job)

    @property
    def operators(self) -> Table:
        """The rows of operators.csv. Empty if layers were neither recorded nor inferred."""
        return tables.as_rows(tables.operators(self._job))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the files of `analyze --out` to a folder or a URL."""
        destination = Location.of(os.fspath(folder))
        check_results_folder("save()", destination)
        save_results(destination, self._job, self._paths)
