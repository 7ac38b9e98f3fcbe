"""`proflaunch analyze`: splits the steps of a stored run, or of anyone's traces."""

import sys
from argparse import Namespace

from proflaunch.analysis.options import Options, checked_dims
from proflaunch.analysis.summaries import JobSummary
from proflaunch.cli.console import Warner, progress_bar, show_summary
from proflaunch.cli.parser import Parser
from proflaunch.config.validate import check_ranges
from proflaunch.errors import STRICT_STATUS, ProflaunchError, UsageError, is_partial, printable
from proflaunch.flows.analyse import analyse_paths
from proflaunch.flows.describe import describe_paths
from proflaunch.flows.outputs import check_replaceable
from proflaunch.reports.files import result_files
from proflaunch.reports.nd_csv import detail_csv, perf_parts_csv, real_csv
from proflaunch.reports.nd_text import nd_report
from proflaunch.reports.summary_json import summary_json
from proflaunch.runs.manifest import MANIFEST_FILE, RANK_SUMMARY_FILE
from proflaunch.runs.patience import StorageError
from proflaunch.runs.storage import Location

_EXAMPLES = """\
  proflaunch analyze profiles/my-run
  proflaunch analyze 'traces/rank*.json.gz' --dims DP=4,OP=4 --csv real.csv
  proflaunch analyze s3://bucket/profiles/my-run --steps 10-11 --out results"""
_WRITERS = {"csv": real_csv, "perf_parts": perf_parts_csv, "detail": detail_csv, "json": summary_json}
_STDOUT = "-"


def main(arguments: list[str]) -> int:
    parsed = _parser().read(arguments)
    options = read_options(parsed)
    if parsed.out and (Location.of(parsed.out) / MANIFEST_FILE).exists():
        raise UsageError(f"--out {parsed.out} is a stored run, which is never changed. Choose another folder.")
    for option in _WRITERS:
        if (path := getattr(parsed, option)) and path != _STDOUT:
            check_replaceable(f"--{option.replace('_', '-')}", Location.of(path), parsed.paths)
    if parsed.out:
        check_replaceable("--out", Location.of(parsed.out) / RANK_SUMMARY_FILE)  # the one name that results share
    job = analyse_paths(parsed.paths, options, progress_bar, parsed.dask, parsed.from_traces)
    Warner()(job.warnings)
    written = _write(job, parsed)
    if _STDOUT not in (getattr(parsed, option) for option in _WRITERS):
        print(printable("\n".join(nd_report(job))))
        show_summary(job, ", ".join(written), sys.stdout)
    return STRICT_STATUS if parsed.strict and is_partial(job.warnings) else 0


def _parser() -> Parser:
    parser = Parser("analyze", "Splits each step into compute, waits per parallel axis and idle.", _EXAMPLES)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a run, traces, folders of traces, globs or URLs")
    add("--dims", default="", metavar="DP=4,OP=4", help="ND's dimensions, in the order of their columns")
    add("--steps", metavar="9,11-13", help="the steps to average (all)")
    add("--rules", metavar="FILE", help="your own map of groups to axes, and call-site rules")
    add("--out", metavar="DIR", help="write every result file there")
    add("--csv", metavar="FILE", help="write the row that ND reads")
    add("--perf-parts", metavar="FILE", help="write the row in ND's estimate columns")
    add("--detail", metavar="FILE", help="write a row for each rank and step")
    add("--json", metavar="FILE", help="write the summary; - prints it in place of the report")
    add("--from-traces", action="store_true", help="read a remote run's traces even if its summaries would do")
    add("--dask", metavar="ADDRESS", help="read the traces on the workers of this Dask scheduler")
    add("--strict", action="store_true", help="exit with 3 if the result is partial")
    return parser


def read_options(parsed: Namespace) -> Options:
    if parsed.steps is not None:
        check_ranges("--steps ", parsed.steps)
    options = Options(dims=checked_dims(parsed.dims), steps=parsed.steps)
    if parsed.rules:
        from proflaunch.flows.rules_file import with_rules_file  # YAML is slow to import

        return with_rules_file(options, parsed.rules)
    return options


def _write(job: JobSummary, parsed: Namespace) -> list[str]:
    written = []
    for option, render in _WRITERS.items():
        if (path := getattr(parsed, option)) == _STDOUT:
            sys.stdout.buffer.write(render(job))
        elif path:
            save(Location.of(path), render(job))
            written.append(path)
    if parsed.out:
        folder, files = Location.of(parsed.out), result_files(job, *describe_paths(parsed.paths))
        for name, content in files.items():
            save(folder / name, content)
        written.append(f"{folder}/ ({', '.join(files)})")
    return written


def save(file: Location, content: bytes) -> None:
    try:
        file.write(content)
    except StorageError:
        raise
    except OSError as error:
        raise ProflaunchError(f"cannot write {file}: {error.strerror or error}.") from error
