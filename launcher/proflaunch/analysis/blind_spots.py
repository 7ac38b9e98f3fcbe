"""Warnings for what a rank's trace cannot show."""

import re

from proflaunch.analysis.host import Host
from proflaunch.analysis.options import Options
from proflaunch.analysis.rules import DDP_REDUCER, SHARDING
from proflaunch.analysis.step_parts import Judged
from proflaunch.errors import Notice
from proflaunch.traces.timeline import StepMark, Timeline

_DEVICE_BACKEND = re.compile("nccl|hccl|xccl")
_MUST_BE_AWAITED = ("all_reduce", "all_to_all", "recv", *SHARDING)


def check_host_waits(host: Host) -> bool:
    """Whether a trace with no device records shows the time spent waiting. Warns if not."""
    timeline = host.timeline
    used = {name.partition(":")[0] for name in timeline.names if name.startswith(("gloo:", "nccl:", "c10d::"))}
    on_accelerator = _DEVICE_BACKEND.search(timeline.backend or "") and "gloo" not in used
    if "nccl" in used or on_accelerator:
        code = "host_only_trace"
        message = (
            "the job communicates on an accelerator, but the trace has no device records, so it shows neither "
            "the waits nor the device's compute and idle time. Record device activity too."
        )
    elif used and not (host.has_hook_ranges or host.has_frames):
        code = "waits_invisible"
        message = (
            "on gloo a wait leaves no event unless stacks are on, so waiting counts as idle here. "
            "Record with with_stack=True, or run the job through proflaunch."
        )
    else:
        return True
    timeline.warnings.append(Notice(code, message, partial=True))
    return False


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
