"""`proflaunch compare`: runs side by side, a gate on slowdown, and ND's file of several layouts."""

import re
from argparse import Namespace

from proflaunch.analysis.job.comparison import ComparedRun, check_limit
from proflaunch.analysis.options import Options
from proflaunch.cli.console import Terminal, progress_bar, say
from proflaunch.cli.output_files import OutputFiles
from proflaunch.cli.parser import Parser, add_shared_options, read_options
from proflaunch.errors import STRICT_STATUS, ProflaunchError, UsageError, printable
from proflaunch.flows.analyze.compare import compare_paths, find_runs, window_warnings
from proflaunch.notices import Notice, is_partial, shown_to_user
from proflaunch.reports.comparison_files import comparison_json, diff_csv
from proflaunch.reports.comparison_text import comparison_text
from proflaunch.reports.nd_command import nd_advice
from proflaunch.reports.nd_csv import real_rows
from proflaunch.storage.location import Location

_EXAMPLES = """\
  proflaunch compare profiles/before profiles/after
  proflaunch compare profiles/main profiles/branch --max-slowdown 5%
  proflaunch compare --before profiles/main-* --after profiles/branch-*
  proflaunch compare profiles/tp1 profiles/tp2 profiles/tp4 --csv real.csv"""


def main(arguments: list[str]) -> int:
    parsed = make_parser().read(arguments)
    paths, before = _paths(parsed)
    limit = _limit(parsed.max_slowdown, paths)
    if (parsed.step_trainer or parsed.recompute) and not parsed.csv:
        raise UsageError("--step-trainer and --recompute add columns to ND's file. Name it with --csv FILE.")
    if (parsed.sp or parsed.stage0) and not parsed.csv:
        raise UsageError("--sp and --stage0 change ND's file. Name it with --csv FILE.")
    if parsed.diff and not (before or len(paths) == 2):
        raise UsageError(f"--diff sets one run against another, not {len(paths)}. Give two, or --before and --after.")
    files = {"--csv": parsed.csv, "--json": parsed.json, "--diff": parsed.diff, "--html": parsed.html}
    outputs = OutputFiles(files, paths)
    runs, warnings = compare_paths(
        paths, _options(parsed, paths), progress_bar, limit is not None or bool(parsed.diff), before, parsed.from_traces
    )
    too_slow, undecided = ([], []) if limit is None else check_limit(runs, limit)
    warnings += undecided + window_warnings(parsed.runs)
    uses_nd = bool(parsed.csv) or any(job.has_given_dims for run in runs for job in run.jobs)
    try:
        advice = _write_rows(runs, parsed, outputs, warnings) if parsed.csv else ""
        if parsed.json:
            outputs.write("--json", comparison_json(runs, too_slow, warnings))
        if parsed.html:
            from proflaunch.reports.html.comparison_page import comparison_html  # Jinja2 is slow to import

            outputs.write("--html", comparison_html(runs, shown_to_user(warnings, uses_nd)))
        if parsed.diff and runs[1].work:
            outputs.write("--diff", diff_csv(runs[1]))
    finally:  # after the files, since a closed pipe ends the command
        if not outputs.take_stdout:
            hint = "" if parsed.html else "\n\nFor a page with charts, add --html FILE."
            print(printable(comparison_text(runs, uses_nd) + hint), flush=True)
    Terminal().warn(shown_to_user(warnings, uses_nd))
    if advice:
        say(advice)
    if parsed.diff and not runs[1].work:
        raise ProflaunchError("--diff needs the kernels or operators of both runs, and one has no trace with any.")
    for run in too_slow:
        old, new = (each.measures[str(run.gated)].ms for each in (runs[0], run))
        say(
            f"{run.name} is over the limit of {parsed.max_slowdown}: "
            f"a step takes {new:,.3f} ms, against {old:,.3f} ms in {runs[0].name}."
        )
    if too_slow:
        return ProflaunchError.status
    return STRICT_STATUS if parsed.strict and is_partial(warnings) else 0


def make_parser() -> Parser:
    parser = Parser("compare", "Sets runs side by side, part by part. The first is the baseline.", _EXAMPLES)
    add = parser.add_argument
    add("runs", nargs="*", metavar="RUN", help="a run, a folder of runs, or one job's traces as a folder or glob")
    add("--before", nargs="+", action="extend", metavar="RUN", help="repeated runs of the baseline, in place of RUN")
    add("--after", nargs="+", action="extend", metavar="RUN", help="repeated runs to set against --before")
    add("--max-slowdown", metavar="LIMIT", help="exit with 1 if a step is over this much, such as 5%%, longer")
    add("--csv", metavar="FILE", help="write one row for each run, for ND; - prints it in place of the table")
    add("--step-trainer", action="store_true", help="add the step time without the profiler to the CSV")
    add("--recompute", action="store_true", help="add off, selective or full to the CSV")
    add("--sp", action="store_true", help="add the SP column, for sequence parallelism, to the CSV")
    add("--stage0", action="store_true", help="write pipeline stage 0's parts, which ND estimates, to the CSV")
    add("--diff", metavar="FILE", help="write every operator, kernel and copy of two runs, the largest change first")
    add("--html", metavar="FILE", help="write the comparison as a page for a browser")
    add("--json", metavar="FILE", help="write the comparison; - prints it in place of the table")
    add("--dims", action="append", metavar="DP=4,OP=4", help="ND's dimensions: once for all runs, or once for each")
    add("--from-traces", action="store_true", help="read a run's traces again, in place of its stored summaries")
    add_shared_options(parser, "to average in every run")
    return parser


def _paths(parsed: Namespace) -> tuple[list[str], int | None]:
    """Returns the runs, and how many of them are the side `--before`."""
    if not (parsed.before or parsed.after):
        if not parsed.runs:
            make_parser().error("the following arguments are required: RUN")
        return find_runs(parsed.runs), None
    if parsed.runs or not (parsed.before and parsed.after):
        raise UsageError("give every run after --before or after --after, and at least one to each.")
    if parsed.csv:
        raise UsageError("--csv writes a row for each run, so give the runs without --before and --after.")
    before, after = find_runs(parsed.before, by_window=False), find_runs(parsed.after, by_window=False)
    if len(set(map(Location.of, before + after))) < len(before + after):
        raise UsageError("a run is given twice, which would hide the noise between runs. Give each once.")
    return before + after, len(before)


def _limit(text: str | None, paths: list[str]) -> float | None:
    if text is None:
        return None
    # Without the sign, 0.05 and 1.05 could each mean two things.
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?%", text):
        raise UsageError(f"--max-slowdown {text}: give a percentage with its sign, as in 5%.")
    if len(paths) < 2:
        raise UsageError("--max-slowdown needs a baseline and at least one more run.")
    return float(text[:-1]) / 100


def _options(parsed: Namespace, paths: list[str]) -> list[Options]:
    dims = parsed.dims or [""]
    if len(dims) not in (1, len(paths)):
        raise UsageError(f"--dims is given {len(dims)} times for {len(paths)} runs. Give it once, or once for each.")
    options = [read_options(parsed, each) for each in dims]
    return options * (len(paths) // len(dims))


def _write_rows(runs: list[ComparedRun], parsed: Namespace, outputs: OutputFiles, warnings: list[Notice]) -> str:
    """Writes ND's file, and returns the command that reads it."""
    options = {"step_trainer": parsed.step_trainer, "recompute": parsed.recompute, "sp": parsed.sp}
    jobs, names = [run.job for run in runs], [run.name for run in runs]
    content, written, notices = real_rows(jobs, names, first_stage=parsed.stage0, **options)
    outputs.write("--csv", content)
    warnings += notices
    return nd_advice(written, "FILE" if parsed.csv == "-" else parsed.csv, parsed.recompute, parsed.stage0)
