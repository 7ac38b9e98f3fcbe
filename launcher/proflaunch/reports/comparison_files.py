"""Renders the files of `compare --json` and `--diff`. Their means are of all profiled steps, slow ones included."""

import msgspec

from proflaunch.analysis.job.comparison import ComparedRun
from proflaunch.notices import Notice
from proflaunch.reports.comparison import RATES
from proflaunch.reports.tables import Column, as_csv
from proflaunch.runs.manifest import FORMAT

_WORK_IN_JSON = 20


def diff_csv(run: ComparedRun) -> bytes:
    specs = {
        "level": "",
        "name": "",
        "calls_before": ".2f",
        "calls_after": ".2f",
        "ms_before": ".4f",
        "ms_after": ".4f",
    }
    return as_csv([Column(name, [getattr(row, name) for row in run.work], spec) for name, spec in specs.items()])


def comparison_json(runs: list[ComparedRun], too_slow: list[ComparedRun], warnings: list[Notice]) -> bytes:
    content = {
        "format": FORMAT,
        "runs": [
            {
                "name": run.name,
                "dims": run.job.dims,
                "parts": run.measures,
                "changes": {part: vars(each) | {"is_noise": each.is_noise} for part, each in run.changes.items()},
                "runs": len(run.jobs),
                **{name: run.rate(name) for name in RATES},
                "differences": run.differences,
                "work": run.work[:_WORK_IN_JSON],
                "over_limit": any(run is each for each in too_slow),
            }
            for run in runs
        ],
        "warnings": warnings,
    }
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"
