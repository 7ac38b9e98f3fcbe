"""`proflaunch analyze`: splits the steps of a stored run, or of anyone's traces."""

import os
import re
import sys
from argparse import Namespace

from proflaunch.analysis.options import checked_peak
from proflaunch.analysis.summaries import JobSummary
from proflaunch.cli.console import Terminal, progress_bar, say
from proflaunch.cli.output_files import OutputFiles
from proflaunch.cli.parser import Parser, add_shared_options, read_options
from proflaunch.errors import STRICT_STATUS, ProflaunchError, printable
from proflaunch.flows.analyze.outputs import check_results_folder, input_name, save_results
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.notices import is_partial, shown_to_user
from proflaunch.reports.communication_text import communication_report
from proflaunch.reports.files import REPORT_FILE
from proflaunch.reports.nd_command import nd_advice
from proflaunch.reports.nd_csv import detail_csv, perf_parts_csv, real_csv
from proflaunch.reports.nd_text import nd_report
from proflaunch.reports.next_steps import Source
from proflaunch.reports.structure_text import structure_report
from proflaunch.reports.summary_json import summary_json
from proflaunch.storage.location import Location

_EXAMPLES = """\
  proflaunch analyze profiles/my-run
  proflaunch analyze 'traces/rank*.json.gz' --dims DP=4,OP=4 --csv real.csv
  proflaunch analyze s3://bucket/profiles/my-run --steps 10-11 --out results"""
_WRITERS = {"--csv": real_csv, "--perf-parts": perf_parts_csv, "--detail": detail_csv, "--json": summary_json}


def main(arguments: list[str]) -> int:
    parsed = make_parser().read(arguments)
    options = read_options(parsed, parsed.dims)
    if parsed.peak_tflops is not None:
        options.peak_tflops = checked_peak("--peak-tflops ", parsed.peak_tflops)
    outputs = OutputFiles({flag: getattr(parsed, flag[2:].replace("-", "_")) for flag in _WRITERS}, parsed.paths)
    if parsed.out:
        check_results_folder("--out", Location.of(parsed.out))
    job = analyze_paths(parsed.paths, options, progress_bar, parsed.dask, parsed.from_traces)
    console = Terminal(sys.stdout)
    uses_nd = job.has_given_dims or any(flag != "--json" for flag in outputs.paths)
    try:
        _write_files(job, outputs, parsed)
    except ProflaunchError:
        console.warn(shown_to_user(job.warnings, uses_nd))  # they may say why
        raise
    if outputs.take_stdout:
        console.warn(shown_to_user(job.warnings, uses_nd))
    else:
        source = _source(parsed, outputs, uses_nd)
        _show(job, source, console, parsed.full)
    if parsed.csv in outputs.saved:
        say(nd_advice([job], parsed.csv))
    return STRICT_STATUS if parsed.strict and is_partial(job.warnings) else 0


def _show(job: JobSummary, source: Source, console: Terminal, in_full: bool) -> None:
    """Prints the summary where it is seen first: at the start of a file or a pipe, and last on a screen."""
    tables = ""
    if job.ranks and source.has_tables:
        lines = [*structure_report(job), *communication_report(job), *(nd_report(job) if source.uses_nd else ())]
        tables = printable("\n".join(lines)).rstrip()
    is_summary_last = sys.stdout.isatty() and not in_full
    if tables and is_summary_last:
        print(f"{tables}\n", flush=True)
    console.show(job, source, in_full)
    if tables and not is_summary_last:
        print(f"\n{tables}", flush=True)


def _write_files(job: JobSummary, outputs: OutputFiles, parsed: Namespace) -> None:
    if not job.ranks and (needed := [flag for flag in outputs.paths if flag != "--json"]):
        raise ProflaunchError(f"{' and '.join(needed)}: no step of this run was profiled, so it has no parts to write.")
    for flag in outputs.paths:
        outputs.write(flag, _WRITERS[flag](job))
    if parsed.out:
        save_results(Location.of(parsed.out), job, parsed.paths, progress_bar)


def _source(parsed: Namespace, outputs: OutputFiles, uses_nd: bool) -> Source:
    values = {"--dims": parsed.dims, "--steps": parsed.steps, "--rules": parsed.rules}
    options = [word for flag, value in values.items() if value for word in (flag, value)]
    options += ["--whole"] if parsed.whole else []
    results = parsed.out and str(Location.of(parsed.out))
    if not (results or options or parsed.peak_tflops) and len(parsed.paths) == 1:
        results = parsed.paths[0] if os.path.isfile(os.path.join(parsed.paths[0], REPORT_FILE)) else None
    own_options = ["--peak-tflops", parsed.peak_tflops] if parsed.peak_tflops else []
    name = "" if results else re.sub(r"[^\w.-]+", "_", input_name(parsed.paths).partition("?")[0]).strip(".")
    return Source(parsed.paths, options, own_options, results, outputs.saved, uses_nd, parsed.full or uses_nd, name)


def make_parser() -> Parser:
    parser = Parser("analyze", "Splits each step into compute, waits per parallel axis and idle.", _EXAMPLES)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a run, traces, folders of traces, globs or URLs")
    add("--dims", default="", metavar="DP=4,OP=4", help="the parallel degrees, in the order of ND's columns")
    add_shared_options(parser, "to average")
    add("--peak-tflops", metavar="N", help="one device's peak, for MFU; known for common GPUs and Ascend")
    add("--full", action="store_true", help="print every finding, warning and table, in place of one screen")
    add("--out", metavar="DIR", help="write every result file there")
    add("--csv", metavar="FILE", help="write the row that ND reads")
    add("--perf-parts", metavar="FILE", help="write the row in ND's estimate columns")
    add("--detail", metavar="FILE", help="write a row for each rank and step")
    add("--json", metavar="FILE", help="write the summary; - prints it in place of the text")
    add("--from-traces", action="store_true", help="read a run's traces again, in place of its stored summaries")
    add("--dask", metavar="ADDRESS", help="read the traces on the workers of this Dask scheduler")
    return parser
