"""Reads `run`'s command line, where options, the script and overrides may come in any order."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from proflaunch.config.other_tools import HYDRA_FLAGS, llama_factory_hint
from proflaunch.config.overrides import CONFIG_NAME, KEY_TYPES, split_override
from proflaunch.errors import UsageError, did_you_mean
from proflaunch.launch.torchrun import Target

LAUNCH_FLAGS = {
    "--" + key.removeprefix("launch.").replace("_", "-"): key for key in KEY_TYPES if key.startswith("launch.")
}
_CONFIG_FLAGS = ("--config-dir", "--config-path", CONFIG_NAME)
_SHOW_FLAGS = ("--dry-run", "--cfg", "--package", "--resolve", "--info")
_SWEEP_FLAGS = ("--multirun", "--points", "--top", "--point")
# The commands that take keys, with the flags that mean something to each.
FLAGS_BY_COMMAND = {
    "run": (*_CONFIG_FLAGS, *_SHOW_FLAGS, *_SWEEP_FLAGS, *LAUNCH_FLAGS),
    "wrap": (*_CONFIG_FLAGS, *_SHOW_FLAGS, *_SWEEP_FLAGS, "--nnodes", "--node-rank"),
    "doctor": (*_CONFIG_FLAGS, *LAUNCH_FLAGS),
}
_SHORT_FLAGS = {"-m": "--module", "-r": "--redirects", "-t": "--tee", "-h": "--help"}
_SHORT_FLAGS |= {"-c": "--cfg", "-p": "--package", "-i": "--info", "-sc": "--shell-completion"}  # Hydra's
_SHORT_FLAGS |= {"-cd": "--config-dir", "-cp": "--config-path", "-cn": CONFIG_NAME}
_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_UNSUPPORTED_FLAGS = ("--no-python", "--run-path")


@dataclass
class RunArguments:
    target: Target | None = None
    overrides: list[tuple[str, str]] = field(default_factory=list)
    config_dir: Path | None = None
    dry_run: bool = False
    multirun: bool = False
    help: bool = False
    points: Path | None = None
    top: int | None = None
    point: int | None = None
    cfg: bool = False
    package: str | None = None
    info: str | None = None


def parse_run_arguments(arguments: list[str]) -> RunArguments:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    ours, scripts = arguments[:split], arguments[split + 1 :]
    parsed = RunArguments()
    words = iter(enumerate(ours))
    wants_module, config_path = False, None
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
        elif flag == "--config-path":
            config_path = Path(_value_of(word, words)).expanduser()
        elif flag == CONFIG_NAME:
            parsed.overrides.append((CONFIG_NAME, _value_of(word, words)))
        elif flag in _SWEEP_FLAGS:
            _read_sweep_option(parsed, flag, _value_of(word, words))
        elif flag == "--info":
            has_topic = has_value or any(each in _INFO_TOPICS for each in ours[position + 1 : position + 2])
            parsed.info = _one_of(flag, _value_of(word, words), _INFO_TOPICS) if has_topic else "all"
        elif flag == "--cfg":
            parsed.cfg = bool(_one_of(flag, _value_of(word, words), ("job", "all")))
        elif flag == "--package":
            parsed.package = _value_of(word, words)
        elif flag == "--resolve":
            parsed.cfg = True  # which always resolves
        elif flag == "--module" and parsed.target is None:
            wants_module = True
        elif key := LAUNCH_FLAGS.get(flag):
            parsed.overrides.append(
                (key, "true" if KEY_TYPES[key] is bool and not has_value else _value_of(word, words))
            )
        elif flag in _UNSUPPORTED_FLAGS:
            raise UsageError(f"{written} is not supported: the hook must start each rank's Python itself.")
        elif flag in HYDRA_FLAGS:
            raise UsageError(f"{written} does not work as in Hydra. {HYDRA_FLAGS[flag]}")
        elif word.startswith("-"):
            hint = llama_factory_hint(flag.lstrip("-").replace("-", "_"))
            hint = hint or did_you_mean(flag, [*FLAGS_BY_COMMAND["run"], "--module", "--help"], cutoff=0.8)
            raise UsageError(f"unknown option {written}.{hint or _with_separator(ours, position, scripts)}")
        elif override and not (parsed.target is None and os.path.isfile(word)):
            parsed.overrides.append(override)
        elif parsed.target is None:
            parsed.target = Target(word, wants_module, scripts)
        else:
            raise UsageError(f"{word} is not a key=value override.{_with_separator(ours, position, scripts)}")
    if config_path:
        _use_config_path(parsed, config_path)
    if parsed.top and not parsed.points:
        raise UsageError("--top takes the first rows of a file. Name it with --points FILE.")
    if parsed.package is not None and not parsed.cfg:
        raise UsageError("--package chooses the section that --cfg job prints. The script's own options go after --.")
    return parsed


def _read_sweep_option(parsed: RunArguments, flag: str, value: str) -> None:
    parsed.multirun = True
    least = 1 if flag == "--top" else 0
    if flag == "--points":
        parsed.points = Path(value).expanduser()
    elif not re.fullmatch("[0-9]{1,9}", value) or int(value) < least:
        hint = " For a file of runs, write --points." if value.endswith(".csv") else ""
        raise UsageError(f"{flag} {value}: give a whole number from {least}.{hint}")
    elif flag == "--top":
        parsed.top = int(value)
    else:
        parsed.point = int(value)


def _use_config_path(parsed: RunArguments, path: Path) -> None:
    """Looks beside the script first, as Hydra does. The folder's config.yaml is the primary config by default."""
    if parsed.target and (beside := Path(parsed.target.name).parent / path).is_dir():
        path = beside
    if not path.is_dir():
        raise UsageError(f"--config-path {path}: no such folder, beside the script or here.")
    if parsed.config_dir and parsed.config_dir.resolve() != path.resolve():
        raise UsageError("--config-path and --config-dir name two folders, and only one is searched. Drop one of them.")
    parsed.config_dir = path
    if (path / "config.yaml").is_file() and CONFIG_NAME not in dict(parsed.overrides):
        parsed.overrides.append((CONFIG_NAME, "config"))


def _one_of(flag: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise UsageError(f"{flag} {value}: give one of {', '.join(choices)}. Hydra's own settings are not used here.")
    return value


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
