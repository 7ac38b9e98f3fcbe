"""The summary's last lines: where the results are, and the commands to run next."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from proflaunch.analysis.summaries import JobSummary
from proflaunch.ranges import format_ranges
from proflaunch.reports.files import REPORT_FILE
from proflaunch.reports.screen import Block, Importance, Line, labelled
from proflaunch.storage.credentials import scrub

_LONGEST_PATHS = 200  # in characters; a shell's glob may have given a thousand
_RANKS_IN_TIMELINE = 3


@dataclass
class Source:
    """What a summary was made from, and what was written."""

    paths: Sequence[str]
    options: Sequence[str] = ()  # how they were read, as `analyze` and `timeline` take it
    analyze_options: Sequence[str] = ()  # those that only `analyze` takes
    results: str | None = None  # the folder with the result files
    other_files: Sequence[str] = ()
    uses_nd: bool = False
    has_tables: bool = False  # the tables of stages and communication follow the summary
    name: str = ""  # of the input, so that one input's results do not replace another's

    def command(self, name: str, *more: str) -> str:
        paths = shlex.join(f"./{path}" if path.startswith("-") else path for path in self.paths)
        options = [*self.options, *(self.analyze_options if name == "analyze" else ()), *more]
        is_short = len(self.paths) == 1 or len(paths) <= _LONGEST_PATHS
        return scrub(f"proflaunch {name} {paths if is_short else 'THE_SAME_PATHS'} {shlex.join(options)}".rstrip())

    @property
    def full_command(self) -> str:
        return self.command("analyze", "--full")


def next_blocks(job: JobSummary, source: Source) -> Iterator[Block]:
    if source.other_files:
        yield Block([labelled("Written", scrub(", ".join(source.other_files)))], Importance.MEDIUM)
    if source.results:
        page = scrub(f"{source.results.rstrip('/')}/{REPORT_FILE}")
        yield Block([labelled("Report", page, is_command=True)], Importance.ESSENTIAL)
    for index, (purpose, command) in enumerate(_commands(job, source)):
        lines = [labelled("" if index else "Next", f"{purpose}:"), Line(" " * 12, command, is_command=True)]
        yield Block(lines, Importance.LOW if index else Importance.ESSENTIAL)


def _commands(job: JobSummary, source: Source) -> Iterator[tuple[str, str]]:
    """Yields commands with their purposes, the most useful first."""
    if job.hang:
        yield 'For each rank\'s whole stack, read "hang" in', source.command("analyze", "--json", "-")
        return
    if not source.results:
        yield (
            "For a page with charts, and the CSVs",
            source.command("analyze", "--out", f"results/{source.name}".rstrip("/")),
        )
    if len(source.paths) == 1:
        is_on_demand = job.windows and not job.windows[0].against  # given plainly, it would be split into its windows
        command = source.command("compare")
        command = f"{command.replace(' compare ', ' compare --before ', 1)} --after" if is_on_demand else command
        yield "After a change, profile again and add the new run to", command
    if ranks := _ranks_to_look_at(job):
        yield "To see a slow rank beside another in Perfetto", source.command("timeline", "--ranks", ranks)


def _ranks_to_look_at(job: JobSummary) -> str:
    """Returns a few ranks that were at fault in the profiled steps and the nearest that was not, or ""."""
    profiled = [rank.rank for rank in job.ranks]
    slow = next((each.ranks for each in job.findings if each.kind in ("slow_rank", "stage_imbalance")), [])
    if not (slow and (others := set(profiled) - set(slow))):
        return ""
    return format_ranges([*slow[:_RANKS_IN_TIMELINE], min(others, key=lambda rank: abs(rank - slow[0]))])
