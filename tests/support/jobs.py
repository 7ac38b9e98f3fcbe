"""Job summaries with planted figures."""

from proflaunch.analysis.job import summarise_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import RankSummary, Step


def step(number, **parts):
    return Step(number, f"ProfilerStep#{number}", sum(parts.values()), parts)


def one_rank_job(dims=None, unprofiled=None, **parts):
    rank = RankSummary(0, [step(1, **(parts or {"comp_fw": 10.0, "dp_wait": 2.0}))], unprofiled_step_ms=unprofiled)
    return summarise_job([rank], Options(dims=dims or {}), exact_dims=True)
