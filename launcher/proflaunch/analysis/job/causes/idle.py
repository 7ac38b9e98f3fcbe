"""The findings about idle time: `input_bound`, `host_bound`, `exposed_copies` and `unexplained_idle`."""

from collections.abc import Iterator

from proflaunch.analysis import parts
from proflaunch.analysis.causes import BETWEEN_OPERATORS, COPY, REMAINDER
from proflaunch.analysis.job.causes.evidence import MIN_SHARE, NEARLY_ALL, Evidence, notable_lines
from proflaunch.analysis.job.causes.tables import by_function, work_of_step
from proflaunch.analysis.job.workload import Matrix
from proflaunch.analysis.run.wording import ms_text, short_name
from proflaunch.analysis.summaries import Finding

_MIN_PAGEABLE_SHARE = 0.02
_UNEXPLAINED = {
    parts.QUEUED_GRAPH: "before or inside graph replays, so kernels may be missing from the trace",
    parts.QUEUED_SHORT: "in gaps of under 30 us between kernels that were launched in time",
    parts.QUEUED_UNKNOWN: "before kernels whose launch is not in the trace, so the host may or may not be late",
    parts.TAIL: "after its last kernel, mostly as the profiler stops",
    parts.QUEUED: "though its next kernel was launched in time, so it waits for something outside the trace",
}


def idle_findings(evidence: Evidence) -> Iterator[Finding]:
    """Yields a finding for each notable cause of idle time.

    If idle is a notable part and none of its causes is, the largest cause is reported all the same.
    """
    found = [each(evidence) for each in (_input_bound, _host_bound, _copies, _unexplained, _compiling, _collecting)]
    least_ms = MIN_SHARE * evidence.step_ms
    if evidence.typical_ms(evidence.work.idle) > least_ms:
        least_ms = min(least_ms, 0.999 * max(each.cost_ms for each in found))
    for each in found:
        is_easily_fixed = (
            each.kind == "exposed_copies" and pageable_ms(evidence) > _MIN_PAGEABLE_SHARE * evidence.step_ms
        )
        if each.cost_ms > least_ms or is_easily_fixed:
            yield each


def pageable_ms(evidence: Evidence) -> float:
    """Returns how much of the exposed copies can be from or to pageable memory."""
    ms = sum(each.ms for each in work_of_step(evidence.tables, COPY) if "Pageable" in each.name)
    return min(ms, float(evidence.work.copies.mean()))


def _input_bound(evidence: Evidence) -> Finding:
    loading = evidence.work.loading.mean(axis=1)
    cost = float(loading.mean())
    ranks = evidence.work.ranks[loading > min(MIN_SHARE * evidence.step_ms, cost / 2)].tolist()
    where = notable_lines([(each.line, each.ms - each.other_ms) for each in evidence.tables.idle_by_line], cost)
    message = (
        f"Waiting for the DataLoader takes {evidence.share(cost)} of the step{f', at {where[0]}' if where else ''}."
    )
    return Finding("input_bound", ranks, cost, message, where=where)


def _host_bound(evidence: Evidence) -> Finding:
    cost, tables = evidence.typical_ms(evidence.work.host_delay), evidence.idle_tables
    what = "The device waits for the host for" if evidence.work.on_device else "Code outside torch's operators takes"
    message = f"{what} {evidence.share(cost)} of the step.{_against_mean(cost, evidence.work.host_delay)}"
    lines = [(each.line, each.other_ms) for each in tables.idle_by_line]
    where = notable_lines(lines, cost)
    owners = [
        each for each in tables.idle_by_owner if each.name != REMAINDER and not each.name.startswith("enumerate(")
    ]
    if where and (line_ms := by_function(lines)[0][1]) < NEARLY_ALL * cost:
        message += f" The largest part is at {where[0]} ({ms_text(line_ms)})."
    elif where:
        message += f" Nearly all of it is at {where[0]}."
    if owners and (evidence.work.on_device or not where) and (owner := owners[0]).ms >= 0.1 * cost:
        place = "between operators" if owner.name == BETWEEN_OPERATORS else f"in {short_name(owner.name)}"
        place += f" in {owner.within}" if owner.within else ""
        message += f" The host spends {ms_text(owner.ms)} of that {place}."
    return Finding("host_bound", [], cost, message, where=where)


def _against_mean(cost: float, of_ranks: Matrix) -> str:
    """Returns a sentence that ties a typical rank's figure to the summary's, if they differ."""
    mean = ms_text(float(of_ranks.mean()))
    return "" if mean == ms_text(cost) else f" Ranks differ: this is the median rank, and their mean is {mean}."


def _copies(evidence: Evidence) -> Finding:
    cost = float(evidence.work.copies.mean())
    message = f"The device only copies for {evidence.share(cost)} of the step."
    for each in work_of_step(evidence.tables, COPY)[:1]:
        message += f" {each.name} takes {ms_text(each.ms)} in {each.calls:,.0f} calls, overlapped time included."
    return Finding("exposed_copies", [], cost, message)


def unexplained_parts(evidence: Evidence) -> dict[str, float]:
    ms = {cause: evidence.typical_ms(evidence.work.idle_cause(cause)) for cause in _UNEXPLAINED}
    ms[parts.QUEUED] -= ms[parts.QUEUED_GRAPH] + ms[parts.QUEUED_SHORT] + ms[parts.QUEUED_UNKNOWN]
    return dict(sorted(ms.items(), key=lambda item: -item[1]))


def _unexplained(evidence: Evidence) -> Finding:
    by_cause = unexplained_parts(evidence)
    cost, (cause, ms) = sum(by_cause.values()), next(iter(by_cause.items()))
    amount = "" if ms > 0.98 * cost else f"{ms_text(ms)} of it "
    message = f"The device has nothing to run for {evidence.share(cost)} of the step, {amount}{_UNEXPLAINED[cause]}."
    message += _against_mean(cost, evidence.work.idle_cause(parts.QUEUED) + evidence.work.idle_cause(parts.TAIL))
    return Finding("unexplained_idle", [], cost, message)


def _compiling(evidence: Evidence) -> Finding:
    cost = float(evidence.work.idle_cause(parts.COMPILING).mean())
    advice = "Profile later steps. If it never stops, TORCH_LOGS=recompiles shows which guard fails."
    return Finding(
        "recompiling", [], cost, f"torch.compile takes {evidence.share(cost)} of the profiled steps.", advice
    )


def _collecting(evidence: Evidence) -> Finding:
    cost = float(evidence.work.idle_cause(parts.GARBAGE_COLLECTION).mean())
    message = f"Python's garbage collector takes {evidence.share(cost)} of the profiled steps."
    return Finding("gc_pauses", [], cost, message, "Call gc.freeze() once the model and data are loaded.")
