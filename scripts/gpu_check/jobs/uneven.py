"""Has a long kernel queued as the window opens, and steps that take three times as long once it has closed."""

import time
from statistics import median

import torch
from training import Spinner, Training, report

FIRST_KEPT, FIRST_AFTER = 9, 12
BACKLOG_MS = 1500

training, spinner, times_ms = Training(), Spinner(), []
for step in range(30):
    began = time.perf_counter()
    spinner.spin(0.03 if step < FIRST_AFTER else 0.09)
    torch.cuda.current_stream().synchronize()  # as reading the loss would
    if step == FIRST_KEPT - 1:
        spinner.spin(BACKLOG_MS / 1000)
    training.step()
    times_ms.append((time.perf_counter() - began) * 1e3)

report(backlog_ms=BACKLOG_MS, before_ms=median(times_ms[:FIRST_KEPT]), after_ms=median(times_ms[FIRST_AFTER:]))
