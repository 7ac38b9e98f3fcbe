"""Reads the chosen ranks' traces, and aligns their clocks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from proflaunch.analysis.job.clocks import Alignment, RankClock, align
from proflaunch.analysis.job.summary import merge_warnings
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.step_parts import cover_of
from proflaunch.analysis.rank.summary import analyze_rank
from proflaunch.errors import NotATraceError, ProflaunchError, TraceError, UsageError
from proflaunch.flows.analyze.gather import TraceSummary, gather
from proflaunch.flows.analyze.stored_options import over_stored
from proflaunch.flows.analyze.summarize import running_total
from proflaunch.flows.console import ProgressBar, no_progress
from proflaunch.notices import Notice
from proflaunch.ranges import format_ranges, in_ranges, name_numbers, parse_ranges
from proflaunch.reports.perfetto import RankTrace
from proflaunch.traces.discovery import Inputs
from proflaunch.traces.sources import TraceSource, rank_in_path, read_timeline
from proflaunch.traces.workers import all_cores

_MOST_RANKS_BY_DEFAULT = 16


@dataclass
class AlignedRanks:
    cycles: dict[int, list[RankTrace]]
    alignments: dict[int, Alignment]
    warnings: list[Notice]


def aligned_ranks(
    inputs: Inputs, ranks: str | None, given: Options, progress: ProgressBar = no_progress
) -> AlignedRanks:
    options = over_stored(given, inputs.manifest)
    reader = _Reader(options, parse_ranges(ranks) if ranks else None, progress)
    cycles = reader.read(inputs.sources)
    warnings = inputs.warnings + reader.warnings
    if totals_only := [rank for rank, traces in cycles.items() if any(each.timeline.apportioned for each in traces)]:
        message = f"only totals were recorded for {name_numbers('rank', totals_only)}, with no times to draw."
        warnings.append(Notice.of("no_timeline", f"{message} Supply kernel_details.csv."))
    cycles = {rank: traces for rank, traces in cycles.items() if rank not in totals_only}
    if not cycles:
        reasons = "\n".join(notice.message for notice in warnings if notice.partial)
        raise ProflaunchError(reasons or "no profiler trace was found.")
    clocks: dict[int, RankClock] = defaultdict(RankClock)
    for rank, traces in cycles.items():
        for cycle in traces:
            clocks[rank].add(cycle.timeline, cycle.analysis)
    warnings += merge_warnings({rank: traces[0].analysis.summary.warnings for rank, traces in cycles.items()})
    shown = _only_steps(cycles, given.steps) if given.steps else cycles
    alignments = align({rank: clocks[rank] for rank in shown})
    return AlignedRanks(shown, alignments, [*warnings, *_unaligned(alignments)])


class _Reader:
    def __init__(self, options: Options, wanted: list[range] | None, progress: ProgressBar) -> None:
        self._options, self._wanted, self._progress = options, wanted, progress
        self._kept: list[tuple[TraceSummary, RankTrace]] = []
        self._seen: set[int] = set()
        self.warnings: list[Notice] = []

    def read(self, sources: Sequence[TraceSource]) -> dict[int, list[RankTrace]]:
        likely = {_likely_rank(source) for source in sources}
        if self._wanted is None and len(likely if None not in likely else sources) > _MOST_RANKS_BY_DEFAULT:
            raise UsageError("there are too many ranks for one timeline. Choose a few, as in --ranks 0,8-11.")
        self._read_all([source for source in sources if self._is_wanted(_likely_rank(source))])
        if self._absent():  # the rank in a file's name may be wrong
            self._read_all([each for each in sources if not (each.record or self._is_wanted(_likely_rank(each)))])
        self.warnings += gather([trace for trace, _ in self._kept])[1]
        cycles = defaultdict(list)
        for trace, cycle in sorted(self._kept, key=lambda pair: pair[0].began_ns):
            self._seen.add(trace.summary.rank)
            if self._is_wanted(trace.summary.rank):
                # Gathering renumbers the steps of unmarked traces.
                spans = cycle.analysis.step_spans
                spans[:] = [
                    replace(span, number=step.number, label=step.label)
                    for span, step in zip(spans, trace.summary.steps, strict=False)
                ]
                cycles[trace.summary.rank].append(cycle)
        if absent := self._absent():
            others = self._seen | {source.record.rank for source in sources if source.record}
            choices = f" The input has {name_numbers('rank', others)}." if others else ""
            self.warnings.append(Notice.of("ranks_absent", f"--ranks {absent}: no trace was read.{choices}"))
        return cycles

    def _read_all(self, sources: list[TraceSource]) -> None:
        with self._progress("Reading traces", sum(source.size for source in sources)) as show:
            count = running_total(show)
            for source in sources:
                try:
                    self._read_one(source, count)
                except TraceError as error:
                    if source.named or not isinstance(error, NotATraceError):
                        self.warnings.append(Notice.of("unreadable", f"{source.location}: {error}."))

    def _read_one(self, source: TraceSource, on_progress: Callable[[int], None]) -> None:
        timeline = read_timeline(source, on_progress, all_cores())
        if timeline.rank is not None:
            self._seen.add(timeline.rank)
        if self._is_wanted(timeline.rank):
            analysis = analyze_rank(timeline, self._options)
            began = timeline.epoch_ns + analysis.step_spans[0].start
            trace = TraceSummary(str(source.location), analysis.summary, timeline.rank, timeline.process, began)
            self._kept.append((trace, RankTrace(analysis.timeline, analysis)))

    def _is_wanted(self, rank: int | None) -> bool:
        return self._wanted is None or rank is None or in_ranges(rank, self._wanted)

    def _absent(self) -> str:
        """Returns the items of `--ranks` that include a rank with no trace."""
        absent = [each for each in self._wanted or () if sum(rank in each for rank in self._seen) < len(each)]
        return ",".join(str(r[0]) if len(r) == 1 else f"{r[0]}-{r[-1]} (in part or whole)" for r in absent)


def _likely_rank(source: TraceSource) -> int | None:
    if source.record:
        return source.record.rank
    return rank_in_path(source.location.path) if source.rank is None else source.rank


def _only_steps(cycles: dict[int, list[RankTrace]], steps: str) -> dict[int, list[RankTrace]]:
    wanted, kept = parse_ranges(steps), defaultdict(list)
    for rank, traces in cycles.items():
        for cycle in traces:
            windows = cycle.analysis.step_spans
            chosen = cover_of([(each.start, each.end) for each in windows if in_ranges(each.number, wanted)])
            if len(chosen.start):
                kept[rank].append(cycle._replace(steps=chosen))
    if not kept:
        numbers = [step.number for traces in cycles.values() for each in traces for step in each.analysis.step_spans]
        raise ProflaunchError(f"none of the steps {steps} was recorded. Choose from {format_ranges(numbers)}.")
    return kept


def _unaligned(alignments: dict[int, Alignment]) -> Iterator[Notice]:
    first = min(alignments)
    if unaligned := [rank for rank, alignment in alignments.items() if alignment.anchor != first]:
        cause = f"no matched collective ties {name_numbers('rank', unaligned)} to rank {first}"
        effect = "their machines' wall clocks are used unadjusted, and may be milliseconds apart"
        yield Notice.of("clocks_not_aligned", f"{cause}, so {effect}. Add a rank that shares a group with both.")
