"""The rules of advice about communication. advice.py lists them."""

from proflaunch.analysis.job.causes.evidence import MIN_SHARE, Case, Suggestion
from proflaunch.analysis.job.causes.waits import without_late_ranks
from proflaunch.analysis.rank.calls import SMALL_BYTES
from proflaunch.analysis.run.wording import ms_text

_OVERLAP = {
    "dp_wait": "Overlap the gradient reduction with backward, as DistributedDataParallel does.",
    "op_wait": "Prefetch the next layer's parameters during compute.",
    "mp_wait": "Overlap the tensor-parallel collectives with the matmuls.",
    "sp_wait": "Overlap the all-gathers with the matmuls.",
    "cp_wait": "Overlap the context-parallel exchange with attention.",
    "ep_wait": "Overlap dispatch and combine with other work.",
}
_LESS_TRAFFIC = {
    "dp_wait": "Accumulate more micro-batches for each gradient reduction, or reduce in 16 bits.",
    "op_wait": "Shard over fewer ranks, or use larger micro-batches.",
    "mp_wait": "Lower the tensor-parallel degree, or keep its group within a node.",
    "sp_wait": "Lower the tensor-parallel degree, or keep its group within a node.",
    "pp_wait": "Shrink the pipeline bubble with more micro-batches, an interleaved schedule or fewer stages.",
    "cp_wait": "Lower the context-parallel degree.",
    "ep_wait": "Keep the expert group within a node, or lower its degree.",
}
_OVERLAPPING_SOURCES = ("ddp", "fsdp", "overlapped")  # on the host's clock, only their labels show that they overlap
_HIDDEN_SHARE = 0.05


def _is_mostly_waiting(case: Case) -> bool:
    is_small = without_late_ranks(case.evidence, case.column)[0] <= MIN_SHARE * case.evidence.step_ms
    return is_small and case.column != "pp_wait"


def _lacks_peers(case: Case) -> bool:
    job = case.evidence.job
    rows = [each for each in job.explanation.bandwidths if each.column == case.column != "pp_wait"]
    return any(len(each.ranks) < (each.size or 0) for each in rows) or len(job.ranks) == 1 < (job.world_size or 2)


def _busy_links_ms(case: Case) -> float | None:
    """Returns how long a rank's links carried data, if that is too little to be the wait's cause."""
    links = case.evidence.tables.links
    ms = sum(each.ms for each in links) / max(1, len({each.rank for each in links}))
    return ms if links and ms < case.cost_ms / 2 and _lacks_peers(case) else None


def _least_wait_ms(case: Case) -> float:
    """Returns the most that removing this wait can save.

    The step cannot shrink by more than the wait of the rank that waits least.
    """
    return max(case.cost_ms, float(case.evidence.work.part(case.column).mean(axis=1).min()))


def join_calls(case: Case) -> Suggestion:
    tables = case.evidence.tables
    callers = [each for each in tables.callers if each.column == case.column and each.is_small]
    lines = {each.line for each in callers}
    # Fewer calls also save the host's time around each, and which rank is late can change with them.
    ms = sum(each.ms for each in callers) + sum(each.ms for each in tables.idle_by_line if each.line in lines)
    if not case.evidence.work.on_device:  # gloo's threads take cores from the compute around them
        ms = min(ms + float(case.evidence.work.starved.mean()), case.evidence.step_ms)
    if case.column == "op_wait":
        return "Their time is latency, not bandwidth: shard larger modules as one unit.", ms
    if 4 * sum(each.calls for each in callers if each.is_small_in_forward) > sum(each.calls for each in callers):
        return "Layers make them, as SyncBatchNorm does, so each needs the last: synchronize fewer layers.", ms
    return "Their time is latency, not bandwidth: put the tensors into one flat buffer, and make one call.", ms


def late_peers(case: Case) -> Suggestion:
    if not _is_mostly_waiting(case):
        return None
    if case.evidence.work.starved.mean() > case.cost_ms / 4:
        return "Ranks wait for a free CPU core: give the job more cores.", case.cost_ms
    return "Even out the ranks' batches and host work. `proflaunch timeline` shows who arrives last.", case.cost_ms


def overlap(case: Case) -> Suggestion:
    sources = [each for each in case.evidence.job.sources if each.column == case.column]
    is_hidden = sum(each.hidden_ms for each in sources) > _HIDDEN_SHARE * case.cost_ms
    is_built_in = any(each.label.lower().startswith(_OVERLAPPING_SOURCES) for each in sources)
    if case.column not in _OVERLAP or is_hidden or is_built_in or _is_mostly_waiting(case) or _busy_links_ms(case):
        return None
    return _OVERLAP[case.column], min(_least_wait_ms(case), float(case.evidence.work.compute.mean()))


def less_traffic(case: Case) -> Suggestion:
    if _is_mostly_waiting(case) or _busy_links_ms(case):
        return None
    callers = [each for each in case.evidence.tables.callers if each.column == case.column]
    is_few_numbers = callers and callers[0].nbytes and callers[0].nbytes <= SMALL_BYTES * callers[0].calls
    text = "It carries only a few numbers, such as a loss to log: do that every few steps."
    use_own = is_few_numbers and case.column == "dp_wait"
    return text if use_own else _LESS_TRAFFIC[case.column], _least_wait_ms(case)


def unprofiled_peers(case: Case) -> Suggestion:
    if not _lacks_peers(case):
        return None
    if ms := _busy_links_ms(case):
        return (
            f"Its links carry data for only {ms_text(ms)}, so it waits for a late rank: analyze all ranks to find it.",
            0.0,
        )
    return "Analyze all ranks together, to tell a late rank from a slow transfer.", 0.0


def name_the_axis(case: Case) -> Suggestion:
    text = "Say which parallel axis it is: name its group or call site in a rules file, for analyze --rules."
    return text + " The parallel degrees (--dims) may be enough." * (not case.evidence.job.has_given_dims), 0.0
