"""Operations on long columns, where NumPy's own function is slow or needs much memory."""

import struct
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from proflaunch.traces.timeline import Ints, Mask


def packed(code: str, values: Sequence[Any]) -> Any:
    """Returns the values as a read-only array of `struct`'s type, several times as fast as NumPy converts a list."""
    try:
        return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)
    except struct.error as error:
        raise OverflowError from error


def numbered(values: list[Any], numbers: Mapping[Any, int]) -> Ints:
    """Returns the number of each value. There must be at least one."""
    if values[0] == values[-1] and values.count(values[0]) == len(values):  # true of most pieces' threads
        return np.full(len(values), numbers[values[0]], np.int32)
    return np.asarray(packed("i", itemgetter(*values)(numbers)))


def distinct(values: Ints) -> Ints:
    """Returns the sorted distinct values. np.unique hashes them, which takes up to 30 times as long."""
    ordered = np.sort(values, kind="stable")
    return np.concatenate((ordered[:1], ordered[1:][~_repeats(ordered)]))


def order_by(key: Ints, for_ties: Ints, ties_descending: bool = False) -> Ints:
    """Returns the same as a lexsort by both, in less time and memory where few rows share a key."""
    order = np.argsort(key, kind="stable")
    is_tied = np.zeros(len(order), np.bool_)
    is_tied[1:] = _repeats(key[order])
    is_tied[:-1] |= is_tied[1:]
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((-for_ties[tied] if ties_descending else for_ties[tied], key[tied]))]
    return order


def _repeats(ordered: Ints) -> Mask:
    return np.asarray(ordered[1:] == ordered[:-1])


def used(indices: Ints) -> Ints:
    """Returns the sorted distinct values of a column of indices, such as names or threads, without copying it."""
    is_used = np.zeros(int(indices.max(initial=0)) + 1, np.bool_)
    is_used[indices] = True
    return np.flatnonzero(is_used)
