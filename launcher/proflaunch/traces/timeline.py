"""One rank's trace as columns. Times are integer nanoseconds; names are indices into `Timeline.names`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from proflaunch.notices import Notice
from proflaunch.runs.record import Group, RankRecord
from proflaunch.runs.window_samples import WindowSamples

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
EpochNs = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
ColumnsT = TypeVar("ColumnsT", bound="Columns")

KERNEL_LAUNCH = re.compile(r"^(cu|hip)\w*(Launch(Cooperative)?Kernel|GraphLaunch)")  # matches host calls
NO_THREAD = -1
MOST_FLOPS = 1e20  # of one operator; more would take a day
BEFORE_THE_TRACE = -(2**62)
WHOLE_TRACE = "whole trace"  # the label of the only step of a trace that has no step numbers
CUT_STEP = "optimizer step "  # begins the label of a step that was cut from such a trace


class SpanKind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    FRAME = 2


class Autograd(IntEnum):
    NONE = 0
    FORWARD = 1  # ran with gradients enabled
    BACKWARD = 2  # a node of the backward graph


class DeviceKind(IntEnum):
    COMPUTE = 0
    COMMUNICATION = 1
    MEMORY = 2


def column() -> Any:
    return field(default_factory=lambda: np.empty(0, np.int64))


@dataclass
class Columns:
    """A table of intervals, with one array for each column. A column that was not read is empty."""

    start: Ints = column()
    end: Ints = column()
    name: Ints = column()

    def __len__(self) -> int:
        return len(self.start)

    def rows(self: ColumnsT, which: Mask | Ints) -> ColumnsT:
        chosen = np.flatnonzero(which) if which.dtype == np.bool_ else which  # scans a mask once for all columns
        return type(self)(*(values[chosen] if len(values) else values for values in self._columns()))

    def keep(self, which: Mask | Ints) -> None:
        """Like `rows`, but in place, so that only one column at a time is held twice."""
        for each in fields(self):
            if len(values := getattr(self, each.name)):
                setattr(self, each.name, values[which])

    @classmethod
    def joined(cls: type[ColumnsT], pieces: list[ColumnsT]) -> ColumnsT:
        """Joins the pieces, and empties them as it goes, so that only one column at a time is held twice."""
        if len(pieces) < 2:
            return pieces[0] if pieces else cls()
        sizes, whole = list(map(len, pieces)), cls()
        for each in fields(cls):
            setattr(whole, each.name, _concatenate([getattr(piece, each.name) for piece in pieces], sizes))
            for piece in pieces:
                setattr(piece, each.name, np.empty(0, np.int64))
        return whole

    def _columns(self) -> list[Ints]:
        return [getattr(self, each.name) for each in fields(self)]


def _concatenate(parts: list[Ints], sizes: list[int]) -> Ints:
    """Concatenates the pieces of a column, with zeros for a piece that lacks it if any other has it."""
    if any(map(len, parts)):
        parts = [part if len(part) else np.zeros(size, np.int8) for part, size in zip(parts, sizes, strict=True)]
    return np.concatenate(parts)


@dataclass
class HostSpans(Columns):
    thread: Ints = column()
    kind: Ints = column()
    autograd: Ints = column()
    collective: Ints = column()
    sequence: Ints = column()  # autograd's sequence number
    shapes: Ints = column()  # indexes `Timeline.texts`
    product: Ints = column()  # indexes `Timeline.products`


@dataclass
class DeviceRecords(Columns):
    """Kernels and copies. An unknown launch has thread NO_THREAD, and time `start` or BEFORE_THE_TRACE."""

    kind: Ints = column()
    launch_time: Ints = column()
    launch_thread: Ints = column()
    in_graph: Ints = column()  # nonzero if launched by a graph replay
    collective: Ints = column()
    type: Ints = column()  # these two index `Timeline.texts`
    shapes: Ints = column()
    product: Ints = column()  # on Ascend, where the kernels have the shapes
    submit_time: Ints = column()  # on Ascend, where a second thread passes each launch on to the driver


@dataclass
class Syncs(Columns):
    """Host calls that wait for the device."""

    thread: Ints = column()


class Product(NamedTuple):
    """An operator whose floating-point operations can be counted. Index 0 of a list of these means none."""

    family: str = ""
    flops: float = 0.0
    dtype: str = ""  # such as bf16


class Link(NamedTuple):
    """What one rank of a group sent to another."""

    step: int | None
    group: str
    pair: str  # the ranks within the group, such as 0-1
    transport: str
    nbytes: float
    ms: float


@dataclass
class Memory:
    """The allocator's total after each allocation or release, on the host's clock."""

    time: Ints
    allocated_mib: NDArray[np.float64]
    initial_allocated_mib: float
    peak_reserved_mib: float | None
    outside_allocator_mib: float | None = None
    norm_allocations: Ints = column()  # sorted times at which norm operators allocated
    norm_gradient_allocations: Ints = column()


@dataclass(frozen=True)
class Collective:
    """A collective as the trace describes it. `collective` columns index a list of these; index 0 means unknown."""

    kind: str | None = None
    group: str | None = None
    nbytes: int | None = None
    elapsed_ns: int | None = None  # set only where the records were laid out from totals


@dataclass(frozen=True)
class StepMark:
    """A training step's range on the host."""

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
    process: str | None = None  # identifies the process, to tell a rank's later cycles from another run
    record: RankRecord | None = None  # only in proflaunch runs
    warnings: list[Notice] = field(default_factory=list)
    detailed: bool = False  # includes the shapes, sequence numbers and memory for the structure analysis
    texts: list[str] = field(default_factory=lambda: [""])
    memory: Memory | None = None
    steps_are_device_spans: bool = False  # the steps' times come from the device, not from ranges on the host
    apportioned: bool = False  # the device records were synthesized from totals, so only their sums are meaningful
    axes_by_kind: bool = False  # axes are inferred from collective kinds: an Ascend capture with no group table
    products: list[Product] = field(default_factory=lambda: [Product()])
    syncs: Syncs = field(default_factory=Syncs)
    samples: WindowSamples | None = None
    links: list[Link] = field(default_factory=list)
    group_sizes: dict[str, int] = field(default_factory=dict)  # of groups whose ranks are not listed
    device_name: str | None = None
    peak_tflops: float | None = None  # in 16 bits, where the trace itself shows it
    unread_ms: dict[str, float] = field(default_factory=dict)  # by category: device records that no reader knows
    is_ascend: bool = False  # its sizes are the bytes that the rank sent, and copies are not in its list of kernels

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
    """A dict that gives each new key the next number, from 0."""

    def __missing__(self, value: Any) -> int:
        number = self[value] = len(self)
        return number

    def numbers(self, values: Iterable[Any]) -> Ints:
        return np.fromiter(map(self.__getitem__, values), np.int32)


def matching_names(names: list[str], pattern: re.Pattern[str]) -> Mask:
    """Returns a mask of the names that match. Index it with a `name` column to get a mask of rows."""
    return np.fromiter(map(bool, map(pattern.search, names)), np.bool_, len(names))
