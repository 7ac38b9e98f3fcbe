"""Converts the microseconds of trace files to integer nanoseconds."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proflaunch.traces.timeline import Ints, Mask

ABSENT = -1  # for a duration or an id that an event does not have
MAX_TIME_US = 4e15
_EPOCH_DIGITS = 16  # of a time in microseconds
EPOCH_TEXT_LENGTH = _EPOCH_DIGITS + 4  # with a decimal mark and nanoseconds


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


def usual_epoch_times(codes: NDArray[np.unsignedinteger[Any]]) -> tuple[Ints, Mask]:
    """Parses rows of EPOCH_TEXT_LENGTH character codes. Returns nanoseconds, and the rows for which they are valid."""
    by_position = np.ascontiguousarray(codes.T)
    digits = by_position - codes.dtype.type(ord("0"))
    is_digit = digits < 10
    mark = by_position[_EPOCH_DIGITS]
    has_mark = (mark == ord(".")) | (mark == ord(","))
    is_usual = is_digit[:_EPOCH_DIGITS].all(axis=0) & (has_mark | (mark <= ord(" "))) & (digits[0] < 4)
    pairs = digits[:_EPOCH_DIGITS:2] * 10 + digits[1:_EPOCH_DIGITS:2]
    times = np.zeros(len(codes), np.int64)
    for pair in pairs:
        times *= 100
        times += pair
    in_fraction = has_mark
    for position in range(_EPOCH_DIGITS + 1, EPOCH_TEXT_LENGTH):
        in_fraction = in_fraction & is_digit[position]
        times *= 10
        times += digits[position] * in_fraction
    return times, is_usual
