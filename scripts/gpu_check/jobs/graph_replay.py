"""Trains two models in turn from graphs. The first graph holds a whole step, the second the passes alone."""

import torch
from training import Training, report

WARM_UP, REPLAYS = 4, 8

whole = Training()
whole.warm_up(WARM_UP)
whole_step = whole.capture(whole.step)
for _ in range(REPLAYS):
    whole_step.replay()

partly = Training()
partly.warm_up(WARM_UP)
passes = partly.capture(partly.passes)
for _ in range(REPLAYS):
    passes.replay()
    partly.optimizer.step()

torch.cuda.synchronize()
report(steps=2 * (WARM_UP + REPLAYS))
