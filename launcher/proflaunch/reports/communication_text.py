"""Renders the tables of communication for the terminal: by source, and matched across ranks."""

from collections.abc import Iterator

from proflaunch.analysis.parts import AXIS_NAMES
from proflaunch.analysis.rank.axes import INFERRED
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.tables import MIB


def communication_report(job: JobSummary) -> Iterator[str]:
    if job.sources:
        yield "Communication by source, in a step"
        yield f"  {'axis':<17} {'source':<24} {'wait ms':>9} {'calls':>7} {'waits':>7} {'MiB':>9}"
    for source in job.sources:
        notes = [f"+{source.hidden_ms:.1f} ms overlapped"] if source.hidden_ms > 0 else []
        notes += ["axis inferred"] if source.evidence == INFERRED else []
        size = f"{source.nbytes / MIB:.1f}" if source.nbytes else "-"  # the trace has no size
        figures = f"{source.ms:9.1f} {source.calls:7.1f} {source.waits:7.1f} {size:>9}"
        yield f"  {AXIS_NAMES[source.column]:<17} {source.label:<24} {figures}  {', '.join(notes)}".rstrip()
    if job.transfers:
        yield "Collectives matched across ranks, in a step, overlapped time included"
        yield f"  {'axis':<17} {'ms for late ranks':>18} {'ms moving data':>15} {'GB/s':>9}"
    for each in job.transfers:
        rate = f"{gb:9{'.2f' if gb >= 0.1 else '.2g'}}" if (gb := each.gigabytes_per_s) else f"{'-':>9}"
        note = "a bound: not all of a group's ranks were matched" if each.is_lower_bound else ""
        figures = f"{each.waiting_ms:18.3f} {each.transfer_ms:15.3f} {rate}"
        yield f"  {AXIS_NAMES[each.column]:<17} {figures}  {note}".rstrip()
