"""Prints the page's tables of communication in the terminal."""

import textwrap
from collections.abc import Iterator

from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.blocks import table_lines
from proflaunch.reports.communication_tables import communication_tables
from proflaunch.reports.run_text import with_slow_steps_text

_NOTE_WIDTH = 80


def communication_report(job: JobSummary) -> Iterator[str]:
    for index, table in enumerate(communication_tables(job)):
        yield from table_lines(table)
        note = table.note.replace("≥", ">=").replace("≤", "<=") + ("" if index else f" {with_slow_steps_text(job)}")
        yield from textwrap.wrap(note, _NOTE_WIDTH, initial_indent="  ", subsequent_indent="  ")
        yield ""
