"""Tests that a real run says so when its window does not show the training as it is."""

from support.commands import SHORT_WINDOW, profile

# One job serves for all three, since starting torch is most of the test's time.
SCRIPT = """
import time, types, torch
torch.mlu = types.SimpleNamespace(is_initialized=lambda: True)
read_clock, offset = time.clock_gettime_ns, 0
time.clock_gettime_ns = lambda clock: read_clock(clock) + offset * (clock == time.CLOCK_REALTIME)

def train(steps, seconds):
    global offset
    weight = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    for step in range(steps):
        if step == 4:
            offset = 2 * 10**9
        weight.sum().backward()
        time.sleep(seconds)
        optimizer.step()

train(10, 0.02)
train(20, 0.05)
"""


def test_a_trial_before_the_training_a_clock_that_was_set_and_a_device_that_cannot_be_profiled(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)

    result = profile(tmp_path, "train.py", *SHORT_WINDOW, "output.strict=true")

    assert "belong to training 1 of 2" in result.stderr
    (capture,) = result.record()["captures"]
    assert (round(capture["clock_step_ms"], -1), [ms >= 20 for ms in capture["step_ms"]]) == (2000, [True, True])
    assert (result.status, "the job runs on mlu" in result.stderr) == (3, True)
