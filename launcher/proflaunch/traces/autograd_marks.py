"""Tells forward operators from those that merely ran while gradients were on."""

import numpy as np

from proflaunch.traces.timeline import Autograd, HostSpans, Ints


def mark_autograd(host: HostSpans, sequence: Ints, forward_thread: Ints) -> None:
    """The profiler gives an operator the next node's number whether or not it goes on to make that node.

    So averaging gradients by hand would pass for forward work. Outside backward, the mark is left only on the
    last operator to bear each number that was used, and on those round it.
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
        makers = np.flatnonzero(np.r_[numbers[1:] != numbers[:-1], numbers[-1] in used_by_backward])
        next_maker = np.searchsorted(makers, np.arange(len(rows)))
        encloses_one = np.r_[host.start[rows[makers]], np.iinfo(np.int64).max][next_maker] < host.end[rows]
        host.autograd[rows[~(encloses_one | in_backward)]] = Autograd.NONE
