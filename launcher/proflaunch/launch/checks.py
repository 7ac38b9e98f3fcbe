"""Checks of the script and the back end, made before any rank starts."""

import math
import os
import subprocess
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from proflaunch.config.schema import Config, LaunchConfig
from proflaunch.config.validate import RANK_MODES
from proflaunch.errors import Notice, UsageError, did_you_mean
from proflaunch.launch.torchrun import Target, effective
from proflaunch.ranges import parse_ranges

_PROBES = {
    "cuda": "import torch; print(torch.cuda.device_count())",
    "npu": "import torch, torch_npu; print(torch.npu.device_count())",
}
_PROBE_TIMEOUT_S = 180
_VISIBLE_DEVICES = {"CUDA_VISIBLE_DEVICES": "nvidia[0-9]*", "ASCEND_RT_VISIBLE_DEVICES": "davinci[0-9]*"}


def check_back_end(config: Config) -> list[Notice]:
    """Raises on what would waste the run, and returns hints."""
    if find_spec("torch") is None:
        raise UsageError(f"torch is not installed for {sys.executable}. Install proflaunch beside your torch.")
    if config.profile.enabled:
        _check_device(config)
    return _unused_accelerators(config.launch)


def world_size(launch: LaunchConfig) -> int | None:
    """Known only on one machine: other nodes may run other numbers of ranks."""
    ranks = effective(launch, "nproc_per_node") or "1"
    return int(ranks) if ranks.isdigit() and effective(launch, "nnodes") in (None, "1") else None


def check_target(target: Target) -> None:
    if target.is_module:
        if not _module_exists(target.name):
            raise UsageError(f"-m {target.name}: no such module, here or on Python's path.")
        return
    path = Path(target.name)
    if not os.path.exists(path):
        siblings = (str(each) for each in path.parent.glob("*.py"))
        raise UsageError(f"{path}: no such script.{did_you_mean(str(path), siblings)}")
    if path.is_dir() and not (path / "__main__.py").exists():
        raise UsageError(f"{path} is a folder. Name the training script inside it.")
    if path.suffix in (".sh", ".bash"):
        raise UsageError(f"{path} is a shell script. Name the Python script that it starts.")


def _module_exists(name: str) -> bool:
    """Looks without importing, since a package's __init__ would import torch."""
    top, *rest = name.split(".")
    if not top.isidentifier():
        return False
    spec = PathFinder.find_spec(top, [os.getcwd()]) or find_spec(top)
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    return spec is not None


def check_ranks(config: Config) -> None:
    size, ranks = world_size(config.launch), config.profile.ranks
    if size and ranks not in RANK_MODES and (highest := max(each[-1] for each in parse_ranges(ranks))) >= size:
        raise UsageError(
            f"profile.ranks={ranks} names rank {highest}, but with launch.nproc_per_node={size} "
            f"the last rank is {size - 1}."
        )
    degrees = {name: value for name, value in config.dims.given().items() if name in ("DP", "MP", "PP", "CP")}
    if size and size % math.prod(degrees.values()):
        given = " x ".join(f"dims.{name}={value}" for name, value in degrees.items())
        raise UsageError(f"{given} does not fit launch.nproc_per_node={size}: DP x MP x PP x CP must equal it.")


def _check_device(config: Config) -> None:
    device = config.profile.device
    if device in _PROBES:
        count, reason = probe_device(device)
        if not count:
            raise UsageError(
                f"profile.device={device}, but {reason}. To profile whatever the job uses, set profile.device=auto."
            )
    elif config.profile.activities == "device" and not any(probe_device(name)[0] for name in _PROBES):
        raise UsageError("profile.activities=device, but this machine has no accelerator. Use auto or cpu.")


def probe_device(device: str) -> tuple[int, str]:
    """How many there are, and if none, why. In a child process, so that torch stays out of ours."""
    if device == "npu" and find_spec("torch_npu") is None:
        return 0, "torch_npu is not installed"
    command = [
        sys.executable,
        "-c",
        f"import sys; sys.path = list(filter(None, sys.path)); {_PROBES[device]}",
    ]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_PROBE_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return 0, f"the driver gave no answer in {_PROBE_TIMEOUT_S} s"
    if probe.returncode:
        return 0, f"looking for it failed: {(probe.stderr.strip().splitlines() or ['no message'])[-1]}"
    counts = [int(line) for line in probe.stdout.splitlines() if line.isdigit()]
    return (counts or [0])[-1], f"torch finds no {device.upper()} device"


def visible_accelerators() -> int:
    """From the environment and /dev alone: asking torch would take seconds."""
    for variable, device_files in _VISIBLE_DEVICES.items():
        if present := len(list(Path("/dev").glob(device_files))):
            listed = os.environ.get(variable)
            return present if listed is None else len([name for name in listed.split(",") if name not in ("", "-1")])
    return 0


def _unused_accelerators(launch: LaunchConfig) -> list[Notice]:
    ranks = effective(launch, "nproc_per_node") or "1"
    if not ranks.isdigit() or int(ranks) >= (available := visible_accelerators()):
        return []
    message = f"this run uses {ranks} of {available} accelerators. launch.nproc_per_node=auto uses them all."
    return [Notice("accelerators_unused", message)]
