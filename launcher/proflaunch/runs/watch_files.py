"""The files in which a rank records every step, samples of its stack, and where it is stuck. Standard library only."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

EVENTS_FILE = "events.jsonl"
STUCK_FILE = "stuck.json"


class Log(NamedTuple):
    """An append-only file of little-endian rows, each of the same size. Durations are in milliseconds."""

    file: str
    columns: dict[str, str]  # name to type, in the codes that `struct` and NumPy share

    @property
    def row(self) -> struct.Struct:
        return struct.Struct("<" + "".join(self.columns.values()))


# `end_ns` and `time_ns` are on the wall clock.
STEPS = Log(
    "steps.bin",
    {"step": "I", "kind": "B", "end_ns": "q", "ms": "f", "cpu": "f", "backward": "f", "gc": "f", "compile": "f"},
)
# `forward` runs from the step's start to its first backward pass, and is 0 where it was not measured.
DEVICE_STEPS = Log("device_steps.bin", {"step": "I", "ms": "f", "forward": "f"})
# `ms` is the time since the last sample, and `starved` the time without a core since that was last read.
SAMPLES = Log("samples.bin", {"step": "I", "place": "H", "time_ns": "q", "ms": "f", "starved": "f"})

# A step's `kind`. PROFILER is a step in which the profiler warms up, or its trace is written.
ORDINARY, PROFILED, PROFILER, START_UP = range(4)
KIND_NAMES = ("ordinary", "profiled", "profiler", "start_up")
START_UP_STEPS = 2  # the first steps allocate, compile and fill caches

USER, LIBRARY, TORCH = "user", "library", "torch"  # whose code a frame is; TORCH includes the standard library
RUNNING, COMMUNICATING, IN_BACKWARD, SYNCHRONIZING = "running", "communicating", "in backward", "waiting for the device"
COMPILING, PROFILING = "compiling", "saving a trace"
WAITING = (COMMUNICATING, IN_BACKWARD, SYNCHRONIZING)  # what a rank may be doing while it waits for a peer


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    owner: str

    def __str__(self) -> str:
        return self.function if self.owner == TORCH else f"{self.file}:{self.line} in {self.function}"


@dataclass(frozen=True)
class Place:
    """What a stack sample shows. Of a run of torch's frames, only the one that other code called is kept."""

    frames: tuple[Frame, ...]  # outermost first
    activity: str = RUNNING
    is_in_backward: bool = False


@dataclass
class Event:
    """A line of `events.jsonl`. One field besides `step` is set."""

    step: int
    started_ns: int | None = None  # when the process started
    place: Place | None = None  # these are numbered from 0, in order
    compiled: str | None = None  # the function that torch.compile compiled
    new_optimizer: bool = False
    old_optimizer: bool = False  # one from before the newest has stepped again
    batch: tuple[int, int, int] | None = None  # a micro-batch's samples and tokens (or 0), and the step's micro-batches
    replicas: int | None = None  # the data-parallel degree
    issued: dict[str, int | None] | None = None  # by group: the collectives called while the step stood still


@dataclass
class GroupState:
    ranks: str  # such as 0,8-15
    label: str


@dataclass
class Call:
    """A collective in torch's flight recorder."""

    group: str
    number: int
    name: str
    inputs: str  # types and shapes
    is_open: bool
    is_new: bool = False  # the rank has made no earlier call with these inputs


@dataclass
class Stuck:
    """`stuck.json`, which a rank keeps up to date while a step is overdue."""

    rank: int
    step: int
    waited_s: float  # since the last step ended
    still_s: float  # since the rank last showed progress
    limit_s: float  # from when `waited_s` counts as a hang in a running job
    place: Place
    typical_s: float | None = None  # None during start-up
    longest_s: float = 0.0
    timeout_s: float | None = None  # the shortest of its groups'
    # By group: how many collectives it has called, or None if sends move the same counter.
    issued: dict[str, int | None] = field(default_factory=dict)
    # The rest is filled in only for a rank that stands still.
    groups: dict[str, GroupState] = field(default_factory=dict)
    calls: list[Call] | None = None  # the open ones and each group's latest; None without a flight recorder
    transfers: dict[int, tuple[int, int]] = field(default_factory=dict)  # sends and receives, by peer
    instead_of: tuple[str, str] | None = None  # where its calls depart from earlier steps': the usual one, and its own

    @property
    def is_past_limit(self) -> bool:
        return self.waited_s >= self.limit_s
