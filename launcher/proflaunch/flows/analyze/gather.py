"""Summarizes each trace, then gathers those summaries into one per rank, refusing traces from different runs."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.summary import analyze_rank
from proflaunch.analysis.summaries import RankSummary, Step, Structure
from proflaunch.errors import NotATraceError, ProflaunchError, TraceError
from proflaunch.notices import Notice
from proflaunch.traces.sources import OnProgress, TraceSource, read_timeline
from proflaunch.traces.timeline import CUT_STEP, WHOLE_TRACE
from proflaunch.traces.workers import ONE_CORE, Cores

_CLOCK_SKEW_NS = 60 * 10**9
_SAME_START_SHARE = 0.2  # of a step


@dataclass
class TraceSummary:
    """One trace's summary, with the facts needed to detect traces of different runs."""

    name: str
    summary: RankSummary
    rank: int | None
    process: str | None
    began_ns: int  # 0 if the trace has no start time


Outcome = TraceSummary | Notice | None  # a warning for an unreadable trace; None for a file that is not a trace


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Pauses the collector, for work that makes millions of short-lived objects with no reference cycles."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def summarize_trace(
    source: TraceSource, options: Options, on_progress: OnProgress = lambda _bytes: None, cores: Cores = ONE_CORE
) -> Outcome:
    try:
        with no_garbage_collection():
            analysis = analyze_rank(read_timeline(source, on_progress, cores), options)
        summary, timeline = analysis.summary, analysis.timeline
    except TraceError as error:
        if isinstance(error, NotATraceError) and not source.named:
            return None
        return Notice.of("unreadable", f"{source.location}: {error}.")
    first = timeline.steps[0].start if timeline.steps else int((timeline.host or timeline.device).start.min())
    return TraceSummary(str(source.location), summary, timeline.rank, timeline.process, timeline.epoch_ns + first)


def gather(outcomes: Sequence[Outcome]) -> tuple[list[RankSummary], list[Notice]]:
    """Joins each rank's profiling cycles, and returns one summary per rank and the warnings."""
    warnings = [each for each in outcomes if isinstance(each, Notice)]
    traces = sorted((each for each in outcomes if isinstance(each, TraceSummary)), key=lambda each: each.began_ns)
    traces = _without_copies(traces)
    warnings += _number_unranked(traces)
    by_rank = defaultdict(list)
    for trace in traces:
        by_rank[trace.summary.rank].append(trace)
    for rank, cycles in by_rank.items():
        marked = [step.number for each in cycles for step in each.summary.steps if _is_marked(step)]
        if len({each.process for each in cycles}) > 1 or len(set(marked)) < len(marked):
            _refuse(f"rank {rank} was recorded by different runs", cycles)
    _check_ranks_agree([cycles[0] for cycles in by_rank.values()])
    _align_cut_steps([cycles[0] for cycles in by_rank.values()])
    ranks = [_join_cycles([each.summary for each in by_rank[rank]]) for rank in sorted(by_rank)]
    _keep_small(ranks)
    return ranks, warnings


def _without_copies(traces: list[TraceSummary]) -> list[TraceSummary]:
    """Drops a trace that repeats another under a second name, as `rank0 (1).json` does."""
    kept = []
    alike: dict[object, list[list[Step]]] = defaultdict(list)
    for trace in traces:
        known = alike[trace.rank, trace.process, trace.began_ns, trace.summary.world_size]
        if trace.rank is None or trace.summary.steps not in known:
            known.append(trace.summary.steps)
            kept.append(trace)
    return kept


def _keep_small(ranks: list[RankSummary]) -> None:
    """Only each pipeline stage's first rank keeps all of its kernels and operators, as only those are reported."""
    seen = set()
    for rank in ranks:
        peers = rank.layout.pipeline_peers if rank.layout.stage is None else []
        stage = rank.layout.stage, tuple(peer - rank.rank for peer in peers), rank.no_structure
        rank.causes.keep_top_rows(keeps_all_work=stage not in seen)
        seen.add(stage)


def _number_unranked(traces: list[TraceSummary]) -> list[Notice]:
    unranked = sorted((trace for trace in traces if trace.rank is None), key=lambda trace: trace.name)
    numbers: dict[str | None, int] = {}
    first_free = max((trace.rank + 1 for trace in traces if trace.rank is not None), default=0)
    for trace in unranked:
        trace.summary.rank = numbers.setdefault(trace.process, first_free + len(numbers))
    if not numbers or (len(numbers) == 1 and not first_free):
        return []
    message = f"{len(unranked)} traces do not record their rank, and were numbered from {first_free} in order of name."
    return [Notice.of("rank_unknown", message)]


def _check_ranks_agree(firsts: list[TraceSummary]) -> None:
    if len({trace.summary.world_size for trace in firsts} - {None}) > 1:
        _refuse("the traces come from jobs of different sizes", firsts)
    by_step = defaultdict(list)
    for trace in firsts:
        if trace.began_ns:
            by_step[trace.summary.steps[0].number].append(trace)
    for together in by_step.values():
        longest_ns = max(step.time for trace in together for step in trace.summary.steps) * 1e6
        is_own_run = all(trace.summary.device for trace in together)
        if not is_own_run and together[-1].began_ns - together[0].began_ns > _CLOCK_SKEW_NS + 2 * longest_ns:
            _refuse("the ranks began the same step minutes apart, so they come from different runs", together)


def _refuse(reason: str, traces: list[TraceSummary]) -> None:
    listing = "".join(f"\n  {trace.name}" for trace in traces)
    raise ProflaunchError(f"{reason}. Name the traces of one run, or move the others away:{listing}")


def _is_marked(step: Step) -> bool:
    return not step.label.startswith((WHOLE_TRACE, CUT_STEP))


def _align_cut_steps(firsts: list[TraceSummary]) -> None:
    """Numbers steps that were cut from unmarked traces alike on all ranks, where some began recording steps later."""
    cut = [trace for trace in firsts if trace.summary.steps[0].label.startswith(CUT_STEP)]
    for trace in cut[1:]:
        late_ms, steps = (trace.began_ns - cut[0].began_ns) / 1e6, cut[0].summary.steps
        for step, start_ms in zip(steps[1:], accumulate(step.time for step in steps), strict=False):
            if abs(late_ms - start_ms) < _SAME_START_SHARE * min(step.time, start_ms):
                _renumber(trace.summary, step.number)
                message = (
                    f"by the wall clock it began recording {late_ms / 1000:,.1f} s late, so its steps are numbered"
                )
                trace.summary.warnings.append(Notice.of("late_start", f"{message} from {step.number}."))
                break


def _renumber(summary: RankSummary, first: int) -> None:
    shift = first - summary.steps[0].number
    for step in summary.steps:
        step.number += shift
        if step.label.startswith(CUT_STEP):
            step.label = f"{CUT_STEP}{step.number}"
    for row in summary.causes.totals:
        row.steps = [number + shift for number in row.steps]
    if structure := summary.structure:
        for segment in structure.rows:
            segment.step += shift
        for use in structure.operators:
            use.step += shift
        structure.matmul_ms = {number + shift: ms for number, ms in structure.matmul_ms.items()}
        structure.fused_matmul_ms = {number + shift: ms for number, ms in structure.fused_matmul_ms.items()}


def _join_cycles(cycles: list[RankSummary]) -> RankSummary:
    joined, *later = cycles
    for cycle in later:
        if not _is_marked(cycle.steps[0]):
            _renumber(cycle, joined.steps[-1].number + 1)
        joined.causes.totals += cycle.causes.totals
        joined.causes.facts = sorted({*joined.causes.facts, *cycle.causes.facts})
        if joined.structure and cycle.structure:
            _join_structure(joined.structure, cycle.structure)
        joined.steps += cycle.steps
        joined.warnings += [notice for notice in cycle.warnings if notice not in joined.warnings]
        joined.waits_are_visible &= cycle.waits_are_visible
    return joined


def _join_structure(joined: Structure, later: Structure) -> None:
    joined.rows += later.rows
    joined.operators += later.operators
    joined.matmul_ms |= later.matmul_ms
    joined.fused_matmul_ms |= later.fused_matmul_ms
    for peak in ("peak_allocated_mib", "peak_reserved_mib"):
        setattr(joined, peak, max(filter(None, (getattr(joined, peak), getattr(later, peak))), default=None))
