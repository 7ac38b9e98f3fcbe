"""What the jobs share. Tensors reach the GPU only through `.to`, which the tests' stand-in can imitate."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import torch

_WIDTH = 64
_CALIBRATION_CYCLES = 100_000_000


class Training:
    """A small model with static input. SGD, because its update can be captured in a graph as it is."""

    def __init__(self, gpu: int = 0) -> None:
        device = torch.device("cuda", gpu)
        self.model = torch.nn.Sequential(*(torch.nn.Linear(_WIDTH, _WIDTH) for _ in range(8))).to(device)
        self.batch = torch.ones(8, _WIDTH).to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)

    def passes(self) -> None:
        self.model(self.batch).square().mean().backward()

    def step(self) -> None:
        self.optimizer.zero_grad(set_to_none=True)
        self.passes()
        self.optimizer.step()

    def warm_up(self, steps: int) -> None:
        """Trains on a side stream, as torch asks before a capture."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(steps):
                self.step()
        torch.cuda.current_stream().wait_stream(side)

    def capture(self, work: Callable[[], None]) -> "torch.cuda.CUDAGraph":
        graph = torch.cuda.CUDAGraph()
        self.optimizer.zero_grad(set_to_none=True)  # so that each replay overwrites the gradients
        with torch.cuda.graph(graph):
            work()
        return graph


class Spinner:
    """Queues kernels of a chosen length. torch's counts cycles, so building this measures the clock."""

    def __init__(self) -> None:
        self._cycles_per_s = max(self._measure() for _ in range(3))  # the first loads the kernel, on an idle clock

    def spin(self, seconds: float) -> None:
        torch.cuda._sleep(int(seconds * self._cycles_per_s))

    def _measure(self) -> float:
        began = time.perf_counter()
        torch.cuda._sleep(_CALIBRATION_CYCLES)
        torch.cuda.current_stream().synchronize()
        return _CALIBRATION_CYCLES / (time.perf_counter() - began)


def report(**facts: object) -> None:
    """Leaves what the job observed where its checks read it."""
    Path("facts.json").write_text(json.dumps(facts))
