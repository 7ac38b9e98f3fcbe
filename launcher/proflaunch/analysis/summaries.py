"""The summaries of a rank and of a job, which are small enough to store and merge. Times are in milliseconds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat
from math import fsum
from statistics import fmean
from typing import Any

import msgspec

from proflaunch.analysis.causes import Causes, Explanation
from proflaunch.analysis.parts import COMPUTE, IDLE, PARTS
from proflaunch.notices import Notice

# The versions of `RankSummary`, each with what it added ("" if nothing), which a warning names as missing from older
# ones. Add a row whenever the same trace would give another summary, and a default to each new field.
SUMMARY_VERSIONS = {1: "", 2: "the causes of idle, the kernels and operators, FLOP/s, callers and bandwidths"}


def summary_version() -> int:
    return max(SUMMARY_VERSIONS)


class CommunicationRow(msgspec.Struct):
    """Totals over the calls of one step that have the same column and label."""

    column: str
    label: str
    evidence: str
    ms: float = 0.0  # exposed time on a device's clock, or blocked time on the host's
    hidden_ms: float = 0.0  # overlapped with compute; only a device's clock shows it
    calls: float = 0
    waits: float = 0
    nbytes: float = 0
    shortest_ms: float | None = None  # of one call


class Exchanges(msgspec.Struct):
    """One step's collectives on one group, in call order, so that each can be matched on the group's other ranks."""

    group: str  # a key that is the same on all members, and unique to the group
    size: int | None
    columns: list[str] = []
    ms: list[float] = []  # the kernel's length, or the time blocked
    elapsed_ms: list[float] = []  # from the call to the end of its last wait
    nbytes: list[int] = []  # of the larger buffer; 0 if unknown
    kinds: list[str] = []
    sent_bytes: list[int] = []  # on Ascend, where the group's size, and so the buffer's, is unknown


class KernelTimes(msgspec.Struct, array_like=True):
    """One kernel's calls in one step. It is stored as an array, so the order of the fields must not change."""

    calls: int
    ms: float
    ms_before_end: float  # from the end of a call to the end of the step, on average
    first_calls: list[tuple[float, float]] = []  # the same two times for each, if the kernel is long and has several


class Step(msgspec.Struct):
    number: int
    label: str
    time: float
    parts: dict[str, float]
    idle_causes: dict[str, float] = {}
    sources: list[CommunicationRow] = []
    exchanges: list[Exchanges] = []
    starved_ms: float = 0.0  # time spent waiting for a CPU core
    other_exchanges: list[Exchanges] = []  # those that cannot tell waiting from transfer, such as sends
    unknown_kernels: dict[str, KernelTimes] = {}  # the longest that count as compute and might be waits

    @property
    def compute(self) -> float:
        return sum(self.parts.get(part, 0.0) for part in COMPUTE)

    @property
    def own(self) -> float:
        """The step's time without its waits."""
        return self.compute + self.parts.get(IDLE, 0.0)


def mean_parts(steps: Sequence[Step]) -> dict[str, float]:
    by_part = zip(*(map(step.parts.get, PARTS, repeat(0.0)) for step in steps), strict=True)
    parts = {part: total / len(steps) for part, total in zip(PARTS, map(fsum, by_part), strict=True)}
    return {"time": fmean([step.time for step in steps]), "comp": sum(parts[part] for part in COMPUTE), **parts}


class SegmentRow(msgspec.Struct):
    """One pass over one part of the model. Memory is in MiB, and None where it was not recorded."""

    step: int
    micro_batch: int | None
    segment: str  # embedding, layer.<i>, loss, optimizer or other
    phase: str  # forward, recompute, backward or empty
    compute_ms: float
    wall_ms: float
    waits: dict[str, float]
    operators: int
    start_mib: float | None = None
    peak_mib: float | None = None
    end_mib: float | None = None


class OperatorUse(msgspec.Struct, array_like=True):
    """One operator's totals over one step. It is stored as an array, so the order of the fields must not change."""

    step: int
    segment: str
    phase: str
    name: str
    type: str
    shapes: str
    calls: int
    ms: float


class Structure(msgspec.Struct):
    rows: list[SegmentRow]
    operators: list[OperatorUse]
    inferred: bool
    matmul_ms: dict[int, float]  # by step, as is the next field
    fused_matmul_ms: dict[int, float]
    peak_allocated_mib: float | None = None
    peak_reserved_mib: float | None = None
    outside_allocator_mib: float | None = None
    missing: dict[str, str] = {}  # for each absent figure, how to record it


class RankLayout(msgspec.Struct):
    """The job's dimensions, as far as one rank's trace and record show them."""

    stated: dict[str, int] = {}
    inferred: dict[str, int] = {}
    unknown: list[str] = []  # degrees that its communication does not determine
    has_unknown_traffic: bool = False  # of kernels whose group the trace does not show, so arithmetic is unsafe too
    stage: int | None = None
    pipeline_peers: list[int] = []


class RankSummary(msgspec.Struct):
    rank: int
    steps: list[Step]
    clock: str = "device"  # or host
    world_size: int | None = None
    device: str | None = None
    waits_are_visible: bool = True
    layout: RankLayout = msgspec.field(default_factory=RankLayout)
    unprofiled_step_ms: float | None = None
    warnings: list[Notice] = []
    structure: Structure | None = None
    no_structure: str | None = None  # why `structure` is None, if it was expected
    coordinates: dict[str, int] = {}  # the rank's position along each parallel axis that has communication
    version: int = msgspec.field(default_factory=summary_version)
    causes: Causes = msgspec.field(default_factory=Causes)


class Fix(msgspec.Struct):
    """A change that the evidence suggests."""

    rule: str
    text: str
    saves_at_most_ms: float


class Finding(msgspec.Struct):
    kind: str
    ranks: list[int]
    cost_ms: float
    message: str  # what is wrong, and the evidence
    advice: str = ""
    where: list[str] = []  # lines of the user's code, such as `train.py:41 in build_mask`; the most telling first
    steps: list[int] = []  # for a slowdown, its first and last
    period: int | None = None  # of periodic steps
    fixes: list[Fix] = []  # what `advice` says, one by one; their savings do not add up


class RunSummary(msgspec.Struct):
    """The whole job, without its start-up and the steps that the profiler touched."""

    steps: int
    mean_ms: float
    median_ms: float
    longest_ms: float
    longest_step: int
    total_steps: int  # with those that are left out
    start_up_s: float
    clock: str
    ranks: int  # how many have a record
    noise_ms: float | None  # how far the mean may be off through the variation within this run
    samples_per_s: float | None = None
    tokens_per_s: float | None = None


class StuckRanks(msgspec.Struct):
    """Ranks that stand at the same place in a hang."""

    ranks: list[int]
    activity: str
    call: str | None  # the collective, send or receive that they wait in
    waits_for: list[int]
    where: list[str]
    stack: list[str]  # innermost first
    text: str


class AutoWindow(msgspec.Struct):
    """A window that was opened while the job ran, against the run's first window."""

    name: str
    steps: list[int]
    mean: dict[str, float]
    against: str | None = None
    changes: dict[str, float] = {}  # in ms a step, of the time and of each part


class AxisTransfer(msgspec.Struct):
    """An axis's collectives matched across their ranks, per step and rank. Hidden time is included."""

    column: str
    waiting_ms: float  # for peers to arrive
    transfer_ms: float
    gigabytes_per_s: float | None
    is_lower_bound: bool  # some members were not profiled, so part of the transfer may be waiting


class SegmentFigures(msgspec.Struct):
    """One segment's figures per step, over all micro-batches."""

    ms: float | None = None
    start_mib: float | None = None
    peak_mib: float | None = None


class LayerFigures(msgspec.Struct):
    """The median layer, for one micro-batch."""

    forward_ms: float | None
    recompute_ms: float | None
    backward_ms: float | None
    kept_mib: float | None
    recompute_mib: float | None


class AxisFigures(msgspec.Struct):
    calls: float
    nbytes: float | None
    total_ms: float
    exposed_ms: float
    overlapped_ms: float | None
    shortest_ms: float | None


class StageFigures(msgspec.Struct):
    """One pipeline stage, measured on its first rank. A figure that was not recorded is None."""

    stage: int
    rank: int
    inferred: bool
    layers: list[str]
    micro_batches: int | None
    segments: dict[str, SegmentFigures]  # embedding, forward, loss, backward, optimizer
    layer: LayerFigures | None
    layer_ms: dict[str, float]  # each layer's passes together, for one micro-batch
    matmul_ms: float
    fused_matmul_ms: float
    peak_allocated_mib: float | None
    peak_reserved_mib: float | None
    outside_allocator_mib: float | None
    axes: dict[str, AxisFigures]
    missing: dict[str, str]


class JobStatus(msgspec.Struct):
    """What `proflaunch status` shows."""

    state: str  # starting, running, hung, silent, storing, ended or not watched
    step: int = 0
    recent_ms: float | None = None
    age_s: float | None = None  # of the job's last report
    overdue_s: float | None = None  # how long the current step has lasted, if that is unusual
    places: list[str] = []  # where the first node's ranks are in that step
    job_status: int | None = None
    run: RunSummary | None = None
    findings: list[Finding] = []
    hang: list[StuckRanks] = []
    warnings: list[Notice] = []


class UsualSteps(msgspec.Struct):
    """The means of the profiled steps without those that the whole run shows to be slow, as the findings use them."""

    steps: list[int]
    slow_steps: list[int]
    with_slow_ms: float  # the mean step, as in the files
    mean: dict[str, float]
    idle_causes: dict[str, float]
    sources: list[CommunicationRow]
    explanation: Explanation


class JobSummary(msgspec.Struct):
    """The results for a job. Means are unweighted, over all chosen steps of all ranks.

    A job that was only watched has no ranks, and an empty `mean`. Ranks that come from a run folder lack their
    detail: see analysis/job/reduced/ranks.py. Only each stage's first rank is sure to have its `structure`.
    """

    ranks: list[RankSummary]
    clock: str
    world_size: int | None
    dims: dict[str, int]
    inferred_dims: list[str]
    stages: dict[int, int]  # by rank, where known
    averaged_steps: list[int]
    mean: dict[str, float]
    idle_causes: dict[str, float]
    sources: list[CommunicationRow]
    unprofiled_step_ms: float | None
    waits_are_visible: bool
    warnings: list[Notice]
    findings: list[Finding] = []
    slowdown: float = 1.0
    transfers: list[AxisTransfer] = []
    stage_figures: list[StageFigures] = []
    run: RunSummary | None = None
    step_series: Any = None  # the Series of analysis/run, for steps.csv
    near_window_ms: float | None = None  # the unprofiled steps next to the window
    has_given_dims: bool = False  # the user gave --dims or a dims.* key, and so uses ND
    overhead_ms: float | None = None  # the median profiled step, less `baseline_ms`
    hang: list[StuckRanks] = []
    windows: list[AutoWindow] = []
    explanation: Explanation = msgspec.field(default_factory=Explanation)
    structure_lines: Mapping[int, bytes] = {}  # of structure.csv, by rank, in place of its `structure`
    usual: UsualSteps | None = None  # only if some of the averaged steps are slow, and some are not

    def without_slow_steps(self) -> "JobSummary":
        """Returns the job with the means of its usual steps. That is for people to read; the files have all steps."""
        if not (usual := self.usual):
            return self
        means = {name: getattr(usual, name) for name in ("mean", "idle_causes", "sources", "explanation")}
        return msgspec.structs.replace(self, averaged_steps=usual.steps, **means)

    @property
    def baseline_ms(self) -> float | None:
        """The unprofiled step that the profiler's overhead is measured against."""
        return self.near_window_ms if self.step_series else self.unprofiled_step_ms

    def averaged(self, rank: RankSummary) -> list[Step]:
        chosen = set(self.averaged_steps)
        return [step for step in rank.steps if step.number in chosen]

    def rank_means(self) -> dict[int, dict[str, float]]:
        return {rank.rank: mean_parts(steps) for rank in self.ranks if (steps := self.averaged(rank))}

    def common_steps(self) -> list[int]:
        """Returns the averaged steps that every rank recorded, ignoring ranks that recorded none of them."""
        of_ranks = ({step.number for step in self.averaged(rank)} for rank in self.ranks)
        return sorted(set.intersection(*filter(None, of_ranks)))

    def step_times(self) -> dict[int, float]:
        """Returns each averaged step's time, as the mean over the ranks."""
        return {number: fmean(step.time for step in steps) for number, steps in self.steps_by_number().items()}

    def steps_by_number(self) -> dict[int, list[Step]]:
        """Returns the averaged steps of all ranks, grouped by step number."""
        found = defaultdict(list)
        for rank in self.ranks:
            for step in self.averaged(rank):
                found[step.number].append(step)
        return found
