"""The host queues steps of 30 ms far faster than the GPU runs them. The GPU's step 40 takes 1 s more."""

import torch

torch.cuda.set_device(0)
weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.1)
for step in range(60):
    torch.cuda._sleep(int((0.03 + (step == 40)) * 2e9))
    weight.sum().backward()
    optimizer.step()
torch.cuda.synchronize()
