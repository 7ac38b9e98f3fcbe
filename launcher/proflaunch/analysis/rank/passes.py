"""Assigns each moment on the host to a pass: forward, backward, recomputation or the optimizer."""

from functools import cached_property

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, blocks, joined, union
from proflaunch.analysis.parts import Pass
from proflaunch.analysis.rank.host import Host
from proflaunch.runs import marks
from proflaunch.traces.arrays import used
from proflaunch.traces.timeline import Autograd, DeviceKind, DeviceRecords, Ints, Mask, SpanKind

BACKWARD_NODE = "^autograd::engine::evaluate_function"
_BACKWARD_CALL = rf"^{marks.BACKWARD}|torch/(autograd/__init__|_tensor)\.py\(\d+\): backward"
OPTIMIZER_STEP = r"^Optimizer\.step#"
_CLIP_OR_ZERO_GRAD = r"(^|/)clip_grads?\.py|(clip|zero)_grad(?!.*\.py\()"  # but not a script named after them
_OPTIMIZER = rf"Optimizer\.step|torch/optim/|components/optim|{_CLIP_OR_ZERO_GRAD}|^{marks.OPTIMIZER}"
_MODULE_CALL = rf"^nn\.Module: |^{marks.FORWARD}"
# DTensor applies these in backward, and a custom Function gets a sequence number even with gradients off.
_NEVER_RECOMPUTED = "^(NestedRedistribute|_FromTorchTensor)$"
# Hooks such as DeepSpeed's take a view with gradients on, only to find a parameter's accumulator.
_FORWARD_WORK = rf"^aten::(?!(view|expand)(_as)?$)|^{marks.FORWARD}"


class Passes:
    """For each pass, the (thread, time) points that it covers; see Host.place. All others are Pass.OTHER."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.backward_nodes = host.cover(host.named(BACKWARD_NODE) | (host.spans.autograd == Autograd.BACKWARD))
        # A kernel launched before the first node, such as the one that seeds the gradient, does not count as backward.
        calls = [] if len(host.timeline.device) else [host.cover(host.named(_BACKWARD_CALL))]
        backward = union([self.backward_nodes, *calls])
        with_gradients = host.spans.autograd == Autograd.FORWARD
        forward = host.named(_MODULE_CALL)
        uses_frames = host.has_frames and not host.has_hook_ranges
        if not uses_frames:
            forward = forward | with_gradients
        in_forward = host.cover(forward)
        # The innermost range wins: Lightning runs forward inside optimizer.step, and others step inside a pass.
        steps = np.flatnonzero(host.named(OPTIMIZER_STEP))
        inner_steps = steps[union([backward, in_forward]).contains(host.start[steps])]
        optimizer = np.flatnonzero(host.named(_OPTIMIZER))
        within_modules = optimizer[in_forward.contains(host.start[optimizer]) & uses_frames]
        self.places = _resolve_overlaps(
            [
                (Pass.OPTIMIZER, host.cover(inner_steps)),
                (Pass.RECOMPUTE, _recomputation(host, self.backward_nodes, with_gradients)),
                (Pass.BACKWARD, backward),
                (Pass.OPTIMIZER, host.cover(within_modules)),
                (Pass.FORWARD, in_forward),
                (Pass.OPTIMIZER, host.cover(optimizer)),
            ]
        )
        start = joined([each.start for each in self.places.values()])
        order = np.argsort(start, kind="stable")
        self._all = IntervalSet(start[order], joined([each.end for each in self.places.values()])[order])
        passes = np.repeat(list(self.places), [len(each.start) for each in self.places.values()])
        self._pass: Ints = np.r_[passes[order], Pass.OTHER].astype(np.int8)

    @cached_property
    def of_records(self) -> Ints:
        """The pass of the code that launched each of the device's records."""
        return _record_passes(self._host, self)

    def at(self, places: Ints) -> Ints:
        return self._pass[self._all.index_of(places)]

    def around(self, places: Ints) -> Ints:
        """Like `at`, but a gap between forward work and the next forward or backward work also counts as forward."""
        # By time rather than place, since on an accelerator backward has a thread of its own.
        starts = self._host.time(self._all.start)
        order = np.r_[np.argsort(starts, kind="stable"), -1]
        following = np.searchsorted(starts[order[:-1]], self._host.time(places), side="right")
        before, after = self._pass[order[following - 1]], self._pass[order[following]]
        between = (before == Pass.FORWARD) & np.isin(after, (Pass.FORWARD, Pass.BACKWARD))
        found = self.at(places)
        return np.where((found == Pass.OTHER) & between, Pass.FORWARD, found)


def _record_passes(host: Host, passes: Passes) -> Ints:
    device = host.timeline.device
    if not (host.spans.kind == SpanKind.OPERATOR).any():
        return np.full(len(device), Pass.UNSPLIT, np.int8)
    found, backward_threads = np.empty(len(device), np.int8), _backward_threads(host)
    for rows in blocks(len(device)):
        places = host.place(device.launch_time[rows], device.launch_thread[rows])
        which = passes.at(places)
        unmarked = which == Pass.OTHER
        if not host.has_hook_ranges:
            which[unmarked] = Pass.FORWARD  # without the hook, no range marks forward
            which[unmarked & np.isin(device.launch_thread[rows], backward_threads)] = Pass.BACKWARD
        which[(places < 0) | (unmarked & (device.in_graph[rows] > 0))] = Pass.UNSPLIT
        found[rows] = which
    return found


def kernel_passes(host: Host, passes: Passes) -> tuple[DeviceRecords, Ints]:
    """Returns the compute kernels, and the pass of the code that launched each."""
    is_compute = host.timeline.device.kind == DeviceKind.COMPUTE
    return host.timeline.device.rows(is_compute), passes.of_records[is_compute]


def _backward_threads(host: Host) -> Ints:
    """Returns the threads that run only backward. In old files they also launch kernels between operators."""
    threads = used(host.spans.thread)
    return threads[~np.isin(threads, used(host.spans.thread[host.spans.autograd != Autograd.BACKWARD]))]


def _recomputation(host: Host, nodes: IntervalSet, with_gradients: Mask) -> IntervalSet:
    """Returns the places of recomputation: operators that run with gradients on inside a backward node."""
    rows = np.flatnonzero(with_gradients | host.named(f"^{marks.FORWARD}"))
    rows = rows[nodes.contains(host.start[rows])]
    excluded = host.cover(host.named(f"{_NEVER_RECOMPUTED}|^{marks.GRAPH_BUILDING_BACKWARD}"))
    rows = rows[~excluded.contains(host.start[rows])]
    # A custom Function counts only if its node also has forward work, since backward code often applies one itself.
    node = nodes.index_of(host.start[rows])
    recomputing_nodes = node[host.named(_FORWARD_WORK)[rows]]
    return host.cover(rows[np.isin(node, recomputing_nodes)])


def _resolve_overlaps(ranges: list[tuple[Pass, IntervalSet]]) -> dict[Pass, IntervalSet]:
    """Returns a disjoint set for each pass. Where ranges overlap, the one listed first wins."""
    by_pass: dict[Pass, list[IntervalSet]] = {}
    taken = union([])
    for which, places in ranges:
        by_pass.setdefault(which, []).append(places.without(taken))
        taken = union([taken, places])
    return {which: union(pieces) for which, pieces in by_pass.items()}
