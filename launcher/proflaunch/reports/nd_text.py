"""Renders trace_classify's text report: the real parts and the estimate columns."""

from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.nd_csv import estimate_columns


def dims_text(job: JobSummary) -> str:
    degrees = " ".join(f"{name}={value}" for name, value in job.dims.items())
    return degrees + (f" (inferred: {', '.join(job.inferred_dims)})" if job.inferred_dims else "")


def nd_report(job: JobSummary) -> list[str]:
    mean = job.mean

    def line(name: str, ms: float, note: str = "") -> str:
        return f"  {name:<17} {ms:10.1f} {100 * ms / (mean['time'] or 1):6.1f} %  {note}".rstrip()

    def pair(first: str, second: str) -> str:
        one, other = mean[f"{first}_wait"], mean[f"{second}_wait"]
        return line(f"{first}_wait", one + other, f"{first} {one:.1f} + {second} {other:.1f}")

    rank_steps = sum(len(job.averaged(rank)) for rank in job.ranks)
    return [
        f"ND real parts, mean of {rank_steps} rank-steps, ms per step",
        line("comp", mean["comp"]),
        pair("dp", "op"),
        pair("mp", "sp"),
        line("ep_wait", mean["ep_wait"]),
        line("cp_wait", mean["cp_wait"]),
        line("pp_wait", mean["pp_wait"], "bubble included"),
        line("idle", mean["idle"] + mean["unclassified"], f"unclassified comm {mean['unclassified']:.1f}"),
        line("time", mean["time"]),
        "ND estimate columns (debug.csv), ms per step",
        *(line(name, ms) for name, ms in estimate_columns(job).items()),
    ]
