"""Warms up for 11 steps, as DDP needs, and so captures a graph while the default window is open."""

import torch
from training import Training, report

WARM_UP, REPLAYS = 11, 5

training = Training()
training.warm_up(WARM_UP)
graph = training.capture(training.step)
for _ in range(REPLAYS):
    graph.replay()
torch.cuda.synchronize()
report(steps=WARM_UP + REPLAYS)
