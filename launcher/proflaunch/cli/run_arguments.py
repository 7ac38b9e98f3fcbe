"""Reads `run`'s command line, where options, the script and overrides may come in any order."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from proflaunch.config.overrides import KEY_TYPES, split_override
from proflaunch.errors import UsageError, did_you_mean
from proflaunch.launch.torchrun import Target

LAUNCH_FLAGS = {
    "--" + key.removeprefix("launch.").replace("_", "-"): key for key in KEY_TYPES if key.startswith("launch.")
}
# The commands that take keys, with the flags that mean something to each.
FLAGS_BY_COMMAND = {
    "run": ("--config-dir", "--dry-run", "--multirun", *LAUNCH_FLAGS),
    "wrap": ("--config-dir", "--dry-run", "--nnodes", "--node-rank"),
    "doctor": ("--config-dir", *LAUNCH_FLAGS),
}
_SHORT_FLAGS = {"-m": "--module", "-r": "--redirects", "-t": "--tee", "-h": "--help"}
_UNSUPPORTED_FLAGS = ("--no-python", "--run-path")


@dataclass
class RunArguments:
    target: Target | None = None
    overrides: list[tuple[str, str]] = field(default_factory=list)
    config_dir: Path | None = None
    dry_run: bool = False
    multirun: bool = False
    help: bool = False


def parse_run_arguments(arguments: list[str]) -> RunArguments:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    ours, scripts = arguments[:split], arguments[split + 1 :]
    parsed = RunArguments()
    words = iter(enumerate(ours))
    wants_module = False
    for position, word in words:
        written, has_value, _ = word.partition("=")
        flag = _SHORT_FLAGS.get(written, written.replace("_", "-"))
        override = split_override(word)
        if flag == "--help":
            parsed.help = True
        elif flag == "--dry-run":
            parsed.dry_run = True
        elif flag == "--multirun":
            parsed.multirun = True
        elif flag == "--config-dir":
            parsed.config_dir = Path(_value_of(word, words)).expanduser()
        elif flag == "--module" and parsed.target is None:
            wants_module = True
        elif key := LAUNCH_FLAGS.get(flag):
            parsed.overrides.append(
                (key, "true" if KEY_TYPES[key] is bool and not has_value else _value_of(word, words))
            )
        elif flag in _UNSUPPORTED_FLAGS:
            raise UsageError(f"{written} is not supported: the hook must start each rank's Python itself.")
        elif word.startswith("-"):
            hint = did_you_mean(flag, [*FLAGS_BY_COMMAND["run"], "--module", "--help"], cutoff=0.8)
            raise UsageError(f"unknown option {written}.{hint or _with_separator(ours, position, scripts)}")
        elif override and not (parsed.target is None and os.path.isfile(word)):
            parsed.overrides.append(override)
        elif parsed.target is None:
            parsed.target = Target(word, wants_module, scripts)
        else:
            raise UsageError(f"{word} is not a key=value override.{_with_separator(ours, position, scripts)}")
    return parsed


def _value_of(flag: str, following: Iterator[tuple[int, str]]) -> str:
    _, has_value, value = flag.partition("=")
    if not has_value and (value := next(following, (0, "--"))[1]).startswith("--"):
        raise UsageError(f"{flag} needs a value.")
    return value


def _with_separator(ours: list[str], position: int, scripts: list[str]) -> str:
    def is_ours(word: str) -> bool:
        override = split_override(word)
        return bool(override and (override[0] in KEY_TYPES or override[0] == "profile"))

    rest = ours[position:]
    line = [
        *ours[:position],
        *filter(is_ours, rest),
        "--",
        *(word for word in rest if not is_ours(word)),
        *scripts,
    ]
    return f" The script's own arguments go after --:\n  proflaunch {shlex.join(line)}"
