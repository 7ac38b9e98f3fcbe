"""One rank's trace as columns. Times are integer nanoseconds; names are indices into `Timeline.names`."""

import re
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from proflaunch.errors import Notice
from proflaunch.runs.record import Group, RankRecord

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
ColumnsT = TypeVar("ColumnsT", bound="Columns")

NO_THREAD = -1
BEFORE_THE_TRACE = -(2**62)
WHOLE_TRACE = "whole trace"  # the label of the one step of a trace that numbers none


class SpanKind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    FRAME = 2


class Autograd(IntEnum):
    NONE = 0
    FORWARD = 1  # ran with gradients on
    BACKWARD = 2  # a node of the backward graph


class DeviceKind(IntEnum):
    COMPUTE = 0
    COMMUNICATION = 1
    MEMORY = 2


def column() -> Any:
    return field(default_factory=lambda: np.empty(0, np.int64))


@dataclass
class Columns:
    start: Ints = column()
    end: Ints = column()
    name: Ints = column()

    def __len__(self) -> int:
        return len(self.start)

    def rows(self: ColumnsT, which: Mask | Ints) -> ColumnsT:
        return type(self)(*(getattr(self, each.name)[which] for each in fields(self)))

    @classmethod
    def joined(cls: type[ColumnsT], pieces: list[ColumnsT]) -> ColumnsT:
        if not pieces:
            return cls()
        return cls(*(np.concatenate([getattr(piece, each.name) for piece in pieces]) for each in fields(cls)))


@dataclass
class HostSpans(Columns):
    thread: Ints = column()
    kind: Ints = column()
    autograd: Ints = column()
    collective: Ints = column()


@dataclass
class DeviceRecords(Columns):
    """A record with no known launch has NO_THREAD, and its own start or BEFORE_THE_TRACE as `launch_time`."""

    kind: Ints = column()
    launch_time: Ints = column()
    launch_thread: Ints = column()
    in_graph: Ints = column()
    collective: Ints = column()


@dataclass(frozen=True)
class Collective:
    """What a trace says of a collective. The `collective` columns index these; index 0 says nothing."""

    kind: str | None = None
    group: str | None = None
    nbytes: int | None = None


@dataclass(frozen=True)
class StepMark:
    """A step as the host saw it."""

    number: int
    label: str
    start: int
    end: int
    thread: int = NO_THREAD


@dataclass
class Timeline:
    names: list[str] = field(default_factory=list)
    host: HostSpans = field(default_factory=HostSpans)
    device: DeviceRecords = field(default_factory=DeviceRecords)
    collectives: list[Collective] = field(default_factory=lambda: [Collective()])
    steps: list[StepMark] = field(default_factory=list)
    rank: int | None = None
    world_size: int | None = None
    backend: str | None = None
    groups: dict[str, Group] = field(default_factory=dict)
    stated_dims: dict[str, int] = field(default_factory=dict)
    epoch_ns: int = 0  # add it to a time to get the wall clock
    process: str | None = None  # tells a rank's later cycles from another run's
    record: RankRecord | None = None  # only in our own runs
    warnings: list[Notice] = field(default_factory=list)
    steps_are_device_spans: bool = False  # rather than the host's marks
    apportioned: bool = False  # the device records were laid out from totals: only their sums mean anything
    axes_by_kind: bool = False  # an Ascend capture with no table of groups

    def attach(self, record: RankRecord, kept_steps: range) -> None:
        """Adds what the hook recorded, and drops a step that the job did not finish."""
        self.record = record
        self.rank, self.world_size, self.backend = record.rank, record.world_size, record.backend
        for group in record.groups:
            known = self.groups.get(group.name, group)
            self.groups[group.name] = replace(group, labels=list(dict.fromkeys(group.labels + known.labels)))
        self.process = f"{record.host} {record.pid}"
        self.stated_dims |= record.stated_dims
        self.steps = [step for step in self.steps if step.number in kept_steps or step.label == WHOLE_TRACE]


class Interner(dict[Any, int]):
    """Numbers each distinct value on first sight."""

    def __missing__(self, value: Any) -> int:
        number = self[value] = len(self)
        return number


def matching_names(names: list[str], pattern: re.Pattern[str]) -> Mask:
    """Index the result with a `name` column to get the rows whose name holds the pattern."""
    return np.fromiter(map(bool, map(pattern.search, names)), np.bool_, len(names))
