"""The finding `hang`: joins the stuck ranks' reports, and follows who waits for whom."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from proflaunch.analysis.run.blame import place_text, where_of
from proflaunch.analysis.run.waits import WaitGraph
from proflaunch.analysis.run.wording import duration, some_ranks, upper_first
from proflaunch.analysis.summaries import Finding, StuckRanks
from proflaunch.runs import watch_files as files
from proflaunch.runs.node_status import Exit
from proflaunch.runs.watch_files import Stuck

_STILL_SHARE = 0.5  # of the time since the last step, for a rank to count as standing still
_ENDED_STUCK_S, _ENDED_STUCK_STEPS = 5.0, 10
_WORKING_FACTOR = 5
_GROUPS_TOLD = 4
_BUSY = (files.COMPILING, files.PROFILING)


@dataclass
class Verdict:
    ranks: list[int]  # at fault
    cause: str
    advice: str
    is_deadlock: bool = False  # no wait would end it


@dataclass
class Hang:
    finding: Finding
    groups: list[StuckRanks] = field(default_factory=list)


def hang_of_running_job(reports: Sequence[Stuck], exits: Sequence[Exit], world_size: int) -> Hang | None:
    if not any(report.is_past_limit for report in reports):
        return None
    graph = WaitGraph(reports, world_size)
    verdict = _verdict(graph, exits)
    if verdict is None or _is_only_slow(verdict, graph):
        return None
    return _describe(verdict, graph, f"No step has ended for {duration(graph.waited_s * 1e3)}")


def hang_of_failed_job(reports: Sequence[Stuck], exits: Sequence[Exit], world_size: int) -> Hang | None:
    """Tells a job that died of being stuck, or was ended while stuck, from one that failed during a long step."""
    graph = WaitGraph(reports, world_size)
    failed = min((each for each in exits if each.status), key=lambda each: each.time_ns, default=None)
    if not reports or (verdict := _verdict(graph, exits)) is None:
        return None
    # A rank that stood still for as long as its group allows, and then raised an error, has timed out.
    first = graph.reports.get(failed.rank) if failed and failed.status == 1 else None
    has_timed_out = first is not None and first.timeout_s is not None and first.still_s > 0.7 * first.timeout_s - 1.5
    if not (verdict.is_deadlock or has_timed_out):
        has_own_error = first is not None and first.rank in verdict.ranks and first.waited_s < first.limit_s
        if has_own_error or _is_only_slow(verdict, graph) or not any(map(_is_long_overdue, reports)):
            return None
    ending = "a collective timed out" if has_timed_out else "the job ended"
    return _describe(verdict, graph, f"No step had ended for {duration(graph.waited_s * 1e3)} when {ending}")


def _is_long_overdue(report: Stuck) -> bool:
    if report.typical_s is None:
        return report.still_s >= min(report.limit_s, 3 * _ENDED_STUCK_S)
    usual_s = max(_ENDED_STUCK_S, _ENDED_STUCK_STEPS * report.typical_s, 2 * report.longest_s)
    return report.waited_s >= min(report.limit_s, usual_s)


def _is_only_slow(verdict: Verdict, graph: WaitGraph) -> bool:
    """Tells whether the ranks at fault do what ends by itself: compiling, saving a trace, evaluating or loading."""
    reports = [graph.reports[rank] for rank in verdict.ranks if rank in graph.reports]
    if any(report.place.activity in _BUSY for report in reports):
        return True
    # An awaited rank that goes on running the model is evaluating, unless it never stops.
    is_working = [report.still_s < 1 and report.waited_s < _WORKING_FACTOR * report.limit_s for report in reports]
    if is_working and all(is_working):
        return True
    is_loading = [report.typical_s is None and report.place.activity == files.RUNNING for report in reports]
    return not graph.waiting and bool(is_loading) and all(is_loading)


def _verdict(graph: WaitGraph, exits: Sequence[Exit]) -> Verdict | None:
    still = [
        each.rank
        for each in graph.reports.values()
        if each.still_s >= min(_STILL_SHARE * each.waited_s, each.limit_s / 2)
    ]
    if not still:
        return None  # as in a long evaluation
    if mismatch := graph.mismatch():
        advice = "Make every rank of the group call the same collective, with tensors of the same size and type."
        return Verdict(mismatch.ranks, mismatch.text, advice, is_deadlock=True)
    if roots := graph.awaited_and_not_waiting():
        advice = "Look at what that code is waiting for, or why it does not reach the collective."
        return Verdict(roots, f"The others wait for {some_ranks(roots)}.", advice)
    if cycle := graph.cycle():
        return _cycle_verdict(graph, cycle, set(still))
    if silent := graph.awaited_and_silent():
        ended = [each.rank for each in exits if each.rank in silent and each.status == 0]
        if ended:
            cause = f"The others wait for {some_ranks(ended)}, whose script has ended."
            return Verdict(ended, cause, "Give every rank the same number of steps, or use DDP's join().", True)
        advice = "Check that those machines and processes are alive. `py-spy dump` shows a process that holds the GIL."
        return Verdict(silent, f"The others may be waiting for {some_ranks(silent)}.", advice)
    if len(still) < len(graph.reports):
        return None
    if len(graph.reports) > 1 and all(each.place.activity in files.WAITING for each in graph.reports.values()):
        advice = "Suspect the network or a device. NCCL_DEBUG=INFO and the machines' kernel logs may show which."
        return Verdict([], "Every rank has made the same calls, so none is late.", advice)
    stuck = [rank for rank in still if graph.reports[rank].place.activity not in files.WAITING] or still
    cause = "No rank is seen to wait for another." if graph.world_size > 1 else ""
    return Verdict(stuck, cause, "Look at what that code is waiting for.")


def _cycle_verdict(graph: WaitGraph, cycle: list[int], still: set[int]) -> Verdict | None:
    if not still.issuperset(cycle):
        return None
    cause = f"{upper_first(some_ranks(cycle))} wait for one another."
    by_departure = defaultdict(list)
    for rank in cycle:
        if instead_of := graph.reports[rank].instead_of:
            by_departure[instead_of].append(rank)
    for (usual, own), ranks in list(by_departure.items())[:_GROUPS_TOLD]:
        cause += f" {upper_first(some_ranks(ranks))} called {own} where earlier steps had {usual}."
    departed = sorted(rank for ranks in by_departure.values() for rank in ranks)
    advice = "Make every rank call the same collectives, sends and receives, in the same order."
    return Verdict(departed or cycle, cause, f"{advice} Look for a condition that differs between ranks.", True)


def _describe(verdict: Verdict, graph: WaitGraph, since: str) -> Hang:
    groups = sorted(_equal_ranks(graph), key=lambda each: (not set(each.ranks) & set(verdict.ranks), each.ranks))
    step = min(report.step for report in graph.reports.values())
    sentences = [f"{since}, in step {step}.", verdict.cause, *(each.text for each in groups[:_GROUPS_TOLD])]
    if rest := [rank for each in groups[_GROUPS_TOLD:] for rank in each.ranks]:
        sentences.append(f"summary.json has the places of {some_ranks(sorted(rest))}.")
    if graph.silent:
        sentences.append(f"There is no report from {some_ranks(graph.silent)}.")
    where = list(dict.fromkeys(line for each in groups[:_GROUPS_TOLD] for line in each.where[:1]))
    cost = graph.waited_s * 1e3 / max(1, step)
    message = " ".join(filter(None, sentences))
    return Hang(Finding("hang", verdict.ranks, cost, message, verdict.advice, where, [step]), groups)


def _equal_ranks(graph: WaitGraph) -> Iterator[StuckRanks]:
    equal = defaultdict(list)
    for rank, report in graph.reports.items():
        equal[report.place, graph.waits_in(rank)].append(rank)
    for (place, call), ranks in equal.items():
        awaited = graph.awaited_by(ranks)
        verb, waits = ("is", "waits") if len(ranks) == 1 else ("are", "wait")
        doing = (
            f"{waits} in {call}" if call else verb if place.activity == files.RUNNING else f"{verb} {place.activity}"
        )
        doing += f" for {some_ranks(awaited)}" if call and awaited else ""
        doing += "," if call else ""
        text = f"{upper_first(some_ranks(ranks))} {doing} {place_text(place.frames) or 'outside Python'}."
        stack = [str(frame) for frame in reversed(place.frames)]
        yield StuckRanks(ranks, place.activity, call, awaited, where_of(place.frames), stack, text)
