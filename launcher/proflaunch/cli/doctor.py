"""`proflaunch doctor`: the checks that precede a launch, and what was found."""

import platform
import shutil
from importlib.metadata import PackageNotFoundError, version

from proflaunch.cli.console import Terminal
from proflaunch.cli.run_arguments import parse_run_arguments
from proflaunch.cli.show_config import show_config
from proflaunch.config.compose import compose_config
from proflaunch.config.unused import unused_settings
from proflaunch.errors import UsageError, printable
from proflaunch.flows.run.prepare import Preparation
from proflaunch.launch.devices import visible_accelerators
from proflaunch.runs.spool import spool_parent

_HELP = """\
usage: proflaunch doctor [OPTION ...] [SCRIPT] [KEY=VALUE ...]

Makes the checks that precede a launch, and starts nothing. It takes what proflaunch run takes.

examples:
  proflaunch doctor output.dir=s3://bucket/profiles profile.device=npu
  srun --ntasks-per-node=1 proflaunch doctor"""
_PACKAGES = ("proflaunch", "torch", "torch_npu", "s3fs", "gcsfs", "adlfs", "distributed")


def main(arguments: list[str]) -> int:
    parsed = parse_run_arguments(arguments)
    if parsed.help:
        print(_HELP)
        return 0
    if parsed.cfg or parsed.info:
        return show_config(parsed)
    if parsed.points:
        raise UsageError("doctor checks one launch. To check every run of a sweep, give proflaunch --dry-run.")
    config = compose_config(parsed.overrides, parsed.config_dir)
    Terminal().warn(unused_settings(parsed.overrides, parsed.config_dir))
    prepared = Preparation(config, "run", parsed.target)
    _show("ok", "versions", _versions())
    status = 0
    for subject, check in prepared.checks.items():
        prepared.warnings.clear()
        try:
            check()
        except UsageError as error:
            _show("FAILED", subject, [str(error)])
            status = error.status
        else:
            found = [parsed.target.name] if subject == "script" and parsed.target else _found(subject, prepared)
            _show("ok", subject, [*found, *(notice.message for notice in prepared.warnings)])
    return status


def _show(outcome: str, subject: str, lines: list[str]) -> None:
    print(printable(f"{outcome:<8}{subject:<10}" + f"\n{'':18}".join(lines)), flush=True)


def _versions() -> list[str]:
    found, absent = [f"Python {platform.python_version()}"], []
    for package in _PACKAGES:
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            absent.append(package)
    return [", ".join(found), *([f"not installed: {', '.join(absent)}"] if absent else [])]


def _found(subject: str, prepared: Preparation) -> list[str]:
    """Describes what a check that has passed found."""
    config = prepared.config
    if subject == "topology":
        return prepared.topology.describe()
    if subject == "back end":
        return [f"profile.device={config.profile.device}; {visible_accelerators()} accelerators are visible"]
    if subject == "storage":
        return [f"{prepared.folder.parent} {'can be written to' if config.profile.enabled else 'is not used'}"]
    if subject == "spool" and not prepared.warnings:
        parent = spool_parent(config.output.spool_dir)
        return [f"{parent}, {shutil.disk_usage(parent).free // 10**9} GB free" if parent.exists() else str(parent)]
    return [str(config.analysis.rules)] if subject == "rules" else []
