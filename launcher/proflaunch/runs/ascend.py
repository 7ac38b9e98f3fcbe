"""The layout of a torch_npu capture, and the one file that the hook adds to it. Standard library only."""

import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from proflaunch.runs.record import Group

CAPTURE_SUFFIX = "_ascend_pt"
OUTPUT_FOLDER = "ASCEND_PROFILER_OUTPUT"
KERNELS_FILE = "kernel_details.csv"
STEPS_FILE = "step_trace_time.csv"
ANALYSIS_DATABASE = "analysis.db"
MAIN_DATABASE = re.compile(r"ascend_pytorch_profiler(?:_(\d+))?\.db")
COMMUNICATORS_FILE = "proflaunch_communicators.json"

_ACCEPTED_PATH = re.compile(r"[./_\-\s~0-9a-zA-Z\u4e00-\u9fa5]+")


@dataclass
class Communicators:
    """Each group by its HCCL name. A file of its own, since torch_npu drops metadata over 4096 characters."""

    groups: dict[str, Group] = field(default_factory=dict)


def holds_device_times(file_name: str) -> bool:
    return file_name.lower() in (KERNELS_FILE, STEPS_FILE, ANALYSIS_DATABASE) or bool(
        MAIN_DATABASE.fullmatch(file_name)
    )


def torch_npu_accepts(path: Path | str) -> bool:
    """It neither writes to nor parses a path with other characters, such as the `=` of a Hydra folder."""
    return bool(_ACCEPTED_PATH.fullmatch(os.path.realpath(path)))


def make_accepted_folder() -> Path:
    parent = tempfile.gettempdir() if torch_npu_accepts(tempfile.gettempdir()) else "/tmp"
    return Path(tempfile.mkdtemp(prefix="proflaunch-npu-", dir=parent)).resolve()
