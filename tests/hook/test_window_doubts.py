"""Tests that a real run says so when its window does not show the training as it is."""

from support.commands import SHORT_WINDOW, profile, shared_data

# One job serves both, since starting torch is most of the test's time.
SET_CLOCK_AND_OTHER_DEVICE = """
import time, types, torch
torch.mlu = types.SimpleNamespace(is_initialized=lambda: True)
read_clock, offset = time.clock_gettime_ns, 0
time.clock_gettime_ns = lambda clock: read_clock(clock) + offset * (clock == time.CLOCK_REALTIME)
weight = torch.ones(4, requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)
for step in range(6):
    offset = 2 * 10**9 * (step >= 4)
    weight.sum().backward()
    time.sleep(0.02)
    optimizer.step()
"""


def test_the_hook_records_a_clock_that_was_set_and_a_device_that_it_cannot_profile(tmp_path):
    (tmp_path / "train.py").write_text(SET_CLOCK_AND_OTHER_DEVICE)

    result = profile(tmp_path, "train.py", *SHORT_WINDOW, "output.strict=true")

    (capture,) = result.record()["captures"]
    assert (round(capture["clock_step_ms"], -1), [ms >= 20 for ms in capture["step_ms"]]) == (2000, [True, True])
    assert (result.status, "the job runs on mlu" in result.stderr) == (3, True)


def test_a_trial_before_the_training_is_not_taken_for_it(tmp_path):
    result = profile(tmp_path, shared_data("../cases/public/trial_before_training.py"))

    assert (result.status, "window_not_typical" in result.codes) == (0, True)
