"""The tables that explain a step's parts, as a rank stores them and as a job's summary gives them. Times are in ms."""

from collections import defaultdict
from collections.abc import Container

import msgspec

# A rank's tables. Each comment gives the key, and then what `amount` and `part_ms` hold, if anything.
KERNEL, OPERATOR, COPY = LEVELS = "kernel", "operator", "copy"  # name, family; GFLOP, and the time that they took
FLOPS = "flops"  # family, type, pass if it is recomputation; GFLOP
OWNER = "owner"  # operator or range, pass
LINE = "line"  # line, what it called; the ms in long stretches of Python, and those with no other cause
SYNC = "sync"  # call, operator, line
PHASE = "phase"  # name, line
CALLER = "caller"  # column, label, line, what it called, whether small; bytes, and the time of calls with a size
LINK = "link"  # group, pair, transport; bytes
KEY_LENGTHS = {KERNEL: 2, OPERATOR: 2, COPY: 2, FLOPS: 3, OWNER: 2, LINE: 2, SYNC: 3, PHASE: 2, CALLER: 5, LINK: 3}

REMAINDER = "(all others)"
BETWEEN_OPERATORS, NO_OPERATOR = "(between operators)", "(none)"
WITHOUT_GRADIENTS = "forward without gradients"
SMALL, SMALL_IN_FORWARD = "small", "small in forward"
SMALL_MESSAGE_BYTES = 128 << 10  # up to this size, a collective's time is mostly latency

# What a trace shows to be in use, so that advice never says to turn it on.
COMPILED, GRAPHS, SHAPES, STACKS = "compiled", "graphs", "shapes", "stacks"
NO_WORKERS, FUSABLE_OPTIMIZER, FUSED_OPTIMIZER = "no loader workers", "fusable optimizer", "fused optimizer"
ASCEND = "ascend"

_TOP_ROWS = {KERNEL: 10, OPERATOR: 10, COPY: 5, OWNER: 8, LINE: 8, SYNC: 5, PHASE: 8, CALLER: 16}
_MOST_ROWS = {OWNER: 100, LINE: 100, SYNC: 100, PHASE: 100}


class Total(msgspec.Struct, array_like=True):
    """A row of a table, with a figure for each step that it occurs in. The order of the fields must not change."""

    table: str
    key: tuple[str, ...]
    steps: list[int]
    calls: list[float]
    ms: list[float]
    amount: list[float] = []
    part_ms: list[float] = []


class Causes(msgspec.Struct):
    totals: list[Total] = []
    facts: list[str] = []
    device_name: str | None = None
    peak_tflops: float | None = None

    def keep_top_rows(self, keeps_all_work: bool, whole_tables: Container[str] = ()) -> None:
        """Replaces the smaller rows of each table with one that is named REMAINDER."""
        limits = _MOST_ROWS if keeps_all_work else _TOP_ROWS
        limits = {table: limit for table, limit in limits.items() if table not in whole_tables}
        ms: dict[str, dict[tuple[str, ...], float]] = defaultdict(lambda: defaultdict(float))
        for row in self.totals:
            ms[row.table][row.key] += sum(row.ms) * (row.key[0] != REMAINDER)
        top = {table: set(sorted(keys, key=keys.__getitem__)[::-1][: limits.get(table)]) for table, keys in ms.items()}
        kept, rest = [], defaultdict[str, dict[int, list[float]]](lambda: defaultdict(lambda: [0.0, 0.0]))
        for row in self.totals:
            if row.key in top[row.table]:
                kept.append(row)
                continue
            for step, calls, step_ms in zip(row.steps, row.calls, row.ms, strict=True):
                rest[row.table][step][0] += calls
                rest[row.table][step][1] += step_ms
        for table, by_step in rest.items():
            key = (REMAINDER, *[""] * (KEY_LENGTHS[table] - 1))
            kept.append(Total(table, key, list(by_step), *map(list, zip(*by_step.values(), strict=True))))
        self.totals = kept


class Work(msgspec.Struct):
    """A kernel, an operator or a copy, per step, on the first profiled rank of a pipeline stage."""

    level: str
    name: str
    family: str
    stage: int | None
    calls: float
    ms: float
    gflop: float | None = None
    tflops: float | None = None


class Family(msgspec.Struct):
    family: str
    calls: float
    ms: float


class Owner(msgspec.Struct):
    """The outermost operator or range that the host was in while it left the device without work."""

    name: str
    within: str  # the pass, in proflaunch's own runs
    ms: float


class IdleLine(msgspec.Struct):
    line: str
    within: str  # a library's line or torch's function that it had called
    ms: float
    python_ms: float  # the part in stretches of 2 ms or more with no operator
    other_ms: float  # the part that is not data loading, compiling or garbage collection


class Sync(msgspec.Struct):
    call: str
    operator: str
    line: str
    calls: float
    ms: float  # for which the host was blocked, which is no part of the step


class Phase(msgspec.Struct):
    name: str
    line: str
    calls: float
    ms: float


class Caller(msgspec.Struct):
    column: str
    label: str
    line: str
    within: str
    calls: float
    ms: float  # exposed
    nbytes: float | None
    is_small: bool
    is_small_in_forward: bool


class Bandwidth(msgspec.Struct):
    """One kind of collective on one group, per step. The figures are of the calls whose size is known."""

    group: str
    column: str
    kind: str
    size: int | None
    ranks: list[int]  # those that were profiled
    calls: float
    nbytes: float | None
    ms: float
    algbw: float | None  # in GB/s, as is the next
    busbw: float | None
    is_lower_bound: bool  # the time includes waiting for ranks that were not profiled


class LinkRate(msgspec.Struct):
    rank: int
    group: str
    link: str
    transport: str
    mb: float
    ms: float
    gb_per_s: float


class FamilyFlops(msgspec.Struct):
    family: str
    dtypes: list[str]
    gflop: float
    ms: float
    tflops: float
    share_of_peak: float | None


class Flops(msgspec.Struct):
    families: list[FamilyFlops] = []
    cover: float = 0.0  # the counted kernels' share of all kernels' time
    tflops: float | None = None  # over the whole step, without recomputation
    peak_tflops: float | None = None
    peak_type: str | None = None
    mfu: float | None = None
    note: str = ""  # what is missing, and how to get it


class Explanation(msgspec.Struct):
    """Each list has its largest first."""

    device_name: str | None = None
    kernels: list[Work] = []
    families: list[Family] = []
    flops: Flops | None = None
    idle_by_owner: list[Owner] = []
    idle_by_line: list[IdleLine] = []
    syncs: list[Sync] = []
    phases: list[Phase] = []
    callers: list[Caller] = []
    bandwidths: list[Bandwidth] = []
    links: list[LinkRate] = []
