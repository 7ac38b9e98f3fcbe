"""Checks of the script and the chosen ranks, made before any rank starts."""

import os
import shlex
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from proflaunch.config.schema import Config, LaunchConfig
from proflaunch.config.validate import RANK_MODES
from proflaunch.dimension_names import WORLD_FACTORS, fits
from proflaunch.errors import UsageError, did_you_mean
from proflaunch.launch.torchrun import Target, effective, is_one_node
from proflaunch.ranges import parse_ranges


def _world_size(launch: LaunchConfig) -> int | None:
    """Returns the world size of a one-node job. None with several nodes, or if nproc_per_node is not a number."""
    ranks = effective(launch, "nproc_per_node") or "1"
    return int(ranks) if ranks.isdigit() and is_one_node(launch) else None


def check_target(target: Target) -> None:
    if target.is_module:
        if not _module_exists(target.name):
            hint = " -m is torchrun's --module. For a sweep, write --multirun." if target.name.endswith(".py") else ""
            raise UsageError(f"-m {target.name}: no such module, here or on Python's path.{hint}")
        return
    path = Path(target.name)
    if not os.path.exists(path):
        siblings = (str(each) for each in path.parent.glob("*.py"))
        raise UsageError(f"{path}: no such script.{did_you_mean(str(path), siblings)}")
    if path.is_dir() and not (path / "__main__.py").exists():
        raise UsageError(f"{path} is a folder. Name the training script inside it.")
    if path.suffix in (".sh", ".bash"):
        raise UsageError(f"{path} is a shell script. Use: proflaunch wrap -- bash {shlex.quote(str(path))}")


def _module_exists(name: str) -> bool:
    """Looks for the module without importing it, since a package's __init__ would import torch."""
    top, *rest = name.split(".")
    if not top.isidentifier():
        return False
    spec = PathFinder.find_spec(top, [os.getcwd()]) or find_spec(top)
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    return spec is not None


def check_against_world_size(config: Config) -> None:
    size, ranks = _world_size(config.launch), config.profile.ranks
    if size and ranks not in RANK_MODES and (highest := max(each[-1] for each in parse_ranges(ranks))) >= size:
        raise UsageError(
            f"profile.ranks={ranks} names rank {highest}, but with launch.nproc_per_node={size} "
            f"the last rank is {size - 1}."
        )
    if problem := layout_problem(config):
        raise UsageError(problem)


def layout_problem(config: Config) -> str:
    """Says why the degrees cannot fit the job's ranks. Returns "" if they fit, or the ranks cannot be counted yet."""
    size = _world_size(config.launch)
    degrees = {name: value for name, value in config.dims.given().items() if name in WORLD_FACTORS}
    if not size or fits(degrees, size):
        return ""
    given = " x ".join(f"dims.{name}={value}" for name, value in degrees.items())
    return f"{given} does not fit launch.nproc_per_node={size}: DP x MP x PP x CP must equal it."
