"""Warnings for what a rank's trace cannot show."""

import re

from proflaunch.analysis.host import Host
from proflaunch.analysis.intervals import cover, length_within
from proflaunch.analysis.options import Options
from proflaunch.analysis.rules import DDP_REDUCER, SHARDING
from proflaunch.analysis.step_parts import Judged, bounds
from proflaunch.errors import Notice
from proflaunch.traces.timeline import KERNEL_LAUNCH, StepMark, Timeline

_DEVICE_BACKEND = re.compile("nccl|hccl|xccl")
_MUST_BE_AWAITED = ("all_reduce", "all_to_all", "recv", *SHARDING)
_NOTABLE_SHARE = 0.02
_HOST_ONLY = Notice(
    "host_only_trace",
    "the job runs on an accelerator, but the trace has no kernels, so it shows neither "
    "the waits nor the device's compute and idle time. Record device activity too.",
    partial=True,
)
_NO_STACKS = Notice(
    "waits_invisible",
    "on gloo a wait leaves no event unless stacks are on, so waiting counts as idle here. "
    "Record with with_stack=True, or run the job through proflaunch.",
    partial=True,
)
_NO_COLLECTIVE_KERNELS = Notice(
    "waits_invisible",
    "the host issued collectives, but no kernel is of a communication library that we know, as with gloo. "
    "So waiting counts as idle or compute here.",
    partial=True,
)


def why_waits_are_invisible(host: Host, judged: Judged) -> Notice | None:
    timeline = host.timeline
    used = {name.partition(":")[0] for name in timeline.names if name.startswith(("gloo:", "nccl:", "c10d::"))}
    if len(timeline.device):
        return _NO_COLLECTIVE_KERNELS if used and not judged and (timeline.world_size or 1) > 1 else None
    has_device_backend = _DEVICE_BACKEND.search(timeline.backend or "") and "gloo" not in used
    if "nccl" in used or has_device_backend or any(map(KERNEL_LAUNCH.search, timeline.names)):
        return _HOST_ONLY
    return _NO_STACKS if used and not (host.has_hook_ranges or host.has_frames) else None


def notice_host_collectives(host: Host, windows: list[StepMark]) -> None:
    """On a device's clock only its own collectives are waits."""
    in_flight, device, steps = host.times(host.cover(host.named("^gloo:"))), host.timeline.device, bounds(windows)
    if not len(in_flight.start):
        return
    idle_ns = length_within(in_flight.without(cover(device.start, device.end)), *steps).sum()
    if (share := idle_ns / max(1, (steps.end - steps.start).sum())) > _NOTABLE_SHARE:
        message = f"for {share:.0%} of the step the device stood still during collectives on gloo. That counts as idle."
        host.timeline.warnings.append(Notice("wait_unseen", message))


def notice_unseen_waits(timeline: Timeline, judged: Judged, windows: list[StepMark]) -> None:
    # One issued in the last step may rightly be waited for after the window.
    kinds = {
        call.kind
        for call, _ in judged
        if call.kind in _MUST_BE_AWAITED and not call.waits and call.time < windows[-1].start
        if DDP_REDUCER not in call.frames
    }
    if kinds:
        message = (
            f"no wait was seen for some {' and '.join(sorted(kinds))} calls. If the script polls is_completed() "
            "or waits on another thread, that time counts as idle."
        )
        timeline.warnings.append(Notice("wait_unseen", message))


def notice_unused_rules(timeline: Timeline, options: Options, judged: Judged) -> None:
    known = {name for group in timeline.groups.values() for name in (group.name, *group.labels)}
    labels = {verdict.label for _, verdict in judged}
    unused = [name for name in options.groups if not {name, f"mesh_{name}"} & known]
    unused += [rule.label for rule in options.site_rules if rule.label not in labels]
    if unused:
        timeline.warnings.append(Notice("rule_unused", f"these rules matched nothing: {', '.join(unused)}."))
