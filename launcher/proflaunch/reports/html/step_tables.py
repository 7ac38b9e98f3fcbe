"""Builds the tables of a step's parts, and of what its idle time and compute consist of."""

from collections.abc import Iterator

from proflaunch.analysis.causes import NO_OPERATOR, REMAINDER
from proflaunch.analysis.parts import IDLE
from proflaunch.analysis.run.wording import numbered
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.blocks import SHORT_NAMES, TOTAL, Row, Table, count, figure, share, shown_name
from proflaunch.reports.causes_text import main_idle_causes
from proflaunch.reports.html.rank_charts import RankFigures
from proflaunch.reports.names import INFERRED_MEANING, inferred_note, part_names

_ROWS_SHOWN = 8
_MIN_SHARE = 0.001  # of the step, for a row to be shown
_NO_LINES = "The traces do not show lines of code. proflaunch's own runs do, as does with_stack=True in your profiler."
_TIME_HEADINGS = ("ms a step", "Share of step")


def parts_tables(job: JobSummary) -> Iterator[Table]:
    """Yields the parts of the usual steps, if some are slow, and then those of all steps, which the CSVs have."""
    if job.usual:
        slow = numbered("step", job.usual.slow_steps)
        yield _parts_table(job.without_slow_steps(), "usual-parts", f"Without the slow {slow}")
        yield _parts_table(job, "parts", f"With {slow}, as in the CSVs")
    else:
        yield _parts_table(job, "parts", "Part")


def _parts_table(job: JobSummary, table_id: str, heading: str) -> Table:
    names, rows, figures = part_names(job.clock), [], RankFigures(job)
    for part, by_rank in zip(figures.parts, figures.means.T[1:], strict=True):
        extremes = [figure(ms) if len(by_rank) > 1 else "" for ms in (by_rank.min(), by_rank.max())]
        cells = [*_time_cells(job, job.mean[part]), *extremes]
        rows.append(Row(names[part], cells, inferred_note(job, part), job.mean[part], part))
    note = INFERRED_MEANING if any(row.note for row in rows) else ""
    rows.append(Row("profiled step", [figure(job.mean["time"]), "", "", ""], style=TOTAL))
    headings = [heading, *_TIME_HEADINGS, "Lowest rank", "Highest rank"]
    return Table(table_id, headings, rows, note, style=SHORT_NAMES).without_empty_columns()


def idle_tables(job: JobSummary) -> Iterator[Table]:
    tables = job.explanation
    causes = [Row(name, _time_cells(job, ms), bar=ms) for name, ms in main_idle_causes(job).items()]
    if causes:
        total = Row(part_names(job.clock)[IDLE], _time_cells(job, job.mean[IDLE]), style=TOTAL)
        note = _NO_LINES if tables.idle_by_owner and not tables.idle_by_line else ""
        yield Table("idle-causes", ["By cause", *_TIME_HEADINGS], [*causes, total], note, IDLE, SHORT_NAMES)
    lines = [(each.line, each.within and f"calls {each.within}", each.ms) for each in tables.idle_by_line]
    if rows := _largest(job, lines):
        # The operators cover all of the time that a line can have.
        rest_ms = sum(each.ms for each in tables.idle_by_owner) - sum(row.bar for row in rows)
        if rest_ms >= _MIN_SHARE * job.mean["time"]:
            rows.append(Row("other lines, or no sample", _time_cells(job, rest_ms), bar=rest_ms))
        note = "The line that the host was running. These times can be estimates, from samples of the stack."
        yield Table("idle-lines", ["By line of code", *_TIME_HEADINGS], rows, note, IDLE)
    owners = [(each.name, each.within and f"in {each.within}", each.ms) for each in tables.idle_by_owner]
    if rows := _largest(job, owners):
        note = "The outermost operator or range that the host was in."
        yield Table("idle-operators", ["By operator", *_TIME_HEADINGS], rows, note, IDLE)
    syncs = [
        Row(
            shown_name(each.call),
            [count(each.calls), figure(each.ms)],
            _sync_place(each.operator, each.line),
            is_code=True,
        )
        for each in tables.syncs[:_ROWS_SHOWN]
        if each.call != REMAINDER and each.ms >= _MIN_SHARE * job.mean["time"]
    ]
    if syncs:
        note = "This is no part of the step, as the device works meanwhile. It is idle afterwards, with nothing queued."
        yield Table("syncs", ["Where the host waits for the device", "Calls", "Blocked, ms"], syncs, note)


def compute_tables(job: JobSummary) -> Iterator[Table]:
    tables, least_ms = job.explanation, _MIN_SHARE * job.mean["time"]
    flops = {each.family: each for each in tables.flops.families} if tables.flops else {}
    rows = []
    for each in tables.families:
        rate = flops.get(each.family)
        rates = [figure(rate.tflops), share(rate.share_of_peak, 1) if rate.share_of_peak else ""] if rate else ["", ""]
        if each.ms >= least_ms:
            rows.append(Row(each.family, [count(each.calls), *_time_cells(job, each.ms), *rates], bar=each.ms))
    if rows:
        headings = ["By family", "Calls", *_TIME_HEADINGS, "TFLOP/s", "Of peak"]
        note = "The mean over the pipeline's stages." if len({each.stage for each in tables.kernels}) > 1 else ""
        yield Table("families", headings, rows, note, "comp_unsplit", SHORT_NAMES).without_empty_columns()
    if rows := _largest(job, [(each.name, each.line, each.ms) for each in tables.phases]):
        note = "Your own ranges, and forward passes without gradients. They include waits and idle time, and can nest."
        yield Table("phases", ["By phase", *_TIME_HEADINGS], rows, note, "comp_unsplit")


def _largest(job: JobSummary, named: list[tuple[str, str, float]]) -> list[Row]:
    """Returns a row for each of the longest, given as name, note and ms."""
    shown = [each for each in named if each[0] != REMAINDER and each[2] >= max(0.0005, _MIN_SHARE * job.mean["time"])]
    return [
        Row(shown_name(name), _time_cells(job, ms), note and shown_name(note), ms, is_code=True)
        for name, note, ms in shown[:_ROWS_SHOWN]
    ]


def _time_cells(job: JobSummary, ms: float) -> list[str]:
    return [figure(ms), share(ms, job.mean["time"])]


def _sync_place(operator: str, line: str) -> str:
    return ", ".join(filter(None, ["" if operator == NO_OPERATOR else f"in {operator}", line and f"at {line}"]))
