"""Renders the short summary for the terminal: step time, a bar for each part, and the main findings."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from proflaunch.analysis.parts import COMPUTE, IDLE, UNCLASSIFIED
from proflaunch.analysis.rank.axes import INFERRED
from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import printable
from proflaunch.ranges import name_numbers
from proflaunch.reports.part_names import PART_NAMES
from proflaunch.reports.structure_text import structure_report

_BAR_WIDTH = 20
_FINDINGS_SHOWN = 3
_EIGHTHS = " ▏▎▍▌▋▊▉"
_MIN_SHOWN_MS = 0.0005


def terminal_summary(job: JobSummary, files: str | None, ascii_only: bool) -> RenderableType:
    ranks = name_numbers("rank", (rank.rank for rank in job.ranks))
    steps = name_numbers("step", job.averaged_steps)
    basis = f" (mean of {steps} on {ranks}; {job.clock} clock)"
    heading = Text.assemble((f"One step takes {_ms(job.mean['time'])}", "bold"), basis)
    facts = {"Layout": _layout(job), "Profiler": _overhead(job), "Files": files}
    lines = [Text.assemble((f"{name:<10}", "bold"), text) for name, text in facts.items() if text]
    lines = [Text(), *map(Text, structure_report(job)), heading, *_bars(job, ascii_only), *_findings(job), *lines]
    for line in lines:
        line.plain = printable(line.plain)
    return Group(*lines)


def _findings(job: JobSummary) -> Iterator[Text]:
    for number, finding in enumerate(job.findings[:_FINDINGS_SHOWN], 1):
        cost = (f"{number}. {finding.kind}, {_ms(finding.cost_ms)} a step. ", "bold")
        yield Text.assemble(cost, finding.message, (f"\n   {finding.advice}", "dim"))
    if len(job.findings) > _FINDINGS_SHOWN:
        yield Text(f"   Smaller findings in the report: {len(job.findings) - _FINDINGS_SHOWN}.", "dim")


def _bars(job: JobSummary, ascii_only: bool) -> Iterator[Text]:
    longest = max(job.mean[part] for part in PART_NAMES)
    for part, name in PART_NAMES.items():
        ms = job.mean[part]
        if ms >= _MIN_SHOWN_MS:
            colour = "green" if part in COMPUTE else {IDLE: "dim", UNCLASSIFIED: "red"}.get(part, "yellow")
            figures = f"  {name:<21}{_ms(ms):>11} {ms / job.mean['time']:6.1%}  "
            line = Text.assemble(figures, (_bar(ms / longest, ascii_only), colour), (f" {_note(job, part)}", "dim"))
            line.rstrip()
            yield line


def _bar(fraction: float, ascii_only: bool) -> str:
    whole, eighths = divmod(round(fraction * _BAR_WIDTH * 8), 8)
    return "#" * whole if ascii_only else ("█" * whole + _EIGHTHS[eighths]).rstrip()


def _note(job: JobSummary, part: str) -> str:
    if part == IDLE:
        causes = job.idle_causes.items()
        return ", ".join(f"{cause.replace('_', ' ')} {_ms(ms)}" for cause, ms in causes if ms >= _MIN_SHOWN_MS)
    sources = [source for source in job.sources if source.column == part]
    notes = []
    if hidden := sum(source.hidden_ms for source in sources):
        notes.append(f"+{_ms(hidden)} hidden")
    if inferred := sum(source.ms for source in sources if source.evidence == INFERRED):
        notes.append("inferred" if inferred > 0.999 * job.mean[part] else f"{_ms(inferred)} inferred")
    return ", ".join(notes)


def _layout(job: JobSummary) -> str:
    degrees = " ".join(f"{name}={value}" for name, value in job.dims.items())
    return degrees + (f" (inferred: {', '.join(job.inferred_dims)})" if job.inferred_dims else "")


def _overhead(job: JobSummary) -> str | None:
    if not job.unprofiled_step_ms:
        return None
    profiled, unprofiled = job.mean["time"], job.unprofiled_step_ms
    return f"{_ms(profiled)} a step with it, {_ms(unprofiled)} without ({profiled / unprofiled - 1:+.0%})"


def _ms(ms: float) -> str:
    return f"{ms:,.1f} ms" if ms >= 0.1 else f"{ms:.3f} ms"
