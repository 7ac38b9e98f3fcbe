"""`proflaunch completion`: tab completion of commands, options, presets and keys."""

import re
from contextlib import suppress
from glob import glob
from importlib.resources import files

from proflaunch.cli.main import COMMANDS, command_module
from proflaunch.cli.parser import Parser
from proflaunch.cli.run_arguments import FLAGS_BY_COMMAND, RunArguments, parse_run_arguments
from proflaunch.config.overrides import KEY_TYPES
from proflaunch.config.validate import CHOICES, RANK_MODES
from proflaunch.errors import UsageError

_SHELLS = ("bash", "zsh")
_EXAMPLES = """\
  proflaunch completion bash >> ~/.bashrc
  proflaunch completion zsh >> ~/.zshrc"""


def make_parser() -> Parser:
    parser = Parser(
        "completion", "Prints the shell code that completes commands, options, presets and keys.", _EXAMPLES
    )
    parser.add_argument("shell", nargs="?", choices=_SHELLS, default="bash")
    parser.add_argument("--line", help="print the words that could end this command line; the shell code asks this")
    return parser


def main(arguments: list[str]) -> int:
    parsed = make_parser().read(arguments)
    if parsed.line is None:
        print((files("proflaunch.cli") / "shells" / f"completion.{parsed.shell}").read_text(encoding="utf-8"), end="")
        return 0
    _program, *before, typed = re.split(r"\s+", parsed.line.lstrip()) if " " in parsed.line.lstrip() else ("", "")
    with suppress(UsageError):  # a line that is wrong already
        print(*sorted({word for word in _candidates(before, typed) if word.startswith(typed)}), sep="\n", end="")
    return 0


def _candidates(before: list[str], typed: str) -> list[str]:
    """Returns the words that may come next. Given none, the shell completes file names."""
    if "--" in before:
        return []
    command, rest = (before[0], before[1:]) if before and before[0] in COMMANDS else ("run", before)
    if typed.startswith("-"):
        return [*_options(command), *(() if before else ["--version"])]
    if command not in FLAGS_BY_COMMAND:
        return list(_SHELLS) if command == "completion" else []
    parsed = parse_run_arguments(rest)
    if "=" in typed:
        start = re.sub(r"[^=,]*$", "", typed)  # after a comma, another value follows
        return [start + value for value in _values(typed.partition("=")[0].lstrip("+"), parsed)]
    if typed.startswith("+"):
        signs = "++" if typed.startswith("++") else "+"
        keys = [*_presets(parsed), *(KEY_TYPES if signs == "++" or "." in typed else ())]
        return [f"{signs}{key}=" for key in keys]
    wants_script = command == "run" and not parsed.target and "/" not in typed
    scripts = [*glob("*.py"), *glob("*/")] if wants_script else []
    keys = ["+profile=", *(f"{key}=" for key in KEY_TYPES)]
    return [*scripts, *(keys if before or "." in typed else COMMANDS)]


def _options(command: str) -> list[str]:
    if command in FLAGS_BY_COMMAND:
        return ["--help", *FLAGS_BY_COMMAND[command]]
    return list(command_module(command).make_parser().flags)


def _values(key: str, parsed: RunArguments) -> list[str]:
    if key in KEY_TYPES:
        known = {**CHOICES, "profile.ranks": RANK_MODES}
        return ["true", "false"] if KEY_TYPES[key] is bool else list(known.get(key, ()))
    return list(_presets(parsed).get(key, ()))


def _presets(parsed: RunArguments) -> dict[str, set[str]]:
    from proflaunch.config.presets import available_presets  # Hydra is slow to import

    return available_presets(parsed.config_dir)
