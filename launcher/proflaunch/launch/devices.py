"""Finds out whether this machine has the device that is to be profiled, without importing torch."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from proflaunch.accelerators import ACCELERATORS
from proflaunch.config.schema import Config, LaunchConfig
from proflaunch.errors import UsageError
from proflaunch.launch.torchrun import effective, python_command
from proflaunch.notices import Notice

_PROBE_TIMEOUT_S = 180


def check_back_end(config: Config) -> list[Notice]:
    """Raises UsageError if torch or the named device is missing. Returns a warning about unused accelerators."""
    if find_spec("torch") is None:
        raise UsageError(f"torch is not installed for {sys.executable}. Install proflaunch beside your torch.")
    if config.profile.enabled:
        _check_device(config)
    return _unused_accelerators(config.launch)


def _check_device(config: Config) -> None:
    device = config.profile.device
    if device in ACCELERATORS:
        count, reason = _probe_device(device)
        if not count:
            raise UsageError(
                f"profile.device={device}, but {reason}. To profile whatever the job uses, set profile.device=auto."
            )
    elif config.profile.activities == "device" and not any(_probe_device(name)[0] for name in ACCELERATORS):
        raise UsageError("profile.activities=device, but this machine has no accelerator. Use auto or cpu.")


def _probe_device(device: str) -> tuple[int, str]:
    """Returns the number of devices, and the reason if none. Asks in a child process, so that we import no torch."""
    package = ACCELERATORS[device].package
    if find_spec(package) is None:
        return 0, f"{package} is not installed"
    command = python_command(f"import torch, {package}; print(torch.{device}.device_count())")
    try:
        probe = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_PROBE_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return 0, f"the driver did not respond in {_PROBE_TIMEOUT_S} s"
    if probe.returncode:
        return 0, f"looking for it failed: {(probe.stderr.strip().splitlines() or ['no message'])[-1]}"
    counts = [int(line) for line in probe.stdout.splitlines() if line.isdigit()]
    return (counts or [0])[-1], f"torch finds no {device.upper()} device"


def visible_accelerators() -> int:
    """Counts the accelerators from the environment and /dev alone. Asking torch would take seconds."""
    for accelerator in ACCELERATORS.values():
        if present := len(list(Path("/dev").glob(accelerator.device_files))):
            listed = os.environ.get(accelerator.visible_variable)
            return present if listed is None else len([name for name in listed.split(",") if name not in ("", "-1")])
    return 0


def _unused_accelerators(launch: LaunchConfig) -> list[Notice]:
    ranks = effective(launch, "nproc_per_node") or "1"
    if not ranks.isdigit() or int(ranks) >= (available := visible_accelerators()):
        return []
    message = f"this run uses {ranks} of {available} accelerators. launch.nproc_per_node=auto uses them all."
    return [Notice.of("accelerators_unused", message)]
