"""`proflaunch compare`: runs side by side, a gate on slowdown, and ND's file of several layouts."""

import re
import sys
from argparse import Namespace

from proflaunch.analysis.comparison import ComparedRun, check_limit
from proflaunch.analysis.options import Options
from proflaunch.cli.analyze import read_options, save
from proflaunch.cli.console import Warner, progress_bar, say
from proflaunch.cli.parser import Parser
from proflaunch.errors import STRICT_STATUS, Notice, ProflaunchError, UsageError, is_partial
from proflaunch.flows.compare import compare_paths, find_runs
from proflaunch.flows.outputs import check_replaceable
from proflaunch.reports.comparison import comparison_json, comparison_text
from proflaunch.reports.nd_csv import real_rows_csv
from proflaunch.runs.storage import Location

_EXAMPLES = """\
  proflaunch compare profiles/before profiles/after
  proflaunch compare profiles/main profiles/branch --max-slowdown 5%
  proflaunch compare profiles/tp1 profiles/tp2 profiles/tp4 --csv real.csv"""
_STDOUT = "-"


def main(arguments: list[str]) -> int:
    parsed = _parser().read(arguments)
    paths = find_runs(parsed.runs)
    limit = _limit(parsed.max_slowdown, paths)
    _check_outputs(parsed)
    runs, warnings = compare_paths(paths, _options(parsed, paths), progress_bar, need_all=limit is not None)
    too_slow, undecided = ([], []) if limit is None else check_limit(runs, limit)
    warnings += undecided
    if _STDOUT not in (parsed.csv, parsed.json):
        print(comparison_text(runs), flush=True)
    if parsed.csv:
        _write(parsed.csv, _rows(runs, parsed, warnings))
    if parsed.json:
        _write(parsed.json, comparison_json(runs, too_slow, warnings))
    Warner()(warnings)
    for run in too_slow:
        before, after = runs[0].job.mean["time"], run.job.mean["time"]
        say(
            f"{run.name} is over the limit of {parsed.max_slowdown}: "
            f"a step takes {after:,.3f} ms, against {before:,.3f} ms in {runs[0].name}."
        )
    if too_slow:
        return ProflaunchError.status
    return STRICT_STATUS if parsed.strict and is_partial(warnings) else 0


def _parser() -> Parser:
    parser = Parser("compare", "Sets runs side by side, part by part. The first is the baseline.", _EXAMPLES)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run, a folder of runs, or one job's traces as a folder or glob")
    add("--max-slowdown", metavar="LIMIT", help="exit with 1 if a step is over this much, such as 5%%, longer")
    add("--csv", metavar="FILE", help="write one row for each run, for ND; - prints it in place of the table")
    add("--step-trainer", action="store_true", help="add the step time without the profiler to the CSV")
    add("--recompute", action="store_true", help="add off, selective or full to the CSV")
    add("--json", metavar="FILE", help="write the comparison; - prints it in place of the table")
    add("--dims", action="append", metavar="DP=4,OP=4", help="ND's dimensions: once for all runs, or once for each")
    add("--steps", metavar="9,11-13", help="the steps to average in every run (all)")
    add("--rules", metavar="FILE", help="your own map of groups to axes, and call-site rules")
    add("--strict", action="store_true", help="exit with 3 if the result is partial")
    return parser


def _limit(text: str | None, paths: list[str]) -> float | None:
    if text is None:
        return None
    # Without the sign, 0.05 and 1.05 could each mean two things.
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?%", text):
        raise UsageError(f"--max-slowdown {text}: give a percentage with its sign, as in 5%.")
    if len(paths) < 2:
        raise UsageError("--max-slowdown needs a baseline and at least one more run.")
    return float(text[:-1]) / 100


def _check_outputs(parsed: Namespace) -> None:
    if (parsed.step_trainer or parsed.recompute) and not parsed.csv:
        raise UsageError("--step-trainer and --recompute add columns to ND's file. Name it with --csv FILE.")
    if parsed.csv and parsed.csv == parsed.json:
        raise UsageError(f"--csv and --json are both {parsed.csv}. Give each its own file.")
    for flag, path in {"--csv": parsed.csv, "--json": parsed.json}.items():
        if path and path != _STDOUT:
            check_replaceable(flag, Location.of(path), parsed.runs)


def _options(parsed: Namespace, paths: list[str]) -> list[Options]:
    dims = parsed.dims or [""]
    if len(dims) not in (1, len(paths)):
        raise UsageError(f"--dims is given {len(dims)} times for {len(paths)} runs. Give it once, or once for each.")
    options = [read_options(Namespace(**vars(parsed) | {"dims": each})) for each in dims]
    return options * (len(paths) // len(dims))


def _rows(runs: list[ComparedRun], parsed: Namespace, warnings: list[Notice]) -> bytes:
    jobs, names = [run.job for run in runs], [run.name for run in runs]
    content, notices = real_rows_csv(jobs, names, step_trainer=parsed.step_trainer, recompute=parsed.recompute)
    warnings += notices
    return content


def _write(path: str, content: bytes) -> None:
    if path == _STDOUT:
        sys.stdout.buffer.write(content)
    else:
        save(Location.of(path), content)
