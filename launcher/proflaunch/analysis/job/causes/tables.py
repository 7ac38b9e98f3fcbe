"""Averages the ranks' stored rows into the tables of an Explanation."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from proflaunch.analysis import causes
from proflaunch.analysis.causes import Caller, Explanation, Family, IdleLine, LinkRate, Owner, Phase, Sync, Work
from proflaunch.analysis.job.causes.flops import job_flops
from proflaunch.analysis.job.causes.means import Mean, Means, mean_rows
from proflaunch.analysis.job.matching import SIZED_SHARE
from proflaunch.analysis.job.reduced.ranks import MEAN_TABLES, ReducedRanks, has_only_launches
from proflaunch.analysis.summaries import JobSummary, RankSummary

_NOTABLE_LINK_MB = 1.0


def explain(
    job: JobSummary, reduced: ReducedRanks, steps: Collection[int], peak_tflops: float | None = None
) -> Explanation:
    """Kernels are those of each stage's first rank. The other tables are means over all ranks."""
    ranks, summed = reduced.ranks, reduced.totals.rows
    means = mean_rows(ranks, steps, MEAN_TABLES, summed)
    computing = [rank for rank in ranks if rank.rank in reduced.with_work]
    unknown = None if job.dims.get("PP", 1) > 1 else 0
    firsts = {job.stages.get(rank.rank, unknown): rank for rank in reversed(computing)}
    work = {stage: mean_rows([reduced.whole(rank.rank)], steps, causes.LEVELS) for stage, rank in firsts.items()}
    kernels = [_work(level, stage, row) for stage, rows in work.items() for level in rows for row in rows[level]]
    return Explanation(
        device_name=next((rank.causes.device_name for rank in ranks if rank.causes.device_name), None),
        kernels=sorted(kernels, key=lambda each: (-each.ms, each.stage or 0, each.level, each.name)),
        families=_families(list(work.values())),
        flops=job_flops([rank for rank in computing if not has_only_launches(rank)], summed, steps, peak_tflops),
        idle_by_owner=[Owner(row.key[0], row.key[1], row.ms) for row in means[causes.OWNER]],
        idle_by_line=[IdleLine(row.key[0], row.key[1], row.ms, row.amount, row.part_ms) for row in means[causes.LINE]],
        syncs=[Sync(row.key[0], row.key[1], row.key[2], row.calls, row.ms) for row in means[causes.SYNC]],
        phases=[Phase(row.key[0], row.key[1], row.calls, row.ms) for row in means[causes.PHASE]],
        callers=[_caller(row) for row in means[causes.CALLER] if row.calls or row.ms],
        links=[each for rank in ranks for each in _links(rank, steps)],
    )


def _work(level: str, stage: int | None, row: Mean) -> Work:
    work = Work(level, row.key[0], row.key[1], stage, row.calls, row.ms)
    if row.amount and row.part_ms:
        work.gflop, work.tflops = row.amount, row.amount / row.part_ms
    return work


def _families(stages: list[Means]) -> list[Family]:
    found: dict[str, Family] = {}
    for rows in stages:
        for row in rows.get(causes.KERNEL) or rows.get(causes.OPERATOR, []):
            name = row.key[1] or causes.REMAINDER
            family = found.setdefault(name, Family(name, 0, 0))
            family.calls += row.calls / len(stages)
            family.ms += row.ms / len(stages)
    return sorted(found.values(), key=lambda each: -each.ms)


def _caller(row: Mean) -> Caller:
    column, label, line, within, small = row.key
    nbytes = row.amount if row.amount and row.part_ms >= SIZED_SHARE * row.ms else None
    return Caller(column, label, line, within, row.calls, row.ms, nbytes, bool(small), small == causes.SMALL_IN_FORWARD)


def _links(rank: RankSummary, steps: Collection[int]) -> Iterable[LinkRate]:
    for row in mean_rows([rank], steps, [causes.LINK])[causes.LINK] if causes.ASCEND in rank.causes.facts else ():
        if (mb := row.amount / 1e6) >= _NOTABLE_LINK_MB and row.ms:
            yield LinkRate(rank.rank, row.key[0], row.key[1], row.key[2], mb, row.ms, mb / row.ms)


def function_of(line: str) -> tuple[str, str]:
    """Returns a line's file and function.

    A script's top level holds all of the step, so there each line counts as a function.
    """
    place, _, function = line.rpartition(" in ")
    return place if function == "<module>" else place.rpartition(":")[0], function


def by_function(lines: Iterable[tuple[str, float]]) -> list[tuple[str, float]]:
    """Adds up lines by function. Returns each function's costliest line and its total, the largest first."""
    functions: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for line, ms in lines:
        if line and line != causes.REMAINDER and ms > 0:
            functions[function_of(line)][line] += ms
    totals = [(max(each, key=each.__getitem__), sum(each.values())) for each in functions.values()]
    return sorted(totals, key=lambda pair: -pair[1])


def work_of_step(tables: Explanation, level: str) -> list[Work]:
    """Returns one level's rows as means over the stages, so that they compare with the mean step."""
    rows = [each for each in tables.kernels if each.level == level]
    stages = len({each.stage for each in tables.kernels})
    found: dict[str, Work] = {}
    for each in rows:
        mean = found.setdefault(each.name, Work(level, each.name, each.family, None, 0, 0))
        mean.calls += each.calls / stages
        mean.ms += each.ms / stages
    return sorted(found.values(), key=lambda each: -each.ms)


def named_work(tables: Explanation) -> list[Work]:
    """Returns the operators, or the kernels if most were launched by none, as in a graph."""
    operators = work_of_step(tables, causes.OPERATOR)
    unnamed_ms = sum(each.ms for each in operators if each.name == causes.NO_OPERATOR)
    rows = work_of_step(tables, causes.KERNEL) if 2 * unnamed_ms > sum(each.ms for each in operators) else operators
    return [each for each in rows if each.name not in (causes.REMAINDER, causes.NO_OPERATOR)]
