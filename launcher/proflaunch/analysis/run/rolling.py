"""What is typical of the steps around each step."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from proflaunch.analysis.run.stored import Floats, Mask

_WIDTH = 33  # so more than 16 slow steps in a row are a new level, and fewer are a stall
_CHUNK = 1 << 15
_LONG_SHARE, _LONG_MS = 0.5, 10.0


def rolling_quantile(values: Floats, share: float) -> Floats:
    if len(values) < 2:
        return values.copy()
    half = min(_WIDTH // 2, len(values) - 1)
    windows = sliding_window_view(np.pad(values, half, "reflect"), 2 * half + 1)
    index = round(2 * half * share)
    chunks = (windows[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
    return np.concatenate([np.sort(chunk, axis=1)[:, index].copy() for chunk in chunks])


def long_steps(ms: Floats) -> tuple[Mask, Floats]:
    """Returns which steps are clearly long, and each step's excess. The lower quartile allows for a period of two."""
    low = rolling_quantile(ms, 0.25)
    return ms - low > np.maximum(_LONG_SHARE * low, _LONG_MS), ms - low
