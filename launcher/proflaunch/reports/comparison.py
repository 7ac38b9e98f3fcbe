"""Renders a comparison of runs, as text and as JSON."""

import msgspec

from proflaunch.analysis.job.comparison import Change, ComparedRun, Measure
from proflaunch.notices import Notice
from proflaunch.ranges import name_numbers
from proflaunch.reports.part_names import PART_NAMES
from proflaunch.runs.manifest import FORMAT

_LEGEND = "+- is the standard deviation between steps. (noise): the steps vary too much to call it a change."
_ROW_LABELS = {"time": "step"} | {part: f"  {name}" for part, name in PART_NAMES.items()}


def comparison_text(runs: list[ComparedRun]) -> str:
    parts = ["time", *(part for part in PART_NAMES if any(round(run.measures[part].ms, 3) for run in runs))]
    decimals = 1 if min(run.job.mean["time"] for run in runs) >= 50 else 3
    columns = [_padded(["ms a step", *(_ROW_LABELS[part] for part in parts)], "<")]
    for number, run in enumerate(runs, 1):
        columns.append(_measure_column(f"[{number}]", [run.measures[part] for part in parts], decimals))
        if run.changes:
            changes = [_change_text(run.changes[part], decimals) for part in parts]
            columns.append(_padded(["against [1]", *changes], "<"))
    lines = [*(_run_heading(number, run) for number, run in enumerate(runs, 1)), ""]
    lines += ["   ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if any(run.measures["time"].spread_ms is not None for run in runs):
        lines += ["", _LEGEND]
    return "\n".join(lines)


def comparison_json(runs: list[ComparedRun], too_slow: list[ComparedRun], warnings: list[Notice]) -> bytes:
    content = {
        "format": FORMAT,
        "runs": [
            {
                "name": run.name,
                "dims": run.job.dims,
                "parts": run.measures,
                "changes": {part: vars(each) | {"is_noise": each.is_noise} for part, each in run.changes.items()},
                "over_limit": any(run is each for each in too_slow),
            }
            for run in runs
        ],
        "warnings": warnings,
    }
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def _run_heading(number: int, run: ComparedRun) -> str:
    job = run.job
    ranks = f"{len(job.ranks)} {'ranks' if len(job.ranks) > 1 else 'rank'}"
    layout = " ".join(f"{name}={degree}" for name, degree in job.dims.items())
    facts = [f"{name_numbers('step', job.averaged_steps)} on {ranks}", layout]
    facts += [f"first finding: {finding.kind}" for finding in job.findings[:1]]
    return f"[{number}] {run.name}: {'; '.join(filter(None, facts))}"


def _measure_column(heading: str, measures: list[Measure], decimals: int) -> list[str]:
    means = _padded([heading, *(f"{each.ms:,.{decimals}f}" for each in measures)], ">")
    spreads = ["" if each.spread_ms is None else f" +-{each.spread_ms:,.{decimals}f}" for each in measures]
    return [mean + spread for mean, spread in zip(means, _padded(["", *spreads], "<"), strict=True)]


def _change_text(change: Change, decimals: int) -> str:
    if not round(change.ms, decimals):
        return "same"
    if change.is_noise:
        return f"{change.ms:+,.{decimals}f} (noise)"
    share = "new" if change.fraction is None else f"{change.fraction:+.1%}"
    return f"{change.ms:+,.{decimals}f} ({share})"


def _padded(cells: list[str], align: str) -> list[str]:
    width = max(map(len, cells))
    return [f"{cell:{align}{width}}" for cell in cells]
