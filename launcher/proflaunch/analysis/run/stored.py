"""What a node stores of its ranks' logs. Apart from one series of step times, its size does not grow with the run."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from proflaunch.limits import LARGEST_NUMBER, MOST_RANKS, MOST_WATCHED_STEPS
from proflaunch.runs.watch_files import KIND_NAMES, Frame

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Steps = NDArray[np.int64]

WATCH_VERSION = 1
# A row for each step, over the node's ranks: `ms` is their mean, and the pauses are those of the rank that had most.
SERIES = np.dtype(
    [("kind", "u1"), ("ranks", "<u2"), ("ms", "<f4"), ("gc", "<f4"), ("compile", "<f4"), ("starved", "<f4")]
)
# The first columns of a rank's blocks: sums over the block's usual steps. `own` is the step without its waits.
BLOCK_COLUMNS = ("steps", "ms", "own", "cpu", "starved", "forward_steps", "forward", "samples")


class Line(msgspec.Struct, array_like=True, frozen=True, cache_hash=True):
    frame: Frame
    depth: int


class SlowStep(msgspec.Struct, array_like=True):
    """A step that was longer than those around it, as one rank's host saw it."""

    step: int
    ms: float
    own_ms: float
    lines: list[tuple[int, float]]  # an index into the node's lines, and the ms spent in or below that line
    issued: dict[str, int | None] = {}


class RankWatch(msgspec.Struct):
    rank: int
    block_steps: int  # how many steps each block spans
    lines: list[int]  # those that have a column in `blocks`, after BLOCK_COLUMNS
    blocks: bytes
    slow_steps: list[SlowStep] = []
    gc_ms: float = 0.0  # after start-up, as are the next two
    compile_ms: float = 0.0
    compiled: dict[str, int] = {}  # how often, by function
    new_optimizers: list[int] = []  # the steps in which one was built that replaced the others
    batches: list[tuple[int, int, int, int]] = []  # step, samples, tokens, micro-batches
    replicas: int | None = None

    def block_table(self) -> Floats:
        return np.frombuffer(self.blocks, "<f4").reshape(-1, len(BLOCK_COLUMNS) + len(self.lines)).astype(np.float64)


class NodeWatch(msgspec.Struct):
    clock: str  # host or device
    before_steps_s: float  # from the start of the first process to the start of step 0
    series: bytes  # empty in a file that a running node has published without it
    lines: list[Line]
    ranks: list[RankWatch]
    version: int = WATCH_VERSION

    def steps(self) -> NDArray[np.void]:
        return np.frombuffer(self.series, SERIES)

    def check(self) -> None:
        """Raises ValueError if no node could have written this."""
        steps = self.steps()
        figures = [steps[name] for name in ("ms", "gc", "compile", "starved")] + [np.array([self.before_steps_s])]
        is_valid = len(steps) <= MOST_WATCHED_STEPS and steps["kind"].max(initial=0) < len(KIND_NAMES)
        for rank in self.ranks:
            indexes = [*rank.lines, *(index for slow in rank.slow_steps for index, _ in slow.lines)]
            is_valid &= 0 <= rank.rank <= MOST_RANKS and 0 < rank.block_steps <= MOST_WATCHED_STEPS
            is_valid &= min(indexes, default=0) >= 0 and max(indexes, default=-1) < len(self.lines)
            numbers = [rank.gc_ms, rank.compile_ms, rank.replicas or 0, *rank.new_optimizers, *rank.compiled.values()]
            numbers += [value for slow in rank.slow_steps for value in (slow.step, slow.ms, slow.own_ms)]
            numbers += [ms for slow in rank.slow_steps for _, ms in slow.lines]
            figures += [rank.block_table(), np.array(numbers, np.float64), np.array(rank.batches, np.float64)]
        if not (is_valid and all(((each >= 0) & (each <= LARGEST_NUMBER)).all() for each in figures)):
            raise ValueError("its figures are not those of a run")
