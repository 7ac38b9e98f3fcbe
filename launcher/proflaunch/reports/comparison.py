"""Renders a comparison of runs, as text and as JSON."""

import math
from statistics import fmean

import msgspec

from proflaunch.analysis.causes import NO_OPERATOR, REMAINDER
from proflaunch.analysis.job.comparison import WHOLE_RUN, Change, ComparedRun, Measure
from proflaunch.analysis.job.ranking import global_batch, speed_of
from proflaunch.analysis.job.work_changes import WorkChange
from proflaunch.analysis.run.wording import short_name
from proflaunch.notices import Notice
from proflaunch.ranges import name_numbers
from proflaunch.reports.nd_text import dims_text
from proflaunch.reports.part_names import PART_NAMES, finding_title, layout_text, part_names
from proflaunch.reports.run_text import rate_text
from proflaunch.reports.tables import Column, as_csv
from proflaunch.runs.manifest import FORMAT

_LEGEND = "+- is the standard deviation between {0}. (noise): the {0} vary too much to call it a change."
TOTALS = {WHOLE_RUN: "whole run", "time": "profiled step"}
_WORK_SHOWN, _WORK_IN_JSON = 6, 20
MIN_CHANGE_SHARE = 0.01  # of the step; a smaller change of a part or an operator is not shown
_RATES = {"samples_per_s": "samples", "tokens_per_s": "tokens"}


def comparison_text(runs: list[ComparedRun], uses_nd: bool = False) -> str:
    measured = [(part, measure) for run in runs for part, measure in run.measures.items()]
    decimals = shown_decimals(runs)
    shown = {part for part, measure in measured if part not in PART_NAMES or round(measure.ms, decimals)}
    clocks = {run.job.clock for run in runs if run.job.ranks}
    labels = TOTALS | {part: f"  {name}" for part, name in part_names(" and ".join(clocks)).items()}
    parts = [part for part in labels if part in shown]
    least_ms = dict.fromkeys(PART_NAMES, MIN_CHANGE_SHARE * runs[0].job.mean.get("time", 0.0))
    columns = [_padded(["ms a step", *(labels[part] for part in parts)], "<")]
    for number, run in enumerate(runs, 1):
        columns.append(_measure_column(f"[{number}]", [run.measures.get(part) for part in parts], decimals))
        if run.changes:
            changes = [_change_text(run.changes.get(part), decimals, least_ms.get(part, 0.0)) for part in parts]
            columns.append(_padded(["against [1]", *changes], "<"))
    lines = [
        *_verdicts(runs, decimals),
        *(_run_heading(number, run, uses_nd) for number, run in enumerate(runs, 1)),
        "",
    ]
    lines += ["   ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    lines += _throughput_lines(runs)
    if any(measure.spread_ms is not None for _, measure in measured):
        lines += ["", _LEGEND.format("runs" if any(len(run.jobs) > 1 for run in runs) else "steps")]
    if len(runs) > 1 and all(run.job.ranks for run in runs):
        lines.append("A part's change is left out if it is under 1% of the step.")
    for number, run in enumerate(runs[1:], 2):
        lines += _work_lines(number, run, runs[0].job.mean.get("time", 0.0))
    return "\n".join(lines)


def answer_lines(runs: list[ComparedRun]) -> list[str]:
    """Returns the sentences that give the result, for the page."""
    return [line.strip() for line in (*_verdicts(runs, shown_decimals(runs)), *_throughput_lines(runs)) if line]


def shown_decimals(runs: list[ComparedRun]) -> int:
    step_ms = [run.measures[part].ms for run in runs for part in TOTALS if part in run.measures]
    return 1 if min(step_ms, default=0) >= 10 else 3


def _verdicts(runs: list[ComparedRun], decimals: int) -> list[str]:
    """Returns the answer for two runs. Where the batches differ, samples a second are the answer instead."""
    if len(runs) != 2 or _throughput_lines(runs):
        return []
    after = runs[1]
    if not (part := next((part for part in TOTALS if part in after.changes), None)):
        return []
    change = after.changes[part]
    if change.is_noise or not change.fraction or not round(change.ms, decimals):
        verdict = "no clear change"
    else:
        verdict = f"{abs(change.fraction):.1%} {'less' if change.ms < 0 else 'more'} time"
    old, new = (f"{run.measures[part].ms:,.{decimals}f} ms" for run in runs)
    basis = "over the whole run" if part == WHOLE_RUN else "in the profiled steps"
    return [f"A step goes from {old} to {new} {basis}: {verdict}.", ""]


def _throughput_lines(runs: list[ComparedRun]) -> list[str]:
    """Returns each run's samples a second if the batches differ, since step times then mislead."""
    if len({global_batch(run.job) for run in runs} - {None}) < 2:
        return []
    is_profiled = not all(speed_of(job) for run in runs for job in run.jobs if global_batch(job))
    rates = [_samples_per_s(run, is_profiled) for run in runs]
    which = "in the profiled steps" if is_profiled else "without the profiler"
    lines = ["", f"The global batches differ, so compare samples a second, {which}:"]
    for number, (run, rate) in enumerate(zip(runs, rates, strict=True), 1):
        change = f" ({rate / rates[0] - 1:+.1%})" if number > 1 and rate and rates[0] else ""
        lines.append(
            f"  [{number}] " + (f"{rate_text(rate)}{change} at batch {global_batch(run.job):,}" if rate else "unknown")
        )
    return lines


def _samples_per_s(run: ComparedRun, is_profiled: bool) -> float | None:
    if is_profiled:
        rates = [(global_batch(job) or 0) * 1e3 / (job.mean.get("time") or math.inf) for job in run.jobs]
    else:
        rates = [(speed.samples_per_s or 0) if (speed := speed_of(job)) else 0 for job in run.jobs]
    return fmean(rates) if all(rates) else None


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


def _work_lines(number: int, run: ComparedRun, step_ms: float) -> list[str]:
    rows = [
        each
        for each in run.work
        if abs(each.ms) > MIN_CHANGE_SHARE * step_ms and each.name not in (REMAINDER, NO_OPERATOR)
    ]
    if not rows:
        return []
    cells = [("", "", "change", "ms a step", "calls")] + [
        (
            f"  {each.level}",
            short_name(each.name),
            f"{each.ms:+,.3f}",
            f"{each.ms_before:,.3f} to {each.ms_after:,.3f}",
            _calls_text(each),
        )
        for each in rows[:_WORK_SHOWN]
    ]
    columns = [_padded(list(column), align) for column, align in zip(zip(*cells, strict=True), "<<><<", strict=True)]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return ["", f"What changed most from [1] to [{number}], in the profiled steps:", *lines]


def _calls_text(change: WorkChange) -> str:
    before, after = (
        f"{calls:,.0f}" if calls >= 1 else f"{calls:.2g}" for calls in (change.calls_before, change.calls_after)
    )
    if not (change.calls_before and change.calls_after):
        return f"{after}, new" if change.calls_after else f"{before}, gone"
    return before if before == after else f"{before} to {after}"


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
                **{name: run.rate(name) for name in _RATES},
                "differences": run.differences,
                "work": run.work[:_WORK_IN_JSON],
                "over_limit": any(run is each for each in too_slow),
            }
            for run in runs
        ],
        "warnings": warnings,
    }
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def _run_heading(number: int, run: ComparedRun, uses_nd: bool) -> str:
    job = run.job
    facts = [f"{len(run.jobs)} runs"] if len(run.jobs) > 1 else []
    if job.ranks:
        ranks = f"{len(job.ranks)} {'ranks' if len(job.ranks) > 1 else 'rank'}"
        facts.append(f"{name_numbers('step', job.averaged_steps)} on {ranks}")
    facts.append(dims_text(job) if uses_nd else layout_text(job))
    facts += [f"{rate_text(rate)} {unit} a second" for name, unit in _RATES.items() if (rate := run.rate(name))]
    facts += [f"first finding: {finding_title(finding.kind)}" for finding in job.findings[:1]]
    differences = f"\n    against [1]: {'; '.join(run.differences)}" if run.differences else ""
    return f"[{number}] {run.name}: {'; '.join(filter(None, facts))}{differences}"


def _measure_column(heading: str, measures: list[Measure | None], decimals: int) -> list[str]:
    means = _padded([heading, *(f"{each.ms:,.{decimals}f}" if each else "-" for each in measures)], ">")
    spreads = [f" +-{each.spread_ms:,.{decimals}f}" if each and each.spread_ms is not None else "" for each in measures]
    return [mean + spread for mean, spread in zip(means, _padded(["", *spreads], "<"), strict=True)]


def _change_text(change: Change | None, decimals: int, least_ms: float) -> str:
    if change is None or abs(change.ms) < least_ms:
        return ""
    if not round(change.ms, decimals):
        return "same"
    if change.is_noise:
        return f"{change.ms:+,.{decimals}f} (noise)"
    share = "new" if change.fraction is None else f"{change.fraction:+.1%}"
    return f"{change.ms:+,.{decimals}f} ({share})"


def _padded(cells: list[str], align: str) -> list[str]:
    width = max(map(len, cells))
    return [f"{cell:{align}{width}}" for cell in cells]
