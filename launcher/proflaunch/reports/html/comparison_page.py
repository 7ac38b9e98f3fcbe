"""Renders the page of `compare --html`: each run against the first, part by part and operator by operator."""

from collections.abc import Iterator
from typing import NamedTuple

from proflaunch.analysis.causes import NO_OPERATOR, REMAINDER
from proflaunch.analysis.job.comparison import WHOLE_RUN, Change, ComparedRun, Measure
from proflaunch.notices import Notice
from proflaunch.reports.comparison import MIN_CHANGE_SHARE, TOTALS, answer_lines, shown_decimals
from proflaunch.reports.html.blocks import (
    TOTAL,
    WIDE_CELLS,
    Row,
    Table,
    Tile,
    brief_name,
    count,
    figure,
    numbered,
    time_tile,
)
from proflaunch.reports.html.rendering import render
from proflaunch.reports.part_names import finding_title, layout_text, part_names
from proflaunch.reports.run_text import rate_text

_WORK_SHOWN, _FINDINGS_SHOWN = 20, 3


class Side(NamedTuple):
    """A run, or the repeated runs of one side."""

    run: ComparedRun
    facts: str
    findings: list[tuple[str, str]]  # each one's heading and message
    tables: list[Table]  # against the first run


def comparison_html(runs: list[ComparedRun], warnings: list[Notice]) -> bytes:
    names = part_names(" and ".join({run.job.clock for run in runs if run.job.ranks}))
    parts = {
        part: name for part, name in names.items() if any(round(_ms(run, part), shown_decimals(runs)) for run in runs)
    }
    sides = [
        Side(run, " · ".join(filter(None, _facts(run))), list(_findings(run)), _tables(number, runs, parts))
        for number, run in enumerate(runs, 1)
    ]
    return render(
        "comparison.html",
        name=" against ".join(run.name for run in runs[::-1]) if len(runs) <= 2 else f"{len(runs)} runs compared",
        answer=answer_lines(runs),
        endings=list(_bad_endings(runs)),
        tiles=list(_tiles(runs)),
        sides=sides,
        parts=parts,
        decimals=shown_decimals(runs),
        longest_ms=max(_ms(run, "time") for run in runs),
        warnings=warnings,
    )


def _ms(run: ComparedRun, part: str) -> float:
    return run.measures[part].ms if part in run.measures else 0.0


def _bad_endings(runs: list[ComparedRun]) -> Iterator[str]:
    for run in runs:
        if (has_hung := any(job.hang for job in run.jobs)) or run.failed_status:
            ending = "hung" if has_hung else f"ended with status {run.failed_status}"
            yield f"The job of {run.name} {ending}, so only its steps until then count."


def _tiles(runs: list[ComparedRun]) -> Iterator[Tile]:
    part = WHOLE_RUN if all(WHOLE_RUN in run.measures for run in runs) else "time"
    for number, run in enumerate(runs, 1):
        if part in run.measures:
            change = _percent(run.changes[part]) if part in run.changes else ""
            note = "a step, whole run" if part == WHOLE_RUN else "a profiled step"
            yield time_tile(f"[{number}] {run.name}", _ms(run, part), f"{note}{change and f'; {change}'}")


def _facts(run: ComparedRun) -> Iterator[str | None]:
    job = run.job
    yield f"{len(run.jobs)} runs, described by the first" if len(run.jobs) > 1 else ""
    if job.ranks:
        yield f"{numbered('step', job.averaged_steps)} on {numbered('rank', [rank.rank for rank in job.ranks])}"
    yield job.explanation.device_name
    yield layout_text(job)
    for name, unit in {"samples_per_s": "samples", "tokens_per_s": "tokens"}.items():
        yield f"{rate_text(rate)} {unit} a second" if (rate := run.rate(name)) else ""


def _findings(run: ComparedRun) -> Iterator[tuple[str, str]]:
    for finding in run.job.findings[:_FINDINGS_SHOWN]:
        yield finding_title(finding.kind), finding.message


def _tables(number: int, runs: list[ComparedRun], parts: dict[str, str]) -> list[Table]:
    least_ms = MIN_CHANGE_SHARE * _ms(runs[0], "time")
    tables = _parts_table(number, runs, parts, least_ms), _work_table(number, runs[number - 1], least_ms)
    return [table for table in tables if table.rows]


def _parts_table(number: int, runs: list[ComparedRun], parts: dict[str, str], least_ms: float) -> Table:
    baseline, run, decimals = runs[0], runs[number - 1], shown_decimals(runs)
    rows = []
    for part, name in (TOTALS | parts).items():
        if change := run.changes.get(part):
            is_small = part in parts and abs(change.ms) < least_ms
            cells = [_with_spread(each.measures[part], decimals) for each in (baseline, run)]
            cells += [_signed(change.ms, decimals), "" if is_small else _percent(change)]
            style = f"{TOTAL * (part in TOTALS)} {'' if is_small or change.is_noise else _better_or_worse(change.ms)}"
            rows.append(Row(name, cells, part=part * (part in parts), style=style))
    between = "runs" if len(run.jobs) + len(baseline.jobs) > 2 else "steps"
    note = (
        f"± is the standard deviation between {between}. Noise: the {between} vary too much to call it a change. "
        "A change of under 1% of the step has no percentage."
    )
    return Table(
        f"parts-{number}", ["ms a step", "[1]", f"[{number}]", "Change, ms", "Change"], rows, note, style=WIDE_CELLS
    )


def _work_table(number: int, run: ComparedRun, least_ms: float) -> Table:
    work = [each for each in run.work if abs(each.ms) > least_ms and each.name not in (REMAINDER, NO_OPERATOR)]
    rows = []
    for each in work[:_WORK_SHOWN]:
        calls = " to ".join(dict.fromkeys(map(count, (each.calls_before, each.calls_after))))
        cells = [calls, figure(each.ms_before), figure(each.ms_after), _signed(each.ms)]
        cells.append(_work_percent(each.ms_before, each.ms_after))
        name = brief_name(each.name)
        rows.append(Row(name, cells, each.level, is_code=True, style=_better_or_worse(each.ms)))
    note = (
        "Changes of over 1% of the profiled step; they are not tested for noise. Operators and kernels are two views "
        "of the same time. compare --diff FILE writes every row."
    )
    headings = ["What changed most", "Calls", "[1], ms", f"[{number}], ms", "Change, ms", "Change"]
    return Table(f"work-{number}", headings, rows, note, style=WIDE_CELLS)


def _with_spread(measure: Measure, decimals: int) -> str:
    return figure(measure.ms, decimals) + (
        "" if measure.spread_ms is None else f" ±{figure(measure.spread_ms, decimals)}"
    )


def _signed(ms: float, decimals: int = 3) -> str:
    return f"{ms:+,.{decimals}f}" if round(ms, decimals) else figure(0, decimals)


def _percent(change: Change) -> str:
    if not round(change.ms, 3):
        return "same"
    return "noise" if change.is_noise else "new" if change.fraction is None else f"{change.fraction:+,.1%}"


def _work_percent(before_ms: float, after_ms: float) -> str:
    return "new" if not before_ms else "gone" if not after_ms else f"{after_ms / before_ms - 1:+,.1%}"


def _better_or_worse(change_ms: float) -> str:
    return "" if not round(change_ms, 3) else "good" if change_ms < 0 else "bad"
