"""Renders the page of `compare --html`: each run against the first, part by part and operator by operator."""

from collections.abc import Iterator
from typing import NamedTuple

from proflaunch.analysis.job.comparison import WHOLE_RUN, ComparedRun, Measure, without_slow_steps
from proflaunch.notices import Notice
from proflaunch.reports.blocks import TOTAL, WIDE_CELLS, Row, Table, Tile, brief_name, figure, time_tile
from proflaunch.reports.comparison import (
    TOTALS,
    answer_lines,
    better_or_worse,
    change_tables,
    change_word,
    is_small,
    noise_note,
    run_facts,
    shown_decimals,
    shown_parts,
    signed,
    slow_step_notes,
)
from proflaunch.reports.html.rendering import render
from proflaunch.reports.names import finding_title
from proflaunch.reports.run_text import in_shown_order

_WORK_SHOWN, _FINDINGS_SHOWN = 20, 3


class Side(NamedTuple):
    """A run, or the repeated runs of one side."""

    run: ComparedRun
    facts: str
    findings: list[tuple[str, str]]  # each one's heading and message
    tables: list[Table]  # against the first run


def comparison_html(runs: list[ComparedRun], warnings: list[Notice]) -> bytes:
    answer, runs = answer_lines(runs), without_slow_steps(runs)
    parts = shown_parts(runs)
    sides = [
        Side(run, " · ".join(run_facts(run)), list(_findings(run)), _tables(number, runs, parts))
        for number, run in enumerate(runs, 1)
    ]
    return render(
        "comparison.html",
        name=" against ".join(run.name for run in runs[::-1]) if len(runs) <= 2 else f"{len(runs)} runs compared",
        answer=answer,
        slow_steps=list(slow_step_notes(runs)),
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
            change = change_word(run.changes[part], shown_decimals(runs)) if part in run.changes else ""
            note = "a step, whole run" if part == WHOLE_RUN else "a profiled step"
            yield time_tile(f"[{number}] {run.name}", _ms(run, part), f"{note}{change and f'; {change}'}")


def _findings(run: ComparedRun) -> Iterator[tuple[str, str]]:
    for finding in in_shown_order(run.job)[:_FINDINGS_SHOWN]:
        yield finding_title(finding.kind), finding.message


def _tables(number: int, runs: list[ComparedRun], parts: dict[str, str]) -> list[Table]:
    if not runs[number - 1].changes:
        return []
    return [_parts_table(number, runs, parts), *change_tables(runs, number, _WORK_SHOWN, brief_name)]


def _parts_table(number: int, runs: list[ComparedRun], parts: dict[str, str]) -> Table:
    baseline, run, decimals = runs[0], runs[number - 1], shown_decimals(runs)
    rows = []
    for part, name in (TOTALS | parts).items():
        if change := run.changes.get(part):
            is_minor = part in parts and is_small(runs, change.ms)
            cells = [_with_spread(each.measures[part], decimals) for each in (baseline, run)]
            cells += [signed(change.ms, decimals), "" if is_minor else change_word(change, decimals)]
            style = f"{TOTAL * (part in TOTALS)} {'' if is_minor or change.is_noise else better_or_worse(change.ms)}"
            rows.append(Row(name, cells, part=part * (part in parts), style=style))
    note = f"{noise_note(runs, '±')} A change of under 1% of the step has no percentage."
    headings = ["ms a step", "[1]", f"[{number}]", "Change, ms", "Change"]
    return Table(f"parts-{number}", headings, rows, note, style=WIDE_CELLS)


def _with_spread(measure: Measure, decimals: int) -> str:
    return figure(measure.ms, decimals) + (
        "" if measure.spread_ms is None else f" ±{figure(measure.spread_ms, decimals)}"
    )
