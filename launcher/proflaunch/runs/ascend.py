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
    """Process groups by HCCL name. They have their own file, as torch_npu drops metadata over 4096 characters."""

    groups: dict[str, Group] = field(default_factory=dict)


def holds_device_times(file_name: str) -> bool:
    is_main_database = bool(MAIN_DATABASE.fullmatch(file_name))
    return is_main_database or file_name.lower() in (KERNELS_FILE, STEPS_FILE, ANALYSIS_DATABASE)


def torch_npu_accepts(path: Path | str) -> bool:
    """Tells whether torch_npu can write to and parse this path. It refuses characters such as Hydra's `=`."""
    return bool(_ACCEPTED_PATH.fullmatch(os.path.realpath(path)))


def make_accepted_folder() -> Path:
    parent = tempfile.gettempdir() if torch_npu_accepts(tempfile.gettempdir()) else "/tmp"
    return Path(tempfile.mkdtemp(prefix="proflaunch-npu-", dir=parent)).resolve()
