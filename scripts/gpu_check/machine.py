"""Finds out which torch and which devices this Python has."""

import json
import os
import re
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from gpu_check import JOBS, require
from gpu_check.processes import execute

_PROBE_LIMIT_S = 120


@dataclass(frozen=True)
class Machine:
    torch_version: str
    devices: int
    device_name: str
    stand_in: Path | None = None  # set in a rehearsal

    @property
    def torch_release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.torch_version)[:2]))

    def describe(self) -> str:
        return f"{self.devices} x {self.device_name}, torch {self.torch_version}, Python {sys.version.split()[0]}"


def examine(is_ascend: bool, stand_in: Path | None, logs: Path, deadline: float) -> Machine:
    """Asks torch in a process of its own, so that this one never holds a device."""
    for package in ("torch", "torch_npu")[: 1 + is_ascend]:
        require(
            find_spec(package),
            f"{sys.executable} has no {package}. Activate the environment that you train in, "
            "or run `/path/to/its/python scripts/gpu-check`.",
        )
    command = [sys.executable, *filter(None, [stand_in]), JOBS / "probe.py", "npu" if is_ascend else "cuda"]
    ending = execute(command, logs / "machine.log", min(_PROBE_LIMIT_S, deadline - time.monotonic()), os.environ)
    advice = " Source CANN's set_env.sh first." * is_ascend
    require(ending.status == 0, f"torch could not look for devices: {ending.last_line}{advice}")
    machine = Machine(**json.loads((logs / "machine.json").read_text()), stand_in=stand_in)
    found = f"torch {machine.torch_version} finds"
    require(machine.torch_release >= (2, 1), f"proflaunch needs torch 2.1, and this is {machine.torch_version}.")
    if is_ascend:
        require(
            machine.devices >= 2,
            f"the check needs two NPUs, and {found} {machine.devices}. See npu-smi and ASCEND_RT_VISIBLE_DEVICES.",
        )
    require(
        machine.devices,
        f"{found} no GPU. Check that it is a CUDA build, that nvidia-smi lists a GPU, and that "
        "CUDA_VISIBLE_DEVICES does not hide it. For an Ascend NPU, add --ascend.",
    )
    return machine
