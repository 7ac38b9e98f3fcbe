"""Warnings about waits that a rank's trace cannot show, and about user rules that matched nothing."""

import re
from collections.abc import Iterator

from proflaunch.accelerators import ACCELERATORS
from proflaunch.analysis.intervals import IntervalSet, cover, length_within
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.communication_kernels import kernel_names
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.step_parts import NS_PER_MS, AttributedCalls, bounds
from proflaunch.analysis.rules import COMPUTES, DDP_REDUCER, SHARDING
from proflaunch.errors import first_few
from proflaunch.notices import Notice
from proflaunch.traces.timeline import KERNEL_LAUNCH, DeviceKind, StepMark, Timeline, matching_names

_DEVICE_LIBRARIES = ("nccl", "hccl", "xccl", "cncl", "mccl")
_DEVICE_BACKEND = re.compile("|".join(_DEVICE_LIBRARIES))
# Launches on any device, and operators that have no form for the CPU.
_ON_A_DEVICE = re.compile(
    rf"{KERNEL_LAUNCH.pattern}|^[a-z]+\w*(LaunchKernel|KernelLaunch|InvokeKernel)\w*$|^runFunction - "
    r"|^aten::(cudnn_(conv|batch_norm)|miopen_|_(flash|efficient|cudnn)_attention_)"
)
_MUST_BE_AWAITED = ("all_reduce", "all_to_all", "recv", *SHARDING)
_COLLECTIVE_CALL = "^(nccl:|xccl:|record_param_comms)"  # not MTIA's hccl:, which stays open until the wait
_TORCH_KERNEL = re.compile("at::native")
_NOTABLE_SHARE = 0.02
_HOST_ONLY = Notice.of(
    "host_only_trace",
    "the job runs on an accelerator, but the trace has no kernels, so it shows neither "
    "the waits nor the device's compute and idle time. Record device activity too.",
)
_NO_STACKS = Notice.of(
    "waits_invisible",
    "on gloo, waits are recorded only with stacks on, so waiting is counted as idle. "
    "Record with with_stack=True, or run the job through proflaunch.",
)
_NO_COLLECTIVE_KERNELS = Notice.of(
    "waits_invisible",
    "the host issued collectives, but no kernel is from a known communication library, as happens with gloo. "
    "Waiting is therefore counted as idle or compute.",
)


def host_warnings(host: Host) -> Iterator[Notice]:
    """Yields warnings for a trace with no kernels. A partial warning means that the trace shows no waits at all."""
    timeline, used = host.timeline, _libraries_used(host.timeline)
    has_device_backend = _DEVICE_BACKEND.search(timeline.backend or "") and "gloo" not in used
    record = timeline.record
    if timeline.unread_ms and not any(each.code == "ascend_trace_alone" for each in timeline.warnings):
        yield _unread(timeline, "These times are the host's, and show neither the device's work nor the waits.")
    elif record and record.unrecorded_device:
        message = (
            f"the job runs on {record.unrecorded_device}, which was not recorded, so these times are the host's, "
            "and show neither the waits nor the device's compute and idle time."
        )
        yield Notice.of("host_only_trace", message)
    elif (
        used.intersection(_DEVICE_LIBRARIES)
        or has_device_backend
        or (record and record.device in ACCELERATORS)
        or any(map(_ON_A_DEVICE.search, timeline.names))
    ):
        yield _HOST_ONLY
    elif used and not (host.has_hook_ranges or host.has_frames):
        yield _NO_STACKS


def device_warnings(host: Host, attributed: AttributedCalls, step_spans: list[StepMark]) -> Iterator[Notice]:
    """Yields the same for a trace with kernels, where only known communication kernels count as waits."""
    timeline, used, steps = host.timeline, _libraries_used(host.timeline), bounds(step_spans)
    length = max(1, int((steps.end - steps.start).sum()))
    if sum(timeline.unread_ms.values()) * NS_PER_MS > _NOTABLE_SHARE * length:
        yield _unread(timeline, "Their time counts as idle.")
    unseen = _idle_on_gloo(host), _unknown_kernels(host)
    on_gloo, unknown = (length_within(each, *steps).sum() / length for each in unseen)
    is_notable = max(on_gloo, unknown) > _NOTABLE_SHARE or (used and "gloo" not in used)
    if not attributed and (timeline.world_size or 1) > 1 and is_notable:
        yield _NO_COLLECTIVE_KERNELS
        return
    if on_gloo > _NOTABLE_SHARE:
        message = f"for {on_gloo:.0%} of the step the device waited for collectives on gloo. That counts as idle."
        yield Notice.of("wait_unseen", message)
    if unknown > _NOTABLE_SHARE:
        message = f"for {unknown:.0%} of the step collectives ran unrecognized kernels. That counts as compute."
        message += " To count it as a wait, list them under `kernels` in a rules file (--rules)."
        yield Notice.of("wait_unseen", message)


def has_unseen_waits(warnings: list[Notice]) -> bool:
    return any(notice.code == "wait_unseen" for notice in warnings)


def _unread(timeline: Timeline, effect: str) -> Notice:
    categories = first_few([name[:40] for name in sorted(timeline.unread_ms)])
    message = f"the trace has device records of a kind that proflaunch does not read ({categories}). {effect}"
    return Notice.of("device_unread", message)


def _libraries_used(timeline: Timeline) -> set[str]:
    prefixes = ("gloo:", "c10d::", *(f"{name}:" for name in _DEVICE_LIBRARIES))
    return {name.partition(":")[0] for name in timeline.names if name.startswith(prefixes)}


def _idle_on_gloo(host: Host) -> IntervalSet:
    in_flight, device = host.times(host.cover(host.named("^gloo:"))), host.timeline.device
    return in_flight.without(cover(device.start, device.end)) if len(in_flight.start) else in_flight


def _unknown_kernels(host: Host) -> IntervalSet:
    """Returns when collectives ran kernels that are neither known communication kernels nor torch's own copies."""
    calls, device = host.cover(host.named(_COLLECTIVE_CALL)), host.timeline.device
    if not len(calls.start):
        return calls
    rows = calls.contains(host.place(device.launch_time, device.launch_thread)) & (device.kind == DeviceKind.COMPUTE)
    rows &= ~matching_names(host.timeline.names, _TORCH_KERNEL)[device.name]
    return cover(device.start[rows], device.end[rows])


def warn_of_unseen_waits(timeline: Timeline, attributed: AttributedCalls, step_spans: list[StepMark]) -> None:
    # Calls in the last step are skipped, because their wait may come after the recording ends.
    kinds = {
        call.kind
        for call, _ in attributed
        if call.kind in _MUST_BE_AWAITED and not call.waits and call.time < step_spans[-1].start
        if DDP_REDUCER not in call.frames
    }
    if kinds:
        message = (
            f"no wait was seen for some {' and '.join(sorted(kinds))} calls. If the script polls is_completed() "
            "or waits on another thread, that time counts as idle."
        )
        timeline.warnings.append(Notice.of("wait_unseen", message))


def warn_of_unused_rules(timeline: Timeline, options: Options, attributed: AttributedCalls) -> None:
    known = {name for group in timeline.groups.values() for name in (group.name, *group.labels)}
    labels = {attribution.label for _, attribution in attributed}
    unused = [name for name in options.groups if not {name, f"mesh_{name}"} & known]
    for rule in options.site_rules:
        if rule.purpose == COMPUTES and any(re.search(rule.pattern, name) for name in kernel_names(timeline).values()):
            labels.add(rule.label)
    unused += [rule.label for rule in options.site_rules if rule.label not in labels]
    if unused:
        timeline.warnings.append(Notice.of("rule_unused", f"these rules matched nothing: {', '.join(unused)}."))
