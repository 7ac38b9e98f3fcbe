"""Finds communication among the kernels that a reader took for compute: by name, or by the user's rules."""

import re
from dataclasses import replace

import numpy as np

from proflaunch.analysis.families import PRODUCTS, family_of
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.step_parts import NS_PER_MS, bounds
from proflaunch.analysis.summaries import KernelTimes, Step
from proflaunch.traces.collective_names import function_name, is_communication_kernel
from proflaunch.traces.timeline import DeviceKind, DeviceRecords, StepMark, Timeline

_NEVER_WAITS = re.compile(r"at::native|at_cuda_detail|cudnn|^triton_(poi|red|per|tem)_")
_MOST_KEPT = 16  # kernels in a step, so that a rank's summary stays small


def with_communication(timeline: Timeline, options: Options) -> DeviceRecords:
    """Returns the device's records with those kernels as communication.

    This follows the reading, since an Ascend capture is first checked against totals that count them as compute.
    """
    device, patterns = timeline.device, [re.compile(rule.pattern) for rule in options.site_rules if rule.is_kernel]
    communicates = np.zeros(len(timeline.names), np.bool_)
    for number in np.flatnonzero(np.bincount(device.name)).tolist():
        name = timeline.names[number]
        communicates[number] = is_communication_kernel(name) or any(each.search(name) for each in patterns)
    rows = communicates[device.name] & (device.kind == DeviceKind.COMPUTE)
    return replace(device, kind=np.where(rows, np.int8(DeviceKind.COMMUNICATION), device.kind))


def add_unknown_kernels(steps: list[Step], step_spans: list[StepMark], timeline: Timeline) -> None:
    """Keeps the times of each step's longest kernels that might be waits, for job/waiting_kernels.py to compare."""
    if timeline.apportioned or timeline.world_size == 1:
        return
    device, functions = timeline.device, {"": 0}
    function = np.zeros(len(timeline.names), np.int32)
    for number in np.flatnonzero(np.bincount(device.name)).tolist():
        name = function_name(timeline.names[number])
        if not _NEVER_WAITS.search(name) and family_of(name) not in PRODUCTS:
            function[number] = functions.setdefault(name, len(functions))
    rows = np.flatnonzero((function[device.name] > 0) & (device.kind == DeviceKind.COMPUTE))
    rows = rows[np.argsort(device.start[rows], kind="stable")]
    names, (firsts, lasts) = list(functions), np.searchsorted(device.start[rows], bounds(step_spans))
    for step, span, first, last in zip(steps, step_spans, firsts, lasts, strict=True):
        inside = rows[first:last]
        ids, start, end = function[device.name[inside]], device.start[inside], device.end[inside]
        calls, ns, until_end = np.bincount(ids), np.bincount(ids, end - start), np.bincount(ids, span.end - end)
        for each in np.argsort(-ns, kind="stable")[:_MOST_KEPT].tolist():
            if count := int(calls[each]):
                times = (round(float(value) / NS_PER_MS, 4) for value in (ns[each], until_end[each] / count))
                step.unknown_kernels[names[each]] = KernelTimes(count, *times)
