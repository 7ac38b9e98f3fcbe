"""Renders trace_classify's text report: real parts, estimate columns, and communication by source."""

from proflaunch.analysis.rank.axes import INFERRED
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.nd_csv import estimate_columns
from proflaunch.reports.tables import MIB


def nd_report(job: JobSummary) -> list[str]:
    mean = job.mean

    def line(name: str, ms: float, note: str = "") -> str:
        return f"  {name:<17} {ms:10.1f} {100 * ms / (mean['time'] or 1):6.1f} %  {note}".rstrip()

    def pair(first: str, second: str) -> str:
        one, other = mean[f"{first}_wait"], mean[f"{second}_wait"]
        return line(f"{first}_wait", one + other, f"{first} {one:.1f} + {second} {other:.1f}")

    rank_steps = sum(len(job.averaged(rank)) for rank in job.ranks)
    lines = [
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
        "Communication by source, per step: ms, calls, of which waiting, MiB",
    ]
    for source in job.sources:
        notes = [f"hidden {source.hidden_ms:.1f} ms"] if source.hidden_ms > 0 else []
        notes += [INFERRED] if source.evidence == INFERRED else []
        size = f"{source.nbytes / MIB:.1f}" if source.nbytes else "-"  # the trace has no size
        figures = f"{source.ms:10.1f} {source.calls:7.1f} {source.waits:7.1f} {size:>9}"
        lines.append(f"  {source.column:<17} {source.label:<24} {figures}  {', '.join(notes)}".rstrip())
    if job.transfers:
        lines.append("Matched across ranks, per step: ms waiting for peers, ms moving data, GB/s")
    for each in job.transfers:
        rate = f"{gb:9{'.2f' if gb >= 0.1 else '.2g'}}" if (gb := each.gigabytes_per_s) else f"{'':9}"
        note = "not all ranks were profiled, so waiting is a lower bound" if each.is_lower_bound else ""
        lines.append(f"  {each.column:<17} {each.waiting_ms:10.3f} {each.transfer_ms:10.3f} {rate}  {note}".rstrip())
    return lines
