"""For the stand-in GPU. Updates through a model of Megatron's --optimizer-cuda-graph, and ends with the GPU stuck."""

import importlib
import sys
from pathlib import Path

import torch

WRAPPER = """
import torch

class OptimizerCudaGraphWrapper:
    def __init__(self, update):
        self.update, self.calls, self.graph = update, 0, None

    def __call__(self):
        self.calls += 1
        if self.calls == 4:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.update()
        return self.graph.replay() if self.graph else self.update()
"""

source = Path("megatron/core/optimizer/optimizer_cuda_graph.py")
source.parent.mkdir(parents=True)
source.write_text(WRAPPER)
sys.path.insert(0, str(Path.cwd()))
megatron = importlib.import_module("megatron.core.optimizer.optimizer_cuda_graph")

model = torch.nn.Linear(8, 8).to(torch.device("cuda"))
update = megatron.OptimizerCudaGraphWrapper(torch.optim.SGD(model.parameters(), lr=0.1).step)
for _ in range(11):
    model(torch.ones(8)).sum().backward()
    update()
torch.cuda._sleep(10**15)
