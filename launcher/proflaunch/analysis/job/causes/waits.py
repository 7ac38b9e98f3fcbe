"""The findings about waits that no late rank explains: small collectives, exposed communication, an unknown axis."""

from collections.abc import Iterator

from proflaunch.analysis.causes import CALLER, Caller
from proflaunch.analysis.job.causes.evidence import MIN_SHARE, Evidence, notable_lines
from proflaunch.analysis.job.causes.means import mean_rows
from proflaunch.analysis.parts import UNCLASSIFIED, WAIT_NAMES, WAITS
from proflaunch.analysis.run.wording import ms_text, size_text, source_name
from proflaunch.analysis.summaries import Finding

_CAN_BE_JOINED = ("dp_wait", "op_wait", UNCLASSIFIED)  # on the other axes each call needs the result of the last
_FEWEST_SMALL_CALLS, _MIN_SMALL_SHARE = 4, 0.05
_NEGLIGIBLE_SHARE = 0.01
_WITH_LATE_RANKS = " That includes any wait for late ranks."


def wait_findings(evidence: Evidence, has_late_rank: bool) -> Iterator[tuple[Finding, str]]:
    """Yields each finding with its column."""
    least_ms = MIN_SHARE * evidence.step_ms
    has_unclassified = any(each.column == UNCLASSIFIED for each in evidence.job.sources)
    for column in (UNCLASSIFIED, *WAITS) if has_unclassified else WAITS:
        callers = [each for each in evidence.tables.callers if each.column == column]
        cost, remark = without_late_ranks(evidence, column)
        if small := _small_collectives(evidence, column, [each for each in callers if each.is_small]):
            yield small, column
            callers, cost = [each for each in callers if not each.is_small], cost - small.cost_ms
            remark = f" Without its small calls and the wait for late ranks, {ms_text(cost)} would remain."
        if cost <= least_ms < evidence.part(column) and not (small or has_late_rank):
            cost = evidence.part(column)
        if cost > least_ms:
            yield _exposed(evidence, column, cost, remark, callers), column


def without_late_ranks(evidence: Evidence, column: str) -> tuple[float, str]:
    """Returns the wait that no late rank explains, and a sentence that gives it beside the whole wait."""
    job, work = evidence.job, evidence.work
    cost = float(work.part(column).min(axis=0).mean())
    matched = next((each for each in job.transfers if each.column == column != "pp_wait"), None)
    if matched:
        # Sends and broadcasts are not matched, so all of their time counts.
        in_flight = sum(source.ms + source.hidden_ms for source in job.sources if source.column == column)
        if (without_waiting := max(matched.transfer_ms, in_flight - matched.waiting_ms)) < cost:
            return without_waiting, f" If no rank were late, {ms_text(without_waiting)} would remain."
    if len(work.ranks) == 1:
        return cost, _WITH_LATE_RANKS
    if cost < _NEGLIGIBLE_SHARE * evidence.step_ms:
        return cost, " Some ranks hardly wait at all."
    return cost, f" Every profiled rank waits for at least {ms_text(cost)}."


def _exposed(evidence: Evidence, column: str, cost: float, remark: str, callers: list[Caller]) -> Finding:
    whole_ms = evidence.part(column)
    message = f"The {WAIT_NAMES[column]} is {ms_text(whole_ms)}, or {evidence.share(whole_ms)} of the step.{remark}"
    is_from_totals = not evidence.tables.kernels and not any(each.nbytes for each in callers)
    if callers and not is_from_totals:
        alike = [each for each in callers if each.label == callers[0].label]
        label = callers[0].label.removesuffix(f" on {column.removesuffix('_wait')}")
        message += f" The largest source is {source_name(label)}: {_calls_text(alike)}."
    where = notable_lines([(each.line, each.ms) for each in callers], sum(each.ms for each in callers))
    if column == UNCLASSIFIED:
        return Finding("unclassified_wait", [], cost, message, where=where)
    return Finding("exposed_communication", [], cost, message, where=where)


def _small_collectives(evidence: Evidence, column: str, callers: list[Caller]) -> Finding | None:
    calls, least_ms = sum(each.calls for each in callers), _MIN_SMALL_SHARE * evidence.step_ms
    if column not in _CAN_BE_JOINED or calls < _FEWEST_SMALL_CALLS or sum(each.ms for each in callers) <= least_ms:
        return None
    # The first of them also waits for whichever rank is late, so the rank that waits least shows their own cost.
    of_ranks = (mean_rows([rank], evidence.work.numbers, [CALLER])[CALLER] for rank in evidence.job.ranks)
    waits = [sum(row.ms for row in rows if row.key[0] == column and row.key[-1]) for rows in of_ranks]
    if (cost := min(filter(None, waits))) <= least_ms:
        return None
    share = evidence.share(cost) if len(waits) == 1 else f"at least {evidence.share(cost)}"
    message = f"Small collectives take {share} of the step, within the {WAIT_NAMES[column]}: {_calls_text(callers)}."
    if len(waits) == 1:
        message += _WITH_LATE_RANKS
    where = notable_lines([(each.line, each.ms) for each in callers], sum(each.ms for each in callers))
    return Finding("small_collectives", [], cost, message, where=where)


def _calls_text(callers: list[Caller]) -> str:
    calls = sum(each.calls for each in callers)
    text = f"{calls:,.0f} call{'s' * (round(calls) != 1)} a step" if calls >= 1 else "under one call a step"
    if calls and all(each.nbytes for each in callers):
        text += f" of {size_text(sum(each.nbytes or 0 for each in callers) / calls)}{' on average' * (calls > 1)}"
    lines = dict.fromkeys(each.line for each in callers if each.line)
    return text + (f", {'mostly ' * (len(lines) > 1)}from {next(iter(lines))}" if lines else "")
