"""From paths to a job summary."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import msgspec

from proflaunch.analysis.job import summarise_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import ProflaunchError
from proflaunch.flows.summarise import summarise_sources
from proflaunch.traces.discovery import discover

ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Given a title and a total, gives a function to call with the amount done."""


def no_progress(_title: str, _total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda _done: None)


def analyse_paths(paths: Sequence[str], given: Options, progress: ProgressBar = no_progress) -> JobSummary:
    inputs = discover(paths)
    options = _over_stored(given, inputs.manifest.analysis) if inputs.manifest else given
    with progress("Reading traces", sum(source.size for source in inputs.sources)) as show:
        ranks, warnings = summarise_sources(inputs.sources, options, show)
    warnings = inputs.warnings + warnings
    if not ranks:
        reasons = "\n".join(notice.message for notice in warnings)
        raise ProflaunchError(reasons or f"no profiler trace was found in {', '.join(paths)}.")
    return summarise_job(ranks, options, warnings, exact_dims=bool(given.dims) and not inputs.is_run)


def _over_stored(given: Options, stored: dict[str, object]) -> Options:
    try:
        base = msgspec.convert(stored, Options)
    except msgspec.ValidationError as error:
        raise ProflaunchError(f"the run's manifest has damaged analysis options ({error}).") from error
    return Options(
        dims=base.dims | given.dims,
        steps=given.steps or base.steps,
        groups=base.groups | given.groups,
        site_rules=given.site_rules + base.site_rules,
    )
