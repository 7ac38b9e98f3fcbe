"""What each rank spent on itself in each step, as matrices of ranks by steps."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.parts import COPIES, DATA_LOADING, IDLE, UNCLASSIFIED, WAITS
from proflaunch.analysis.summaries import JobSummary, Step

Matrix = NDArray[np.float64]


class Workload:
    """Only steps that every rank recorded can be compared, so only those are here."""

    def __init__(self, job: JobSummary) -> None:
        by_rank = {rank.rank: {step.number: step for step in job.averaged(rank)} for rank in job.ranks}
        by_rank = {rank: steps for rank, steps in by_rank.items() if steps}
        numbers = job.common_steps()
        self._steps = [[steps[number] for number in numbers] for steps in by_rank.values()]
        self.step_count = len(numbers)
        self.ranks = np.array(list(by_rank))
        self.time = self.of(lambda step: step.time)
        self.compute = self.of(lambda step: step.compute)
        self.idle = self.part(IDLE)
        self.loading = self.of(lambda step: step.idle_causes.get(DATA_LOADING, 0.0))
        self.copies = self.of(lambda step: step.idle_causes.get(COPIES, 0.0))
        self.starved = self.of(lambda step: step.starved_ms)
        self.waits = self.of(lambda step: sum(step.parts.get(part, 0.0) for part in (*WAITS, UNCLASSIFIED)))
        self.own = self.compute + self.idle
        # Ranks of different stages do different work; with the stages unknown, none can be compared.
        has_stages = all(rank in job.stages for rank in by_rank)
        self.is_comparable = has_stages or not (job.dims.get("PP", 1) > 1 or job.mean["pp_wait"] > 0)
        self.stage = np.array([job.stages[rank] if has_stages else 0 for rank in by_rank])

    def of(self, figure: Callable[[Step], float]) -> Matrix:
        return np.array([[figure(step) for step in steps] for steps in self._steps], np.float64)

    def part(self, name: str) -> Matrix:
        return self.of(lambda step: step.parts.get(name, 0.0))

    def typical_of_stage(self, values: Matrix) -> Matrix:
        """For each rank and step, the value of its stage's typical rank."""
        result = np.empty_like(values)
        for stage in np.unique(self.stage):
            result[self.stage == stage] = typical(values[self.stage == stage])
        return result


def typical(values: Matrix) -> Matrix:
    """The lower median over ranks: of two ranks the quicker, so that the slower can be found."""
    return np.asarray(np.quantile(values, 0.5, axis=0, method="lower"))
