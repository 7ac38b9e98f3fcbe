"""The small results that stand for a rank's traces, and for a job. Times are in milliseconds."""

import msgspec

from proflaunch.errors import Notice


class Source(msgspec.Struct):
    """The communication of one step that shares a column and a label."""

    column: str
    label: str
    evidence: str
    ms: float = 0.0  # exposed on a device's clock, blocked on the host's
    hidden_ms: float = 0.0  # behind compute; only a device's clock shows it
    calls: float = 0
    waits: float = 0
    nbytes: float = 0


class Step(msgspec.Struct):
    number: int
    label: str
    time: float
    parts: dict[str, float]
    idle_causes: dict[str, float] = {}
    sources: list[Source] = []


class RankLayout(msgspec.Struct):
    """What one rank knows of the job's dimensions."""

    stated: dict[str, int] = {}
    inferred: dict[str, int] = {}
    unknown: list[str] = []  # degrees that its traffic leaves open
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


class Finding(msgspec.Struct):
    kind: str
    ranks: list[int]
    cost_ms: float
    message: str


class JobSummary(msgspec.Struct):
    """Means are over all chosen steps of all ranks, unweighted."""

    ranks: list[RankSummary]
    clock: str
    world_size: int | None
    dims: dict[str, int]
    inferred_dims: list[str]
    stages: dict[int, int]  # by rank, where known
    averaged_steps: list[int]
    mean: dict[str, float]
    idle_causes: dict[str, float]
    sources: list[Source]
    unprofiled_step_ms: float | None
    waits_are_visible: bool
    warnings: list[Notice]
    findings: list[Finding] = []
    slowdown: float = 1.0

    def averaged(self, rank: RankSummary) -> list[Step]:
        chosen = set(self.averaged_steps)
        return [step for step in rank.steps if step.number in chosen]
