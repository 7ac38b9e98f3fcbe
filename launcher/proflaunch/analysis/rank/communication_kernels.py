"""Finds communication among the kernels that a reader took for compute: by name, or by the user's rules."""

import json
import re
from dataclasses import replace

import numpy as np

from proflaunch.analysis.families import PRODUCTS, family_of
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.step_parts import NS_PER_MS, bounds
from proflaunch.analysis.rules import COMPUTES, SiteRule
from proflaunch.analysis.summaries import KernelTimes, Step
from proflaunch.errors import first_few
from proflaunch.notices import Notice
from proflaunch.traces.arrays import used
from proflaunch.traces.collective_names import (
    function_name,
    is_communication_kernel,
    is_named_for_collective,
    is_of_known_library,
)
from proflaunch.traces.timeline import DeviceKind, DeviceRecords, Ints, StepMark, Timeline

_NEVER_WAITS = re.compile(r"at::native|at_cuda_detail|cudnn|^triton_(poi|red|per|tem)_")
_MOST_KEPT = 16  # kernels in a step, so that a rank's summary stays small
_MOST_CALLS_KEPT = 32  # of each, for the same reason
_NOTABLE_SHARE = 0.02


def kernel_names(timeline: Timeline) -> dict[int, str]:
    return {number: timeline.names[number] for number in used(timeline.device.name).tolist()}


def _rule_for(name: str, options: Options) -> SiteRule | None:
    return next((rule for rule in options.site_rules if rule.is_kernel and rule.matches(name)), None)


def with_communication(timeline: Timeline, options: Options) -> DeviceRecords:
    """Returns the device's records with those kernels as communication, and warns of those that are a guess.

    This follows the reading, since an Ascend capture is first checked against totals that count them as compute.
    """
    device = timeline.device
    communicates, computes, guessed = np.zeros((3, len(timeline.names)), np.bool_)
    for number, name in kernel_names(timeline).items():
        if rule := _rule_for(name, options):
            (computes if rule.purpose == COMPUTES else communicates)[number] = True
        elif is_communication_kernel(name):
            is_known = is_of_known_library(name)
            communicates[number] = is_known or timeline.world_size != 1
            guessed[number] = communicates[number] and not is_known
    is_compute = device.kind == DeviceKind.COMPUTE
    _warn_of_guesses(timeline, np.flatnonzero(guessed[device.name] & is_compute))
    kind = np.where(communicates[device.name] & is_compute, np.int8(DeviceKind.COMMUNICATION), device.kind)
    kind[computes[device.name] & (kind == DeviceKind.COMMUNICATION)] = DeviceKind.COMPUTE
    return replace(device, kind=kind)


def _warn_of_guesses(timeline: Timeline, rows: Ints) -> None:
    device = timeline.device
    if not len(rows) or (device.end - device.start)[rows].sum() <= _NOTABLE_SHARE * (device.end - device.start).sum():
        return
    names = sorted({function_name(timeline.names[number]) for number in used(device.name[rows]).tolist()})
    text = json.dumps(names[0].rpartition("::")[2])
    message = (
        f"these kernels count as communication only because of their names: {first_few(names)}. To confirm that, "
        "give each its axis in a rules file (--rules). If one does not communicate, say so there, as in: "
        f"kernels: [{{contains: {text}, axis: compute}}]"
    )
    timeline.warnings.append(Notice.of("kernel_guessed", message))


def _may_wait(name: str) -> bool:
    return not _NEVER_WAITS.search(name) and (family_of(name) not in PRODUCTS or is_named_for_collective(name))


def add_unknown_kernels(steps: list[Step], step_spans: list[StepMark], timeline: Timeline, options: Options) -> None:
    """Keeps the times of each step's longest kernels that might be waits, for job/waiting_kernels.py to compare."""
    if timeline.apportioned or timeline.world_size == 1:
        return
    device, functions = timeline.device, {"": 0}
    function = np.zeros(len(timeline.names), np.int32)
    for number, kernel in kernel_names(timeline).items():
        if _may_wait(name := function_name(kernel)) and not _rule_for(kernel, options):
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
                ms, ms_before_end = _in_ms(np.array([ns[each], until_end[each] / count]))
                step.unknown_kernels[names[each]] = times = KernelTimes(count, ms, ms_before_end)
                if count > 1 and ms > _NOTABLE_SHARE * step.time:
                    kept = np.flatnonzero(ids == each)[:_MOST_CALLS_KEPT]
                    times.first_calls = list(
                        zip(_in_ms(end[kept] - start[kept]), _in_ms(span.end - end[kept]), strict=True)
                    )


def _in_ms(ns: Ints) -> list[float]:
    return [round(each / NS_PER_MS, 4) for each in ns.tolist()]
