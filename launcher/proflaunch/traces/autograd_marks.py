"""Marks host operators as forward or backward, from autograd's sequence numbers or, in old files, its thread."""

import re

import numpy as np

from proflaunch.traces.timeline import Autograd, HostSpans, Ints, SpanKind, matching_names

_NODE = re.compile(r"^(?!aten::)[\w:]+Backward\d*$|^torch::autograd::(AccumulateGrad|CopySlices|CopyBackwards)$")
_FORWARD_OR_UPDATE = re.compile(r"^(ProfilerStep#|Optimizer\.)|mm$|matmul|linear|conv|embedding|loss")


def mark_autograd(host: HostSpans, marked: Ints, sequence: Ints, is_backward: Ints) -> None:
    """Fills in `host.autograd`. `marked` lists the rows that have a sequence number, and the other two describe them.

    The profiler gives an operator the next autograd node's sequence number even if it creates no node, so manual
    gradient averaging would look like forward work. Outside backward, FORWARD is therefore kept only on the last
    operator with each number that was used, and on the operators around it.
    """
    host.autograd[marked] = np.where(is_backward, Autograd.BACKWARD, Autograd.FORWARD)
    used_by_backward = sequence[is_backward != 0]
    for thread in np.flatnonzero(np.bincount(host.thread[marked])):
        order = np.flatnonzero(host.thread[marked] == thread)
        order = order[np.lexsort((-host.end[marked[order]], host.start[marked[order]]))]
        rows = marked[order]
        is_node = host.autograd[rows] == Autograd.BACKWARD
        in_backward = host.start[rows] < np.maximum.accumulate(np.where(is_node, host.end[rows], 0))
        rows, in_backward = rows[~is_node], in_backward[~is_node]
        if not len(rows):
            continue
        numbers = sequence[order[~is_node]]
        creators = np.flatnonzero(np.r_[numbers[1:] != numbers[:-1], numbers[-1] in used_by_backward])
        next_creator = np.searchsorted(creators, np.arange(len(rows)))
        encloses_creator = np.r_[host.start[rows[creators]], np.iinfo(np.int64).max][next_creator] < host.end[rows]
        host.autograd[rows[~(encloses_creator | in_backward)]] = Autograd.NONE


def mark_backward_by_name(host: HostSpans, names: list[str]) -> None:
    """Marks backward in a file that predates sequence numbers: its nodes, and all else that autograd's threads run."""
    if (host.autograd == Autograd.BACKWARD).any() or any(name.startswith("autograd::engine::") for name in names):
        return
    is_operator = host.kind == SpanKind.OPERATOR
    is_node = matching_names(names, _NODE)[host.name] & is_operator
    host.autograd[is_node] = Autograd.BACKWARD
    for thread in np.unique(host.thread[is_node]):
        rows = np.flatnonzero(is_operator & (host.thread == thread))
        rows = rows[np.lexsort((-host.end[rows], host.start[rows]))]
        in_node = host.start[rows] < np.maximum.accumulate(np.where(is_node[rows], host.end[rows], 0))
        # Between nodes, autograd's own thread only adds up gradients. A thread that also runs forward does more.
        between = {names[name] for name in np.unique(host.name[rows[~in_node]]).tolist()}
        if not any(_FORWARD_OR_UPDATE.search(name) for name in between) and in_node.mean() > 0.5:
            host.autograd[rows] = Autograd.BACKWARD
