"""Assigns each operator or kernel to its row: a micro-batch, a segment of the model and a phase."""

import numpy as np

from proflaunch.analysis.intervals import IntervalSet, joined, length_within, overlaps
from proflaunch.analysis.parts import COMPUTE
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import Passes
from proflaunch.analysis.rank.step_parts import AttributedCalls, Priority
from proflaunch.analysis.rank.structure.inferred import PIPELINE_TRANSFER, infer_points, letter_of
from proflaunch.analysis.rank.structure.marked import SegmentMap
from proflaunch.analysis.rank.structure.work import ELSEWHERE, Operators, Pieces, Work, with_passes
from proflaunch.traces.timeline import DeviceKind, DeviceRecords, Interner, Ints, Timeline

# Any library's operators, but not the ranges that autograd, c10d and the hook put around them.
_OPERATOR = r"^(?!autograd::|torch::autograd|_?c10d|proflaunch::)\w+::|^## Call CompiledFxGraph"


def place_host_work(host: Host, passes: Passes, segments: SegmentMap, compute: Priority, busy: IntervalSet) -> Work:
    """Assigns host operators to rows. `busy` is the compute time: the operators without the waits inside them."""
    keys = Interner()
    sets = [compute.get(part, IntervalSet(joined([]), joined([]))) for part in COMPUTE]
    pass_of = np.repeat(np.arange(len(sets)), [len(each.start) for each in sets])
    cell_end = np.r_[segments.times[1:], np.iinfo(np.int64).max]
    start, end = joined([each.start for each in sets]), joined([each.end for each in sets])
    start, end, source, location = overlaps(start, end, segments.times, cell_end)
    kept = end > start
    start, end = start[kept], end[kept]
    rows = with_passes(keys, segments.locations, location[kept], pass_of[source[kept]])
    found = host.outermost(host.named(_OPERATOR))
    spans = host.spans.rows(found)
    operators = Operators(
        spans.start,
        spans.end,
        spans.name,
        with_passes(keys, segments.locations, segments.at(spans.start), passes.at(host.start[found])),
        _as_texts(host.timeline, spans.name),
        spans.shapes,
        length_within(busy, spans.start, spans.end),
    )
    return Work(list(keys), Pieces(start, end, rows, rows, start), operators.rows(operators.length > 0))


def place_kernels(host: Host, segments: SegmentMap, kernels: DeviceRecords, pass_of: Ints) -> Work:
    """Assigns each kernel to the row that the host was in when it launched the kernel."""
    keys = Interner()
    rows = with_passes(keys, segments.locations, segments.at(kernels.launch_time), pass_of)
    # Use the operator's start as the host time, since it allocates its output before it launches any kernel.
    found = host.outermost(host.named(_OPERATOR))
    launcher = IntervalSet(host.start[found], host.end[found]).index_of(
        host.place(kernels.launch_time, kernels.launch_thread)
    )
    spans = host.spans.rows(found)
    host_time = np.where(launcher >= 0, np.r_[spans.start, 0][launcher], kernels.launch_time)
    if not len(kernels.type):
        kernels.type = np.r_[_as_texts(host.timeline, spans.name), 0][launcher]
        kernels.shapes = np.r_[spans.shapes, 0][launcher] if len(spans.shapes) else kernels.shapes
    return _kernel_work(keys, kernels, rows, host_time if (kernels.launch_thread >= 0).any() else joined([]))


def infer_work(timeline: Timeline, steps: IntervalSet, attributed: AttributedCalls, is_last_stage: bool) -> Work | None:
    """Assigns kernels to rows by their repeating pattern, for a trace with no marks. None if it finds no layers."""
    device = timeline.device
    transfers = [call.time for call, attribution in attributed if attribution.column == "pp_wait"]
    is_transfer = (device.kind == DeviceKind.COMMUNICATION) & np.isin(device.start, transfers)
    chosen = np.flatnonzero((device.kind == DeviceKind.COMPUTE) | is_transfer)
    chosen = chosen[np.argsort(device.start[chosen], kind="stable")]
    types = np.flatnonzero(np.bincount(device.type[chosen]))
    letter = np.zeros(len(timeline.texts), "S1")
    letter[types] = [letter_of(timeline.texts[each]) for each in types.tolist()]
    letters = np.where(is_transfer[chosen], PIPELINE_TRANSFER.encode(), letter[device.type[chosen]]).tobytes().decode()
    keys = Interner({ELSEWHERE: 0})
    rows = np.zeros(len(chosen), np.int64)
    for first, stop in np.searchsorted(device.start[chosen], steps).T.tolist():
        if (points := infer_points(letters[first:stop], is_last_stage)) is None:
            return None
        edges = np.maximum.accumulate([*(position for position, _ in points), stop - first])
        rows[first:stop] = np.repeat([keys[key] for _, key in points], np.diff(edges))
    computes = ~is_transfer[chosen]
    host_time = _host_times(letters, timeline)
    work = _kernel_work(keys, device.rows(chosen[computes]), rows[computes], host_time[computes[: len(host_time)]])
    work.inferred = True
    return work


def _host_times(letters: str, timeline: Timeline) -> Ints:
    """Estimates each kernel's host time from the norms' allocations: the host runs ahead, but in the same order."""
    memory = timeline.memory
    if not memory or not len(memory.time):
        return joined([])
    codes = np.frombuffer(letters.encode(), "S1")
    positions: list[Ints] = [np.array([-1, len(letters)])]
    times: list[Ints] = [memory.time[[0, -1]] + (-1, 1)]
    for code, allocations in ((b"n", memory.norm_allocations), (b"N", memory.norm_gradient_allocations)):
        norms = np.flatnonzero(codes == code)
        if not len(norms) or not len(allocations) or len(allocations) % len(norms):
            return joined([])
        positions.append(norms)
        times.append(allocations[:: len(allocations) // len(norms)])
    order, origin = np.argsort(joined(positions)), memory.time[0]
    offsets = np.interp(np.arange(len(letters)), joined(positions)[order], joined(times)[order] - origin)
    return np.asarray(origin + offsets.astype(np.int64))


def _kernel_work(keys: Interner, kernels: DeviceRecords, rows: Ints, host_time: Ints) -> Work:
    start, end = kernels.start, kernels.end
    operators = Operators(start, end, kernels.name, rows, kernels.type, kernels.shapes, end - start)
    return Work(list(keys), Pieces(start, end, rows, rows, host_time), operators)


def _as_texts(timeline: Timeline, names: Ints) -> Ints:
    """Appends these names to `timeline.texts`, and returns their indices there."""
    distinct, which = np.unique(names, return_inverse=True)
    first = len(timeline.texts)
    timeline.texts += [timeline.names[each] for each in distinct.tolist()]
    return first + which
