"""Which pass each moment on the host belongs to: forward, backward, recomputation or the optimizer."""

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, joined, union
from proflaunch.analysis.parts import Pass
from proflaunch.analysis.rank.host import Host
from proflaunch.runs import marks
from proflaunch.traces.timeline import Autograd, DeviceKind, DeviceRecords, Ints, Mask, SpanKind

BACKWARD_NODE = "^autograd::engine::evaluate_function"
_BACKWARD_CALL = rf"^{marks.BACKWARD}|torch/(autograd/__init__|_tensor)\.py\(\d+\): backward"
_OPTIMIZER_STEP = r"^Optimizer\.step#"
_GRADIENT_CHORES = r"(^|/)clip_grads?\.py|(clip|zero)_grad(?!.*\.py\()"  # not any file with that in its name
_OPTIMIZER = rf"Optimizer\.step|torch/optim/|components/optim|{_GRADIENT_CHORES}|^{marks.OPTIMIZER}"
_MODULE_CALL = rf"^nn\.Module: |^{marks.FORWARD}"
# DTensor applies these in backward, and a custom Function is numbered even with gradients off.
_NEVER_RECOMPUTED = "^(NestedRedistribute|_FromTorchTensor)$"
# Hooks such as DeepSpeed's take a view with gradients on, only to find a parameter's accumulator.
_FORWARD_WORK = rf"^aten::(?!(view|expand)(_as)?$)|^{marks.FORWARD}"


class Passes:
    """Disjoint covers of places, one for each pass. What none holds is Pass.OTHER."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.nodes = host.cover(host.named(BACKWARD_NODE) | (host.spans.autograd == Autograd.BACKWARD))
        # A kernel launched before the first node, such as the one that seeds the gradient, is not backward's.
        calls = [] if len(host.timeline.device) else [host.cover(host.named(_BACKWARD_CALL))]
        backward = union([self.nodes, *calls])
        with_gradients = host.spans.autograd == Autograd.FORWARD
        forward = host.named(_MODULE_CALL)
        goes_by_frames = host.has_frames and not host.has_hook_ranges
        if not goes_by_frames:
            forward = forward | with_gradients
        forward_cover = host.cover(forward)
        # The innermost range wins: Lightning runs forward inside the optimizer's step, and others the reverse.
        steps = np.flatnonzero(host.named(_OPTIMIZER_STEP))
        inner_steps = steps[union([backward, forward_cover]).holds(host.start[steps])]
        optimizer = np.flatnonzero(host.named(_OPTIMIZER))
        within_modules = optimizer[forward_cover.holds(host.start[optimizer]) & goes_by_frames]
        self.covers = _first_claim_wins(
            [
                (Pass.OPTIMIZER, host.cover(inner_steps)),
                (Pass.RECOMPUTE, _recomputation(host, self.nodes, with_gradients)),
                (Pass.BACKWARD, backward),
                (Pass.OPTIMIZER, host.cover(within_modules)),
                (Pass.FORWARD, forward_cover),
                (Pass.OPTIMIZER, host.cover(optimizer)),
            ]
        )
        start = joined([each.start for each in self.covers.values()])
        order = np.argsort(start, kind="stable")
        self._all = IntervalSet(start[order], joined([each.end for each in self.covers.values()])[order])
        passes = np.repeat(list(self.covers), [len(each.start) for each in self.covers.values()])
        self._pass: Ints = np.r_[passes[order], Pass.OTHER].astype(np.int8)

    def at(self, places: Ints) -> Ints:
        return self._pass[self._all.index_of(places)]

    def around(self, places: Ints) -> Ints:
        """As `at`, but a place between forward work and the forward or backward work after it is forward too."""
        # By time rather than place, since on an accelerator backward has a thread of its own.
        starts = self._host.time(self._all.start)
        order = np.r_[np.argsort(starts, kind="stable"), -1]
        following = np.searchsorted(starts[order[:-1]], self._host.time(places), side="right")
        before, after = self._pass[order[following - 1]], self._pass[order[following]]
        between = (before == Pass.FORWARD) & np.isin(after, (Pass.FORWARD, Pass.BACKWARD))
        found = self.at(places)
        return np.where((found == Pass.OTHER) & between, Pass.FORWARD, found)


def kernel_passes(host: Host, passes: Passes) -> tuple[DeviceRecords, Ints]:
    """The compute kernels, and the pass of the code that launched each."""
    kernels = host.timeline.device.rows(host.timeline.device.kind == DeviceKind.COMPUTE)
    places = host.place(kernels.launch_time, kernels.launch_thread)
    which = passes.at(places)
    unmarked = which == Pass.OTHER
    if not host.has_hook_ranges:
        which[unmarked] = Pass.FORWARD  # it has no mark of its own
    has_operators = (host.spans.kind == SpanKind.OPERATOR).any()
    which[(places < 0) | (unmarked & (kernels.in_graph > 0)) | ~has_operators] = Pass.UNSPLIT
    return kernels, which


def _recomputation(host: Host, nodes: IntervalSet, with_gradients: Mask) -> IntervalSet:
    """Inside a backward node, an operator that runs with gradients on is building a forward graph again."""
    rows = np.flatnonzero(with_gradients | host.named(f"^{marks.FORWARD}"))
    rows = rows[nodes.holds(host.start[rows])]
    excluded = host.cover(host.named(f"{_NEVER_RECOMPUTED}|^{marks.GRAPH_BUILDING_BACKWARD}"))
    rows = rows[~excluded.holds(host.start[rows])]
    # Custom Functions count only beside such an operator, since backward code often applies them itself.
    node = nodes.index_of(host.start[rows])
    recomputing_nodes = node[host.named(_FORWARD_WORK)[rows]]
    return host.cover(rows[np.isin(node, recomputing_nodes)])


def _first_claim_wins(claims: list[tuple[Pass, IntervalSet]]) -> dict[Pass, IntervalSet]:
    won: dict[Pass, list[IntervalSet]] = {}
    taken = union([])
    for which, claim in claims:
        won.setdefault(which, []).append(claim.without(taken))
        taken = union([taken, claim])
    return {which: union(pieces) for which, pieces in won.items()}
