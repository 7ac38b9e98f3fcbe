"""`proflaunch collect`: finishes an interrupted parse, upload or merge."""

import sys

from proflaunch.cli.console import Terminal, progress_bar, show_summary
from proflaunch.cli.parser import Parser
from proflaunch.errors import STRICT_STATUS, ProflaunchError
from proflaunch.flows.collect.recover import recover
from proflaunch.storage.location import Location

_EXAMPLES = """\
  proflaunch collect s3://bucket/profiles/my-run
  proflaunch collect /tmp/proflaunch-k3v9x2ab"""


def make_parser() -> Parser:
    parser = Parser("collect", "Finishes an interrupted parse, upload or merge. Safe to repeat.", _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help="a run folder, or the spool that a warning named")
    parser.add_argument("--strict", action="store_true", help="exit with 3 if the run is still partial")
    return parser


def main(arguments: list[str]) -> int:
    parsed = make_parser().read(arguments)
    run, merged = recover(Location.of(parsed.run), progress_bar)
    Terminal().warn(merged.warnings)
    if merged.job is None:
        raise ProflaunchError(f"{run} holds no trace that can be analyzed.")
    show_summary(merged.job, f"{run}/ ({', '.join(merged.files)})", sys.stderr)
    return STRICT_STATUS if parsed.strict and not merged.complete else 0
