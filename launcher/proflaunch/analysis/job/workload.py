"""Each rank's time in each step, as the rank-by-step matrices that findings are computed from."""

from collections.abc import Callable, Container

import numpy as np
from numpy.typing import NDArray

from proflaunch.analysis.parts import COPIES, DATA_LOADING, IDLE, LATE, PAUSES, UNCLASSIFIED, WAITS
from proflaunch.analysis.summaries import JobSummary, Step

Matrix = NDArray[np.float64]


class Workload:
    """Times in milliseconds. Has only the steps that every rank recorded, since no others can be compared."""

    def __init__(self, job: JobSummary, left_out: Container[int] = ()) -> None:
        """The steps in `left_out` are used only if there are no others."""
        by_rank = {rank.rank: {step.number: step for step in job.averaged(rank)} for rank in job.ranks}
        by_rank = {rank: steps for rank, steps in by_rank.items() if steps}
        self.numbers = numbers = [each for each in job.common_steps() if each not in left_out] or job.common_steps()
        self._steps = [[steps[number] for number in numbers] for steps in by_rank.values()]
        self.step_count = len(numbers)
        self.on_device = job.clock == "device"
        self.ranks = np.array(list(by_rank))
        self.time = self.of(lambda step: step.time)
        self.compute = self.of(lambda step: step.compute)
        self.idle = self.part(IDLE)
        self.loading = self.idle_cause(DATA_LOADING)
        self.copies = self.idle_cause(COPIES)
        # The idle time that a faster host would remove, and that has no more exact cause.
        late = self.of(
            lambda step: step.idle_causes.get(LATE, step.parts.get(IDLE, 0) - step.idle_causes.get(COPIES, 0))
        )
        self.host_delay = (late - sum(map(self.idle_cause, PAUSES))).clip(min=0)
        self.starved = self.of(lambda step: step.starved_ms)
        self.starved_compute = self.starved * (not self.on_device)  # waiting for a core cannot lengthen a kernel
        self.waits = self.of(lambda step: sum(step.parts.get(part, 0.0) for part in (*WAITS, UNCLASSIFIED)))
        self.own = self.compute + self.idle  # "own work": the step without its communication waits
        # Pipeline stages do different work, so a pipeline's ranks can be compared only if their stages are known.
        has_stages = all(rank in job.stages for rank in by_rank)
        is_pipeline = job.dims.get("PP", 1) > 1 or job.mean["pp_wait"] > 0
        self.is_comparable = len(by_rank) > 1 and (has_stages or not is_pipeline)
        self.stage = np.array([job.stages[rank] if has_stages else 0 for rank in by_rank])

    def of(self, figure: Callable[[Step], float]) -> Matrix:
        return np.array([[figure(step) for step in steps] for steps in self._steps], np.float64)

    def part(self, name: str) -> Matrix:
        return self.of(lambda step: step.parts.get(name, 0.0))

    def idle_cause(self, name: str) -> Matrix:
        return self.of(lambda step: step.idle_causes.get(name, 0.0))

    def typical_of_stage(self, values: Matrix) -> Matrix:
        """Returns, for each rank and step, the typical value among the ranks of its pipeline stage."""
        result = np.empty_like(values)
        for stage in np.unique(self.stage):
            result[self.stage == stage] = typical(values[self.stage == stage])
        return result


def typical(values: Matrix) -> Matrix:
    """Returns the lower median over ranks. With two ranks that is the faster one, so the slower one stands out."""
    return np.asarray(np.quantile(values, 0.5, axis=0, method="lower"))
