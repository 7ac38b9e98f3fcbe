"""Renders the short summary for the terminal: step time, a bar for each part, and the main findings."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from proflaunch.analysis.parts import COMPUTE, IDLE, UNCLASSIFIED
from proflaunch.analysis.rank.axes import INFERRED
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import printable
from proflaunch.ranges import name_numbers
from proflaunch.reports.causes_text import cause_lines, main_idle_causes
from proflaunch.reports.part_names import PART_NAMES, layout_text
from proflaunch.reports.run_text import (
    finding_heading,
    finding_text,
    ms_text,
    overhead_text,
    whole_run_lines,
    window_text,
)
from proflaunch.reports.structure_text import structure_report

_BAR_WIDTH = 20
_FINDINGS_SHOWN = 3
_EIGHTHS = " ▏▎▍▌▋▊▉"
_MIN_SHOWN_MS = 0.0005


def terminal_summary(job: JobSummary, files: str | None, ascii_only: bool) -> RenderableType:
    lines = [Text(), *map(Text, structure_report(job))]
    if job.run:
        first, *rest = whole_run_lines(job.run)
        lines += [Text(first, "bold"), *map(Text, rest)]
    if job.ranks:
        lines += [_heading(job), *_bars(job, ascii_only)]
    facts = [*cause_lines(job), ("Layout", layout_text(job)), ("Profiler", overhead_text(job))]
    facts += [*(("Captured", window_text(window)) for window in job.windows), ("Files", files or "")]
    lines += [*_findings(job), *(Text.assemble((f"{name:<10}", "bold"), text) for name, text in facts if text)]
    for line in lines:
        line.plain = printable(line.plain)
    return Group(*lines)


def _heading(job: JobSummary) -> Text:
    ranks = name_numbers("rank", (rank.rank for rank in job.ranks))
    if job.world_size and job.world_size > len(job.ranks):
        ranks += f", {len(job.ranks):,} of the job's {job.world_size:,} ranks"
    basis = f" (mean of {name_numbers('step', job.averaged_steps)} on {ranks}; {job.clock} clock)"
    return Text.assemble((f"One step takes {ms_text(job.mean['time'])}", "bold"), basis)


def _findings(job: JobSummary) -> Iterator[Text]:
    shown = 1 if job.hang else _FINDINGS_SHOWN  # advice on speed is of no use to a job that hangs
    for number, finding in enumerate(job.findings[:shown], 1):
        yield Text.assemble(
            (finding_heading(number, finding), "bold"),
            finding_text(finding, job.hang),
            (f"\n   {finding.advice}", "dim"),
        )
    if len(job.findings) > shown:
        yield Text(f"   Smaller findings in the report: {len(job.findings) - shown}.", "dim")
    if job.run and not job.ranks and not job.findings:
        yield Text("No stall, slowdown or hang was found.")


def _bars(job: JobSummary, ascii_only: bool) -> Iterator[Text]:
    longest = max(job.mean[part] for part in PART_NAMES)
    for part, name in PART_NAMES.items():
        ms = job.mean[part]
        if ms >= _MIN_SHOWN_MS:
            colour = "green" if part in COMPUTE else {IDLE: "dim", UNCLASSIFIED: "red"}.get(part, "yellow")
            figures = f"  {name:<23}{ms_text(ms):>11} {ms / job.mean['time']:6.1%}  "
            line = Text.assemble(figures, (_bar(ms / longest, ascii_only), colour), (f" {_note(job, part)}", "dim"))
            line.rstrip()
            yield line


def _bar(fraction: float, ascii_only: bool) -> str:
    whole, eighths = divmod(round(fraction * _BAR_WIDTH * 8), 8)
    return "#" * whole if ascii_only else ("█" * whole + _EIGHTHS[eighths]).rstrip()


def _note(job: JobSummary, part: str) -> str:
    if part == IDLE:
        return ", ".join(f"{cause} {ms_text(ms)}" for cause, ms in main_idle_causes(job).items())
    sources = [source for source in job.sources if source.column == part]
    notes = []
    if hidden := sum(source.hidden_ms for source in sources):
        notes.append(f"+{ms_text(hidden)} hidden")
    if inferred := sum(source.ms for source in sources if source.evidence == INFERRED):
        notes.append("inferred" if inferred > 0.999 * job.mean[part] else f"{ms_text(inferred)} inferred")
    return ", ".join(notes)
