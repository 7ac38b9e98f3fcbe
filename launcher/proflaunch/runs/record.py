"""`record.json`, in which the hook describes its rank and traces, and atomic writes. Standard library only."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from proflaunch.notices import Notice

RECORD_FILE = "record.json"
PIPELINE_LABEL = "(?i:mesh_(pp|pipe|pipeline|pipeline_parallel))|PIPELINE_MODEL_PARALLEL_GROUP"  # whole label


@dataclass(frozen=True)
class Group:
    """A process group that the rank belongs to."""

    name: str
    ranks: list[int] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # `mesh_tp`, `TENSOR_MODEL_PARALLEL_GROUP`, ...

    @cached_property
    def json(self) -> str:
        """Encoded once, since a rank saves its record for the whole job and a group may have every rank."""
        return json.dumps({"name": self.name, "ranks": self.ranks, "labels": self.labels})


@dataclass
class Capture:
    """One profiling cycle."""

    first_step: int
    whole_steps: int = 0
    stopped: bool = False
    starved_ms: list[float] = field(default_factory=list)  # per whole step: time spent waiting for a CPU core
    path: str | None = None  # relative to the rank's folder; set once the trace is complete on disk
    step_ms: list[float] = field(default_factory=list)  # per whole step, by the monotonic clock
    clock_step_ms: float = 0.0  # by how much the wall clock was set while the profiler ran


@dataclass
class RankRecord:
    rank: int
    local_rank: int = 0
    node_rank: int = 0
    world_size: int = 1
    attempt: int = 0
    host: str = ""
    pid: int = 0
    torch_version: str | None = None
    backend: str | None = None
    device: str | None = None
    selected: bool | None = None  # None until the rank has decided, just before the first cycle
    steps: int = 0
    backward_passes: int = 0
    unprofiled_step_ms: list[float] = field(default_factory=list)
    captures: list[Capture] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    ddp_groups: list[str] = field(default_factory=list)
    call_sites: list[list[str]] = field(default_factory=list)  # Python frames, innermost first
    callers: list[tuple[str, str]] = field(default_factory=list)  # of each call site; see window_samples.Line
    stated_dims: dict[str, int] = field(default_factory=dict)  # read from a schedule or a framework
    inferred_dims: dict[str, int] = field(default_factory=dict)
    marks_layers: bool = False
    exit_status: int | None = None
    exit_time_ns: int | None = None
    warnings: list[Notice] = field(default_factory=list)
    process_start: int | None = None  # in clock ticks since boot; distinguishes a later process with the same pid
    unrecorded_device: str | None = None  # an accelerator that the job uses, when only the CPU was profiled
    error: str | None = None  # the exception that ended the script, in one line
    capture_files: int = 0  # in the spool: how many files hold the captures that came before `captures`


def rank_folder(rank: int) -> str:
    return f"rank_{rank}"


def captures_file(folder: Path, number: int) -> Path:
    return folder / f"{RECORD_FILE}.captures_{number}"


def write_json(path: Path, content: Any) -> None:
    write_whole(path, to_json(content))


def to_json(content: Any) -> bytes:
    """Encodes a dataclass without `asdict`, which copies every list: this runs on the training thread."""
    if not isinstance(content, RankRecord):
        return json.dumps(content, default=_fields).encode()
    rest = json.dumps({key: value for key, value in vars(content).items() if key != "groups"}, default=_fields)
    return f'{rest[:-1]}, "groups": [{", ".join(group.json for group in content.groups)}]}}'.encode()


def _fields(instance: Any) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in instance.__dataclass_fields__}


def write_whole(path: Path, content: bytes) -> None:
    with open_atomic(path, f".{os.getpid()}.tmp") as file:
        file.write(content)


@contextmanager
def open_atomic(path: Path, draft_suffix: str) -> Iterator[BinaryIO]:
    """Opens a draft for writing, and then renames it to `path`, so that a reader never sees half a file."""
    draft = path.with_name(path.name + draft_suffix)
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
