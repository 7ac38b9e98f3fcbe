"""Renders a comparison of runs for the terminal."""

import textwrap
from collections.abc import Iterator

from proflaunch.analysis.job.comparison import Change, ComparedRun, Measure, without_slow_steps
from proflaunch.analysis.run.wording import short_name
from proflaunch.reports.blocks import table_lines
from proflaunch.reports.comparison import (
    TOTALS,
    change_tables,
    change_word,
    is_small,
    noise_note,
    run_facts,
    shown_decimals,
    shown_parts,
    signed,
    slow_step_notes,
    throughput_lines,
    verdicts,
)
from proflaunch.reports.names import finding_title
from proflaunch.reports.run_text import own_findings

_WORK_SHOWN, _WIDTH = 6, 80


def comparison_text(runs: list[ComparedRun], uses_nd: bool = False) -> str:
    lines = verdicts(runs, shown_decimals(runs))
    throughput, runs = throughput_lines(runs), without_slow_steps(runs)
    lines += [line for number, run in enumerate(runs, 1) for line in _run_lines(number, run, uses_nd)]
    lines += ["", *_parts_lines(runs), *throughput, ""]
    lines += [line for note in _notes(runs) for line in textwrap.wrap(note, _WIDTH, break_on_hyphens=False)]
    for number in range(2, len(runs) + 1):
        if tables := change_tables(runs, number, _WORK_SHOWN, short_name):
            lines += ["", f"What changed most from [1] to [{number}], in the profiled steps:"]
            lines += [line for table in tables for line in table_lines(table)]
    return "\n".join(lines).rstrip()


def _run_lines(number: int, run: ComparedRun, uses_nd: bool) -> list[str]:
    facts = run_facts(run, uses_nd) + [
        f"first finding: {finding_title(each.kind)}" for each in own_findings(run.job)[:1]
    ]
    lines = _packed(f"[{number}] {run.name}:", facts)
    return lines + (_packed("    against [1]:", run.differences) if run.differences else [])


def _packed(head: str, facts: list[str]) -> list[str]:
    """Breaks lines only between facts, so that each can be searched for."""
    lines = [head]
    for index, fact in enumerate(facts, 1):
        if index > 1 and len(lines[-1]) + len(fact) + 2 > _WIDTH:
            lines.append("   ")
        lines[-1] += f" {fact}{';' * (index < len(facts))}"
    return lines


def _parts_lines(runs: list[ComparedRun]) -> list[str]:
    decimals = shown_decimals(runs)
    labels = {part: name for part, name in TOTALS.items() if any(part in run.measures for run in runs)}
    labels |= {part: f"  {name}" for part, name in shown_parts(runs).items()}
    columns = [_padded(["ms a step", *labels.values()], "<")]
    for number, run in enumerate(runs, 1):
        columns.append(_measure_column(f"[{number}]", [run.measures.get(part) for part in labels], decimals))
        if run.changes:
            changes = [_change_text(runs, part, run.changes.get(part), decimals) for part in labels]
            columns.append(_padded(["against [1]", *changes], "<"))
    return ["   ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _notes(runs: list[ComparedRun]) -> Iterator[str]:
    yield from slow_step_notes(runs)
    if any(measure.spread_ms is not None for run in runs for measure in run.measures.values()):
        yield noise_note(runs, "+-")
    if len(runs) > 1 and all(run.job.ranks for run in runs):
        yield "A part's change is left out if it is under 1% of the step."


def _measure_column(heading: str, measures: list[Measure | None], decimals: int) -> list[str]:
    means = _padded([heading, *(f"{each.ms:,.{decimals}f}" if each else "-" for each in measures)], ">")
    spreads = [f" +-{each.spread_ms:,.{decimals}f}" if each and each.spread_ms is not None else "" for each in measures]
    return [mean + spread for mean, spread in zip(means, _padded(["", *spreads], "<"), strict=True)]


def _change_text(runs: list[ComparedRun], part: str, change: Change | None, decimals: int) -> str:
    if change is None or (part not in TOTALS and is_small(runs, change.ms)):
        return ""
    word = change_word(change, decimals)
    return word if word == "same" else f"{signed(change.ms, decimals)} ({word})"


def _padded(cells: list[str], align: str) -> list[str]:
    width = max(map(len, cells))
    return [f"{cell:{align}{width}}" for cell in cells]
