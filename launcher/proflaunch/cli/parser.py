"""Parses a command's options with argparse, and raises our errors. Also has the options that commands share."""

import argparse
from typing import NoReturn

from proflaunch.analysis.options import Options, checked_dims
from proflaunch.config.validate import check_ranges
from proflaunch.errors import UsageError, did_you_mean


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, examples: str) -> None:
        super().__init__(
            prog=f"proflaunch {command}",
            description=description,
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    @property
    def flags(self) -> list[str]:
        return [flag for flag in self._option_string_actions if flag.startswith("--")]

    def read(self, arguments: list[str]) -> argparse.Namespace:
        parsed, unknown = self.parse_known_intermixed_args(arguments)
        if unknown:
            flag = unknown[0].partition("=")[0]
            raise UsageError(f"unknown option {flag}.{did_you_mean(flag, self.flags)}")
        return parsed

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def add_shared_options(parser: Parser, steps_are: str) -> None:
    add = parser.add_argument
    add("--steps", metavar="9,11-13", help=f"the steps {steps_are} (all)")
    add("--whole", action="store_true", help="read a trace with no step marks as one step")
    add("--rules", metavar="FILE", help="your own map of groups, call sites and kernels to axes")
    add("--strict", action="store_true", help="exit with 3 if the result is partial")


def read_options(parsed: argparse.Namespace, dims: str) -> Options:
    if parsed.steps is not None:
        check_ranges("--steps ", parsed.steps)
    options = Options(dims=checked_dims(dims), steps=parsed.steps, whole=parsed.whole)
    if parsed.rules:
        from proflaunch.flows.analyze.rules_file import with_rules_file  # YAML is slow to import

        return with_rules_file(options, parsed.rules)
    return options
