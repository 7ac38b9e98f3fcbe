"""Adds up compute by kernel and by operator, with the floating-point operations that could be counted."""

import numpy as np

from proflaunch.analysis.causes import COPY, FLOPS, KERNEL, NO_OPERATOR, OPERATOR
from proflaunch.analysis.families import PRODUCTS, family_of
from proflaunch.analysis.intervals import IntervalSet, union
from proflaunch.analysis.parts import Pass
from proflaunch.analysis.rank.causes.nesting import Nesting, Outermost
from proflaunch.analysis.rank.causes.tally import Numbers, Tally
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import Passes
from proflaunch.traces.arrays import used
from proflaunch.traces.timeline import DeviceKind, Ints, Mask, SpanKind


def add_kernels(tally: Tally, host: Host, passes: Passes) -> None:
    """A kernel belongs, whole, to the step that launched it, and to the innermost operator around its launch."""
    timeline, device = host.timeline, host.timeline.device
    rows = np.flatnonzero(device.kind == DeviceKind.COMPUTE).astype(np.int32)
    places = host.place(device.launch_time[rows], device.launch_thread[rows])
    is_operator = (host.spans.kind == SpanKind.OPERATOR) & ~host.named("^ProfilerStep#")
    operators = host.names_at(Nesting(host, is_operator & host.enclosing(places)).innermost(places))
    product, instance = (device.product[rows], rows) if len(device.product) else _counted_around(host, places)
    del places
    step = tally.issued_in((device.start if timeline.steps_are_device_spans else device.launch_time)[rows])
    ns = device.end[rows] - device.start[rows]
    names, ids = (timeline.texts, device.type[rows]) if len(device.type) else (timeline.names, device.name[rows])
    gflop = None
    if product.any():
        gflop = _add_flops(tally, host, product, instance, _is_product(names, ids), step, ns, passes.of_records[rows])
    _add(tally, KERNEL, names, ids, step, ns, gflop, None if gflop is None else gflop > 0)
    _add(tally, OPERATOR, timeline.names, operators, step, ns, gflop, product > 0)
    copies = timeline.device.rows(timeline.device.kind == DeviceKind.MEMORY)
    step = tally.issued_in(copies.launch_time)
    tally.add(COPY, lambda name: (timeline.names[name], COPY), copies.name, step, copies.end - copies.start)


def add_operators(tally: Tally, host: Host, passes: Passes, is_operator: Mask, not_compute: IntervalSet) -> None:
    """On the host's clock an operator has its own time: without the operators that it calls, and without waits."""
    nesting = Nesting(host, is_operator)
    start, parents, count = nesting.start, nesting.parents, len(nesting.rows)
    within_parent = np.minimum(nesting.end, nesting.end[parents]) - start
    ns = nesting.end - start - np.bincount(parents + 1, within_parent, count + 1)[1:]
    threads = np.flatnonzero(np.bincount(host.spans.thread[nesting.rows])).tolist()
    paused = union([host.on_threads(not_compute, thread) for thread in threads])
    pieces = nesting.cut(paused)
    lost = np.bincount(nesting.innermost(pieces.start) + 1, pieces.end - pieces.start, len(host.spans) + 1)
    ns = (ns - lost[nesting.rows + 1]).clip(min=0)
    step = np.where((ns == 0) & paused.contains(start), -1, tally.bounds.index_of(host.spans.start[nesting.rows]))
    names, ids = host.timeline.names, host.spans.name[nesting.rows]
    product, instance = _counted_around(host, start)
    gflop = None
    if product.any():
        gflop = _add_flops(tally, host, product, instance, _is_product(names, ids), step, ns, passes.at(start))
    _add(tally, OPERATOR, names, ids, step, ns, gflop, None if gflop is None else gflop > 0)


def _add(
    tally: Tally,
    level: str,
    names: list[str],
    ids: Ints,
    step: Ints,
    ns: Numbers,
    gflop: Numbers | None,
    is_counted: Mask | None,
) -> None:
    def key_of(name: int) -> tuple[str, str]:
        return (names[name], family_of(names[name])) if name >= 0 else (NO_OPERATOR, "other")

    if gflop is None or not gflop.any():
        tally.add(level, key_of, ids, step, ns)
    else:
        tally.add(level, key_of, ids, step, ns, amount=gflop, part_ns=ns * is_counted)


def _counted_around(host: Host, places: Ints) -> tuple[Ints, Ints]:
    """Returns the product of the outermost counted operator around each place, and that operator's row."""
    if not len(host.spans.product):
        return np.zeros(len(places), np.int32), np.zeros(len(places), np.int32)
    is_counted = np.array([each.flops > 0 for each in host.timeline.products])[host.spans.product]
    rows = Outermost(host, is_counted).at(places)
    return np.r_[host.spans.product, 0][rows], rows


def _is_product(names: list[str], ids: Ints) -> Mask:
    wanted = np.zeros(len(names), np.bool_)
    present = used(ids)
    wanted[present] = [family_of(names[name]) in PRODUCTS for name in present.tolist()]
    return wanted[ids]


def _add_flops(
    tally: Tally, host: Host, product: Ints, instance: Ints, is_product: Mask, step: Ints, ns: Numbers, which: Ints
) -> Numbers:
    """Returns each event's GFLOP: an operator's are shared by time, among its products if it has any."""
    products, gflop, rows = host.timeline.products, np.zeros(len(ns)), np.flatnonzero(product)
    _, operator = np.unique(instance[rows], return_inverse=True)
    has_product = np.bincount(operator, is_product[rows]) > 0
    weight = (ns[rows] + 1) * (is_product[rows] | ~has_product[operator])
    flops = np.array([each.flops for each in products])[product[rows]]
    gflop[rows] = flops / 1e9 * weight / np.bincount(operator, weight)[operator]
    kinds = list(dict.fromkeys((each.family, each.dtype) for each in products))
    kind = np.array([kinds.index((each.family, each.dtype)) for each in products])[product[rows]]

    def key_of(number: int) -> tuple[str, ...]:
        return *kinds[number // 2], "recompute" if number % 2 else ""

    tally.add(FLOPS, key_of, 2 * kind + (which[rows] == Pass.RECOMPUTE), step[rows], ns[rows], amount=gflop[rows])
    return gflop
