"""The options that analyze, compare and timeline share."""

from argparse import Namespace

from proflaunch.analysis.options import Options, checked_dims
from proflaunch.cli.parser import Parser
from proflaunch.config.validate import check_ranges


def add_shared_options(parser: Parser, steps_are: str) -> None:
    add = parser.add_argument
    add("--steps", metavar="9,11-13", help=f"the steps {steps_are} (all)")
    add("--rules", metavar="FILE", help="your own map of groups to axes, and call-site rules")
    add("--strict", action="store_true", help="exit with 3 if the result is partial")


def read_options(parsed: Namespace, dims: str) -> Options:
    if parsed.steps is not None:
        check_ranges("--steps ", parsed.steps)
    options = Options(dims=checked_dims(dims), steps=parsed.steps)
    if parsed.rules:
        from proflaunch.flows.analyze.rules_file import with_rules_file  # YAML is slow to import

        return with_rules_file(options, parsed.rules)
    return options
