"""Takes an input through to every kind of result."""

import contextlib
import io
import math

from proflaunch.analysis.options import Options
from proflaunch.cli.console import Terminal
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.flows.analyze.timeline import aligned_ranks
from proflaunch.reports.communication_text import communication_report
from proflaunch.reports.files import result_files, structure_files
from proflaunch.reports.nd_csv import detail_csv, real_csv
from proflaunch.reports.nd_text import nd_report
from proflaunch.reports.perfetto import write_timeline
from proflaunch.reports.structure_csv import structure_rows
from proflaunch.reports.structure_text import structure_report
from proflaunch.reports.summary_json import summary_json
from proflaunch.traces.discovery import discover


def read_through(random, path):
    if random.random() < 0.15:
        aligned = aligned_ranks(discover([str(path)]), None, Options())
        write_timeline(io.BytesIO(), aligned.cycles, aligned.alignments, aligned.warnings)
        return
    job = analyze_paths([str(path)], Options())
    for step in (step for rank in job.ranks for step in rank.steps):
        assert min(step.parts.values()) >= 0, step
        assert math.isclose(sum(step.parts.values()), step.time, rel_tol=1e-6, abs_tol=1e-5), step
    render(random, job)


def render(random, job):
    terminal = io.StringIO()
    with contextlib.redirect_stderr(terminal):
        Terminal().summary(job, "run")
    assert "\x1b" not in terminal.getvalue()
    # The page takes longer than all the rest.
    for write in (
        nd_report,
        lambda job: [*communication_report(job), *structure_report(job)],
        real_csv,
        detail_csv,
        structure_files,
        structure_rows,
        summary_json,
        *[result_files] * (random.random() < 0.05),
    ):
        write(job)
