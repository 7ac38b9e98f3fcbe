"""`proflaunch collect`: finishes an interrupted parse, upload or merge."""

from proflaunch.cli.console import Terminal, progress_bar
from proflaunch.cli.parser import Parser
from proflaunch.errors import STRICT_STATUS, ProflaunchError
from proflaunch.flows.collect.recover import recover
from proflaunch.flows.collect.sweep_results import collect_sweep, show_results
from proflaunch.notices import is_partial
from proflaunch.runs.sweep_folder import is_sweep
from proflaunch.storage.location import Location

_EXAMPLES = """\
  proflaunch collect s3://bucket/profiles/my-run
  proflaunch collect /tmp/proflaunch-k3v9x2ab
  proflaunch collect profiles/my-sweep"""


def make_parser() -> Parser:
    parser = Parser(
        "collect", "Finishes an interrupted parse, upload or merge, or ranks a sweep. Safe to repeat.", _EXAMPLES
    )
    parser.add_argument("run", metavar="RUN", help="a run folder, a sweep's, or the spool that a warning named")
    parser.add_argument("--strict", action="store_true", help="exit with 3 if the run is still partial")
    return parser


def main(arguments: list[str]) -> int:
    parsed = make_parser().read(arguments)
    given = Location.of(parsed.run)
    if _is_sweep(given):
        return _rank(given, parsed.strict)
    run, merged = recover(given, progress_bar)
    if merged.job is None:
        Terminal().warn(merged.warnings)
        raise ProflaunchError(f"{run} holds no trace that can be analyzed.")
    Terminal().summary(merged.job, str(run))
    return STRICT_STATUS if parsed.strict and not merged.complete else 0


def _is_sweep(folder: Location) -> bool:
    try:
        return is_sweep(folder)
    except OSError:  # `recover` then reports it, with advice
        return False


def _rank(folder: Location, strict: bool) -> int:
    console = Terminal()
    results = collect_sweep(folder, console)
    show_results(folder, results, console)
    if not results.files or not any(each.place for each in results.ranking.rows):
        return ProflaunchError.status
    if strict:  # ND's warnings too, where they decide the status
        console.warn(each for each in results.warnings if each.partial)
    return STRICT_STATUS if strict and is_partial(results.warnings) else 0
