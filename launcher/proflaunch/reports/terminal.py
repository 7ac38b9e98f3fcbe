"""The summary for the terminal: the whole run, the findings, the step's parts, what to run next, and the warnings."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from rich.text import Text

from proflaunch.analysis.causes import ASCEND
from proflaunch.analysis.parts import COMPUTE, IDLE, LATE, UNCLASSIFIED
from proflaunch.analysis.run.wording import ms_text, numbered, some_ranks
from proflaunch.analysis.summaries import Finding, JobSummary
from proflaunch.limits import MOST_RANKS
from proflaunch.notices import Notice, is_partial, warning_text
from proflaunch.ranges import parse_ranges
from proflaunch.reports.causes_text import cause_lines, main_idle_causes
from proflaunch.reports.files import ND_REAL_FILE
from proflaunch.reports.names import (
    INFERRED_MEANING,
    clock_text,
    idle_cause_name,
    inferred_note,
    layout_text,
    part_names,
)
from proflaunch.reports.nd_text import dims_text
from proflaunch.reports.next_steps import Source, next_blocks
from proflaunch.reports.run_text import (
    advice_lines,
    finding_heading,
    finding_text,
    overhead_text,
    own_findings,
    whole_run_lines,
    window_text,
    without_slow_steps_text,
)
from proflaunch.reports.screen import Block, Importance, Line, labelled
from proflaunch.reports.structure_text import missing_figures, stage_text

ESSENTIAL, HIGH, MEDIUM, LOW, LOWEST, SPACING = Importance
_BAR_WIDTH = 12
_EIGHTHS = " ▏▎▍▌▋▊▉"
_MIN_SHARE = 0.0005  # of the step; a smaller part would read 0.0%
_LONGEST_SENTENCES = 500  # in characters
_MANY_RANKS = re.compile(r"[Rr]anks ((?:\d{1,7}(?:-\d{1,7})?,){6,}\d{1,7}(?:-\d{1,7})?)")


def summary_blocks(
    job: JobSummary, source: Source, warnings: Sequence[Notice], ascii_only: bool, in_full: bool
) -> list[Block]:
    usual = job.without_slow_steps()
    sections = [
        _opening(job, warnings),
        _findings(job, in_full),
        _parts(usual, ascii_only, in_full) if job.ranks else iter(()),
        chain(_facts(usual, source), next_blocks(job, source)),
    ]
    spaced = [block for each in filter(None, map(list, sections)) for block in (Block([Line("")], SPACING), *each)]
    return [*spaced[1:], *_warnings(warnings, in_full)]


def _short(text: str, in_full: bool = False) -> str:
    """Shortens the long lists of ranks in a message."""

    def shortened(found: re.Match[str]) -> str:
        with suppress(ValueError):  # a name from a trace can look like such a list
            ranges = parse_ranges(found[1])
            if sum(map(len, ranges)) <= MOST_RANKS and (ranks := some_ranks([*chain(*ranges)])).endswith("...)"):
                return ranks
        return found[0]

    return text if in_full else _MANY_RANKS.sub(shortened, text)


def _opening(job: JobSummary, warnings: Sequence[Notice]) -> Iterator[Block]:
    if job.run:
        first, second = whole_run_lines(job.run)
        yield Block([Line("", Text(first, "bold")), Line("  ", second.strip())], ESSENTIAL)
    if is_partial(warnings):
        yield Block([Line("", Text("The result is partial: see the warnings.", "bold red"))], ESSENTIAL)


def _findings(job: JobSummary, in_full: bool) -> Iterator[Block]:
    findings = own_findings(job)  # the profiler's overhead is among the facts
    for index, finding in enumerate(findings):
        if index and job.hang and not in_full:  # advice on speed is of no use to a job that hangs
            yield Block([], LOWEST, "{n} finding{s}")
        else:
            yield from _finding(job, finding, index, in_full)
    if job.run and not findings:
        yield Block([Line("", "No stall, slowdown or hang was found.")], ESSENTIAL)


def _finding(job: JobSummary, finding: Finding, index: int, in_full: bool) -> Iterator[Block]:
    message, *places = (_short(text, in_full) for text in finding_text(finding, job.hang))
    is_cut = len(message) > _LONGEST_SENTENCES and not in_full
    if is_cut:
        message = f"{message[:_LONGEST_SENTENCES]}..." + "".join(f" See {line}." for line in finding.where[:1])
    advice = [Line("   -> ", text) for text in advice_lines(finding)]
    heading = Line("", Text(finding_heading(index + 1, finding, bool(job.run)), "bold"))
    opening = [heading, Line("   ", message)]
    importance = (ESSENTIAL, HIGH, MEDIUM)[index] if index < 3 else LOW
    main = Block(opening if places else opening + advice[:1], importance, "{n} finding{s}")
    yield main
    if is_cut:
        yield Block([], LOWEST, "the end of a long message", needs=main)
    for number, place in enumerate(places):
        yield Block([Line("   ", place)], ESSENTIAL if number < 2 else HIGH, "{n} place{s} of the hang", needs=main)
    if places:
        yield Block(advice[:1], ESSENTIAL, needs=main)
    for line in advice[1:]:
        yield Block([line], LOW if index else MEDIUM, "{n} piece{s} of advice", needs=main)


def _parts(job: JobSummary, ascii_only: bool, in_full: bool) -> Iterator[Block]:
    ranks = some_ranks([rank.rank for rank in job.ranks])
    if job.world_size and job.world_size > len(job.ranks):
        ranks += f", {len(job.ranks):,} of the job's {job.world_size:,}"
    basis = f" (mean of {numbered('step', job.averaged_steps)} on {ranks}; {clock_text(job)})"
    heading = Text.assemble((f"A profiled step takes {ms_text(job.mean['time'])}", "bold"), basis)
    yield Block([Line("", heading), *[Line("  ", without_slow_steps_text(job))] * bool(job.usual)], ESSENTIAL)
    names = part_names(job.clock)
    shares = {part: job.mean[part] / job.mean["time"] for part in names if job.mean[part] > 0 < job.mean["time"]}
    for part, share in shares.items():
        if share < _MIN_SHARE and not in_full:
            continue
        colour = "green" if part in COMPUTE else {IDLE: "dim", UNCLASSIFIED: "red"}.get(part, "yellow")
        figures = f"  {names[part]:<22}{ms_text(job.mean[part]):>11} {share:6.1%} "
        bar = Text.assemble(figures, (_bar(share / max(shares.values()), ascii_only), colour), " ")
        importance = ESSENTIAL if share >= 0.1 else HIGH if share >= 0.01 else MEDIUM
        row = Block([Line(bar, Text(_note(job, part), "dim"))], importance, "{n} small part{s}")
        yield row
        causes = main_idle_causes(job) if part == IDLE else {}
        text = ", ".join(f"{cause} {ms_text(ms)}" for cause, ms in causes.items())
        if text and text != f"{idle_cause_name(LATE, 'host')} {ms_text(job.mean[part])}":  # which the row has said
            importance = HIGH if share >= 0.1 else LOW
            yield Block([Line("    of which ", text)], importance, "the causes of idle", needs=row)
    if any(inferred_note(job, part) for part, share in shares.items() if share >= 0.01):
        yield Block([Line("  ", Text(INFERRED_MEANING, "dim"))], LOWEST)


def _bar(fraction: float, ascii_only: bool) -> str:
    whole, eighths = divmod(round(fraction * _BAR_WIDTH * 8), 8)
    return "#" * whole if ascii_only else ("█" * whole + _EIGHTHS[eighths]).rstrip()


def _note(job: JobSummary, part: str) -> str:
    sources = [source for source in job.sources if source.column == part]
    notes = []
    if hidden := sum(source.hidden_ms for source in sources):
        notes.append(f"+{ms_text(hidden)} overlapped")
    return ", ".join(filter(None, [*notes, inferred_note(job, part)]))


def _facts(job: JobSummary, source: Source) -> Iterator[Block]:
    def fact(label: str, text: str, importance: Importance, noun: str) -> list[Block]:
        return [Block([labelled(label, text)], importance, noun)] if text else []

    for label, text in cause_lines(job):
        importance = LOW if label in ("Operators", "Kernels") else LOWEST
        yield from fact(label, text, importance, label if label == "FLOP/s" else label.lower())
    yield from fact("Layout", layout_text(job), LOW, "the layout")
    if source.uses_nd:
        row = f"; the row is in {ND_REAL_FILE}, beside the report" if source.results and job.waits_are_visible else ""
        yield from fact("For ND", f"{dims_text(job)}{row}".lstrip("; "), HIGH, "ND's dimensions")
    if job.stage_figures and not source.has_tables:
        has_layers = any(stage.layers for stage in job.stage_figures)
        importance = LOWEST if ASCEND in job.ranks[0].causes.facts else MEDIUM  # elsewhere they were asked for
        stages = [
            block
            for stage in job.stage_figures
            for block in fact(f"Stage {stage.stage}", stage_text(stage), importance, "{n} stage{s}")
        ]
        yield from stages
        if stages and (missing := _short("; ".join(missing_figures(job)))):
            yield Block([labelled("Not given", missing)], importance, "what the stages lack", needs=stages[0])
        if has_layers:
            yield Block([], LOWEST, "each stage's table")
    overhead = [each for each in job.findings if each.kind == "profiler_overhead"]
    remarks = [f"The parts above are too high by that much. {each.advice} [{each.kind}]" for each in overhead]
    text = " ".join([overhead_text(job), *remarks]).strip()
    yield from fact("Profiler", text, HIGH if overhead else LOWEST, "the profiler's overhead")
    for window in job.windows:
        yield from fact("Captured", window_text(window), MEDIUM, "{n} captured window{s}")


def _warnings(warnings: Sequence[Notice], in_full: bool) -> Iterator[Block]:
    """Those that make the result partial come first, and then the first of each code."""
    seen: set[str] = set()
    for notice in sorted(warnings, key=lambda each: not each.partial):
        is_high = notice.partial or (notice.code not in seen and len(seen) < 4)
        importance = ESSENTIAL if not seen else HIGH if is_high else MEDIUM
        seen.add(notice.code)
        yield Block(
            [], importance, "{n} warning{s} (printed above)", notice.code, _short(warning_text(notice), in_full)
        )
