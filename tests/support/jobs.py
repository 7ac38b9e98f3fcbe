"""Job summaries with planted figures."""

import random
from itertools import product

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import CommunicationRow, RankLayout, RankSummary, Step


def step(number, **parts):
    return Step(number, f"ProfilerStep#{number}", sum(parts.values()), parts)


def one_rank_job(dims=None, unprofiled=None, **parts):
    rank = RankSummary(0, [step(1, **(parts or {"comp_fw": 10.0, "dp_wait": 2.0}))], unprofiled_step_ms=unprofiled)
    return summarize_job([rank], Options(dims=dims or {}), exact_dims=True)


def large_job(steps=3, slow_rank=517, pp=8, dp=16, mp=8):
    """Each stage computes a little longer than the one before, and one rank far longer than all."""
    chance = random.Random(0)
    ranks = []
    for rank, (stage, replica, shard) in enumerate(product(range(pp), range(dp), range(mp))):
        made = []
        for number in range(steps):
            forward = (300 + 2 * stage + chance.uniform(0, 8)) * (1.4 if rank == slow_rank else 1)
            parts = {"comp_fw": forward, "comp_bw": 2 * forward, "comp_opt": 40.0, "idle": chance.uniform(20, 30)}
            rest = 1700 - sum(parts.values())
            shares = (0.7, 0.2, 0.1) if rank // mp == slow_rank // mp else (0.2, 0.5, 0.3)
            waits = {f"{axis}_wait": rest * share for axis, share in zip(("mp", "pp", "dp"), shares, strict=True)}
            made.append(step(number, **parts, **waits))
            made[-1].sources = [
                CommunicationRow(column, "planted", "group name", ms, calls=8) for column, ms in waits.items()
            ]
        layout = RankLayout({"PP": pp, "MP": mp}, stage=stage)
        coordinates = {"dp": replica, "mp": shard, "sp": shard, "ep": replica % 4}
        ranks.append(RankSummary(rank, made, world_size=pp * dp * mp, layout=layout, coordinates=coordinates))
    return summarize_job(ranks, Options())
