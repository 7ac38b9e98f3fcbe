"""Each rank's time in each step, as the rank-by-step matrices that findings are computed from."""

from collections.abc import Callable, Container, Iterable
from itertools import repeat
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.parts import COMPUTE, COPIES, DATA_LOADING, IDLE, LATE, PAUSES, UNCLASSIFIED, WAITS
from proflaunch.analysis.summaries import JobSummary, Step

Matrix = NDArray[np.float64]


class Workload:
    """Times in milliseconds. Has only the steps that every rank recorded, since no others can be compared."""

    def __init__(self, job: JobSummary, left_out: Container[int] = ()) -> None:
        """The steps in `left_out` are used only if there are no others."""
        by_rank = {rank.rank: {step.number: step for step in job.averaged(rank)} for rank in job.ranks}
        by_rank = {rank: steps for rank, steps in by_rank.items() if steps}
        self.numbers = numbers = [each for each in job.common_steps() if each not in left_out] or job.common_steps()
        self._steps = [steps[number] for steps in by_rank.values() for number in numbers]
        self.step_count = len(numbers)
        self.on_device = job.clock == "device"
        self.ranks = np.array(list(by_rank))
        self.time = self.of(attrgetter("time"))
        self.compute = self._sum_of(COMPUTE)
        self.idle = self.part(IDLE)
        self.loading = self.idle_cause(DATA_LOADING)
        self.copies = self.idle_cause(COPIES)
        # The idle time that a faster host would remove, and that has no more exact cause.
        late = self.of(
            lambda step: step.idle_causes.get(LATE, step.parts.get(IDLE, 0) - step.idle_causes.get(COPIES, 0))
        )
        self.host_delay = (late - sum(map(self.idle_cause, PAUSES))).clip(min=0)
        self.starved = self.of(attrgetter("starved_ms"))
        self.starved_compute = self.starved * (not self.on_device)  # waiting for a core cannot lengthen a kernel
        self.waits = self._sum_of((*WAITS, UNCLASSIFIED))
        self.own = self.compute + self.idle  # "own work": the step without its communication waits
        # Pipeline stages do different work, so a pipeline's ranks can be compared only if their stages are known.
        has_stages = all(rank in job.stages for rank in by_rank)
        is_pipeline = job.dims.get("PP", 1) > 1 or job.mean["pp_wait"] > 0
        self.is_comparable = len(by_rank) > 1 and (has_stages or not is_pipeline)
        self.stage = np.array([job.stages[rank] if has_stages else 0 for rank in by_rank])

    def of(self, figure: Callable[[Step], float]) -> Matrix:
        return self._matrix(map(figure, self._steps))

    def part(self, name: str) -> Matrix:
        return self._entries("parts", name)

    def idle_cause(self, name: str) -> Matrix:
        return self._entries("idle_causes", name)

    def _sum_of(self, parts: Iterable[str]) -> Matrix:
        return sum(map(self.part, parts), np.zeros_like(self.time))

    def _entries(self, field: str, name: str) -> Matrix:
        """Runs no Python code for a step, as a large job has a great many."""
        return self._matrix(map(dict.get, map(attrgetter(field), self._steps), repeat(name), repeat(0.0)))

    def _matrix(self, figures: Iterable[float]) -> Matrix:
        return np.fromiter(figures, np.float64, len(self._steps)).reshape(len(self.ranks), self.step_count)

    def typical_of_stage(self, values: Matrix) -> Matrix:
        """Returns, for each rank and step, the typical value among the ranks of its pipeline stage."""
        result = np.empty_like(values)
        for stage in np.unique(self.stage):
            result[self.stage == stage] = typical(values[self.stage == stage])
        return result


def typical(values: Matrix) -> Matrix:
    """Returns the lower median over ranks. With two ranks that is the faster one, so the slower one stands out."""
    return np.asarray(np.quantile(values, 0.5, axis=0, method="lower"))
