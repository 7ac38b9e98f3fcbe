"""Converts the microseconds of trace files to integer nanoseconds."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from proflaunch.traces.timeline import Ints

ABSENT = -1  # for a duration or an id that an event does not have
MAX_TIME_US = 4e15


def nanoseconds(microseconds: Sequence[Any]) -> Ints:
    """Converts to nanoseconds, exactly for floats read from three decimals and for a list that has Decimals."""
    values = np.array(microseconds, np.float64)
    values[~(np.abs(values) < MAX_TIME_US)] = 0
    times: Ints = np.floor(values).astype(np.int64)
    values -= times
    times *= 1000
    times += np.rint(values * 1000).astype(np.int64)
    if isinstance(microseconds, list) and Decimal in set(map(type, microseconds)):
        rows = np.flatnonzero(times)
        times[rows] = [round(Decimal(microseconds[row]) * 1000) for row in rows.tolist()]
    return times
