"""Checks the stack samples that the hook stored with a trace."""

import msgspec

from proflaunch.runs.window_samples import WindowSamples
from proflaunch.traces.times import MAX_TIME_US


def checked_samples(stored: object) -> WindowSamples | None:
    """Returns None if there are none, or if no hook could have written them."""
    try:
        found = msgspec.convert(stored, WindowSamples)
    except msgspec.ValidationError:
        return None
    times = [*(time for time, _ in found.samples), *(time for pair in found.collections for time in pair)]
    are_valid = all(0 <= time < MAX_TIME_US * 1000 for time in times) and 0 < found.interval_s < 1e6
    return found if are_valid and all(0 <= line < len(found.lines) for _, line in found.samples) else None
