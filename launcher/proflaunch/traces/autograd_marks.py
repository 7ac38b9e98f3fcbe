"""Marks host operators as forward or backward, from autograd's sequence numbers."""

import numpy as np

from proflaunch.traces.timeline import Autograd, HostSpans, Ints


def mark_autograd(host: HostSpans, sequence: Ints, forward_thread: Ints) -> None:
    """Fills in `host.autograd`.

    The profiler gives an operator the next autograd node's sequence number even if it creates no node, so manual
    gradient averaging would look like forward work. Outside backward, FORWARD is therefore kept only on the last
    operator with each number that was used, and on the operators around it.
    """
    marked = np.flatnonzero(sequence >= 0)
    host.autograd[marked] = np.where(forward_thread[marked], Autograd.BACKWARD, Autograd.FORWARD)
    used_by_backward = sequence[host.autograd == Autograd.BACKWARD]
    for thread in np.flatnonzero(np.bincount(host.thread[marked])):
        rows = marked[host.thread[marked] == thread]
        rows = rows[np.lexsort((-host.end[rows], host.start[rows]))]
        is_node = host.autograd[rows] == Autograd.BACKWARD
        in_backward = host.start[rows] < np.maximum.accumulate(np.where(is_node, host.end[rows], 0))
        rows, in_backward = rows[~is_node], in_backward[~is_node]
        if not len(rows):
            continue
        numbers = sequence[rows]
        creators = np.flatnonzero(np.r_[numbers[1:] != numbers[:-1], numbers[-1] in used_by_backward])
        next_creator = np.searchsorted(creators, np.arange(len(rows)))
        encloses_creator = np.r_[host.start[rows[creators]], np.iinfo(np.int64).max][next_creator] < host.end[rows]
        host.autograd[rows[~(encloses_creator | in_backward)]] = Autograd.NONE
