"""`proflaunch doctor`: the checks that precede a launch, and what was found."""

import platform
import shutil
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version

from proflaunch.cli.run_arguments import parse_run_arguments
from proflaunch.config.compose import compose_config
from proflaunch.config.schema import Config, LaunchConfig
from proflaunch.errors import UsageError, printable
from proflaunch.launch.checks import check_fit_to_ranks, check_target
from proflaunch.launch.devices import check_back_end, visible_accelerators
from proflaunch.launch.run_names import choose_name
from proflaunch.launch.space import before_launch, check_spool, check_storage
from proflaunch.launch.topology import Topology, find_topology
from proflaunch.launch.topology_checks import check_topology
from proflaunch.launch.torchrun import Target
from proflaunch.runs.spool import spool_parent
from proflaunch.storage.location import Location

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
    config = compose_config(parsed.overrides, parsed.config_dir)
    checks: dict[str, Callable[[Config], list[str]]] = {
        "versions": _versions,
        "topology": _topology,
        "back end": _back_end,
        "spool": _spool,
        "storage": _storage,
    }
    if target := parsed.target:
        checks["script"] = lambda _config: _script(target)
    status = 0
    for subject, check in checks.items():
        try:
            verdict, lines = "ok", check(config)
        except UsageError as error:
            verdict, lines, status = "FAILED", [str(error)], error.status
        print(printable(f"{verdict:<8}{subject:<10}" + f"\n{'':18}".join(lines)), flush=True)
    return status


def _script(target: Target) -> list[str]:
    check_target(target)
    return [target.name]


def _versions(_config: Config) -> list[str]:
    found, absent = [f"Python {platform.python_version()}"], []
    for package in _PACKAGES:
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            absent.append(package)
    return [", ".join(found), *([f"not installed: {', '.join(absent)}"] if absent else [])]


def _topology(config: Config) -> list[str]:
    topology = find_topology(config.launch)
    config.launch = topology.launch
    check_topology(topology)
    check_fit_to_ranks(config)
    return topology.describe()


def _back_end(config: Config) -> list[str]:
    hints = [notice.message for notice in check_back_end(config)]
    return [f"profile.device={config.profile.device}; {visible_accelerators()} accelerators are visible", *hints]


def _spool(config: Config) -> list[str]:
    hints = [notice.message for notice in check_spool(config.output)]
    parent = spool_parent(config.output.spool_dir)
    return hints or [f"{parent}" + (f", {shutil.disk_usage(parent).free // 10**9} GB free" if parent.exists() else "")]


def _storage(config: Config) -> list[str]:
    check_storage(config.output)
    folder = Location.of(config.output.dir, config.output.timeout_s)
    if name := config.output.name:
        before_launch(lambda: choose_name(name, Topology(LaunchConfig()), folder, ""), config.output)
    return [f"{folder} can be written to"]
