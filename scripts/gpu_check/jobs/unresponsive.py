"""Has a kernel on a side stream that outlasts the hook's wait at the window's end, and trains on meanwhile."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist
from training import Spinner, Training, report

STEPS, LAST_KEPT = 14, 11
BUSY_S = 10

# The hook waits a quarter of a group's timeout at most.
dist.init_process_group("gloo", timeout=timedelta(seconds=8))
training, spinner, side = Training(), Spinner(), torch.cuda.Stream()
for step in range(STEPS):
    if step == LAST_KEPT:
        with torch.cuda.stream(side):
            spinner.spin(BUSY_S)
        began = time.monotonic()
    training.step()

report(steps=STEPS, held_s=time.monotonic() - began, is_still_busy=not side.query())
side.synchronize()
dist.destroy_process_group()
