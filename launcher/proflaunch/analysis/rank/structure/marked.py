"""Finds where in the model the host was at each moment, from the hook's ranges and autograd's sequence numbers."""

from collections import Counter

import numpy as np

from proflaunch.analysis.intervals import count_within
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import BACKWARD_NODE, Passes
from proflaunch.analysis.rank.structure.work import ELSEWHERE, EMBEDDING, LOSS, OTHER, RowKey
from proflaunch.runs import marks
from proflaunch.traces.timeline import Autograd, Ints, Mask

# Operators that show that a pipeline stage has the model's embedding, or its output head and loss.
_EMBEDS = "(?i)embedding|^aten::conv"
_PREDICTS = "(?i)^aten::(linear|matmul|mm|addmm)$|loss|entropy|^LinearWith"


class SegmentMap:
    """The host's location in the model over time: `locations[i]` applies from `times[i]` on."""

    def __init__(self, points: list[tuple[int, RowKey]]) -> None:
        points = [(np.iinfo(np.int64).min, ELSEWHERE), *sorted(points, key=lambda point: point[0])]
        self.times = np.array([time for time, _ in points], np.int64)
        self.locations = [location for _, location in points]

    def at(self, times: Ints) -> Ints:
        return np.searchsorted(self.times, times, side="right") - 1


def map_segments(host: Host, passes: Passes, is_pipeline: bool) -> SegmentMap:
    """Returns the map, which has only ELSEWHERE if the hook marked no layers."""
    is_layer = host.named(f"^{marks.LAYER}")
    if not is_layer.any():
        return SegmentMap([])
    in_backward = passes.backward_nodes.contains(host.start[:])
    forward = _forward_points(host, _in_order(host, is_layer & ~in_backward), is_pipeline)
    if not len(host.spans.sequence):
        return SegmentMap(forward)
    return SegmentMap(forward + _backward_points(host, SegmentMap(forward), is_layer & in_backward, in_backward))


def _in_order(host: Host, which: Mask) -> Ints:
    rows = np.flatnonzero(which)
    return rows[np.lexsort((-host.spans.end[rows], host.spans.start[rows]))]


def _segment(host: Host, row: int) -> str:
    return host.name_of(row).removeprefix(marks.PREFIX)


def _forward_points(host: Host, layers: Ints, is_pipeline: bool) -> list[tuple[int, RowKey]]:
    """Returns where the embedding, each layer and the loss start, in each of the model's forward calls."""
    start, end = host.spans.start, host.spans.end
    calls = _in_order(host, host.named(f"^{marks.FORWARD}"))
    step_starts = [step.start for step in host.timeline.steps]
    embeds, predicts = (np.sort(start[host.named(pattern)]) for pattern in (_EMBEDS, _PREDICTS))
    seen: Counter[tuple[int, str]] = Counter()
    points = []
    for call, first, stop in zip(calls, *np.searchsorted(start[layers], (start[calls], end[calls])), strict=True):
        if first == stop:
            continue
        inside = layers[first:stop].tolist()
        # An interleaved stage runs each of its chunks once for each micro-batch.
        chunk = int(np.searchsorted(step_starts, start[call], side="right")), _segment(host, inside[0])
        batch, seen[chunk] = seen[chunk], seen[chunk] + 1
        is_first = not is_pipeline or count_within(embeds, start[call], start[inside[0]])
        is_last = not is_pipeline or count_within(predicts, end[inside[-1]], end[call])
        segments = [EMBEDDING if is_first else OTHER, *(_segment(host, row) for row in inside)]
        segments.append(LOSS if is_last else OTHER)
        edges = [int(start[call]), int(start[inside[0]]), *end[inside].tolist()]
        points += [(edge, RowKey(batch, segment)) for edge, segment in zip(edges, segments, strict=True)]
    return points


def _backward_points(
    host: Host, forward: SegmentMap, recomputed_layer: Mask, in_backward: Mask
) -> list[tuple[int, RowKey]]:
    """Gives each backward node the location of the forward operator that has the same sequence number."""
    spans = host.spans
    is_node = host.named(BACKWARD_NODE)
    top_level = set(host.outermost(is_node).tolist())
    rows = _in_order(host, is_node | recomputed_layer | (spans.autograd == Autograd.FORWARD))
    # Use each span's midpoint, because a reentrant checkpoint's operator begins before its layer and ends after it.
    forward_locations = forward.at(spans.start[rows] + (spans.end[rows] - spans.start[rows]) // 2).tolist()
    # Recomputation runs on autograd's thread, which has its own sequence numbers.
    made_in_forward: dict[int, RowKey] = {}
    made_in_recompute: dict[int, RowKey] = {}
    current, points = ELSEWHERE, []
    for row, number, location in zip(rows.tolist(), spans.sequence[rows].tolist(), forward_locations, strict=True):
        if recomputed_layer[row]:
            current = current._replace(segment=_segment(host, row))
        elif is_node[row]:
            # A node with no number, such as AccumulateGrad, goes with the one before it.
            current = (made_in_forward if row in top_level else made_in_recompute).get(number, current)
        elif in_backward[row]:
            made_in_recompute[number] = current
            continue
        else:
            made_in_forward[number] = forward.locations[location]
            continue
        points.append((int(spans.start[row]), current))
        if row in top_level:
            points.append((int(spans.end[row]), ELSEWHERE))
    return points
