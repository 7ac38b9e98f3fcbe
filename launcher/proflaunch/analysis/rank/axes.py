"""Gives each collective its axis, and records the evidence for it."""

import json
import re
import shlex
from functools import cache
from typing import NamedTuple

from proflaunch.analysis.options import Options
from proflaunch.analysis.parts import UNCLASSIFIED, Pass
from proflaunch.analysis.rank import usage
from proflaunch.analysis.rank.calls import Call
from proflaunch.analysis.rules import ANY_OTHER, PURPOSES, SITE_RULES, SiteRule, group_names
from proflaunch.notices import Notice
from proflaunch.runs.record import Group
from proflaunch.traces.timeline import Timeline

INFERRED, CALL_SITE = "inferred", "call site"
_FILE_OF_FRAME = re.compile(r"([^/]+\.py)\(\d+\): ")
_TORCH = re.compile("(^|/)torch/")
_BY_KIND = Notice.of(
    "ascend_axes_by_kind",
    "the capture has no table of groups, so axes are inferred from each collective's kind and --dims (a degree "
    "not given counts as 1), and a tensor-parallel all-reduce would count as data-parallel. A run through proflaunch "
    "records the groups.",
)


class Attribution(NamedTuple):
    """A collective's wait column, its label in reports, and the source that gave the axis."""

    column: str
    label: str
    evidence: str  # user map, group name, call site, inferred or none


def classify(calls: list[Call], timeline: Timeline, options: Options, has_backward: bool) -> list[Attribution]:
    classifier = _AxisClassifier(calls, timeline, options, has_backward)
    attributions: dict[object, Attribution] = {}
    found = []
    for call in calls:
        size = None if call.nbytes is None else call.is_small
        key = (call.kind, call.group, size, call.within, call.around, call.frames)
        if key not in attributions:
            attributions[key] = classifier.attribute(call)
        found.append(attributions[key])
    if classifier.inferred_by_kind:
        timeline.warnings.append(_BY_KIND)
    unknown = [call for call, each in zip(calls, found, strict=True) if each.column == UNCLASSIFIED]
    if notice := _rule_for_broadcasts(unknown):
        timeline.warnings.append(notice)
    return found


def _rule_for_broadcasts(unclassified: list[Call]) -> Notice | None:
    """Gives the rule to type where parameters are broadcast, since a broadcast's axis is never inferred."""
    calls = (call for call in unclassified if call.kind == "broadcast" and not call.is_small)
    frames = next((call.frames for call in calls if usage.moves_parameters(call)), ())
    own = (match[1] for frame in frames if (match := _FILE_OF_FRAME.search(frame)) and not _TORCH.search(frame))
    if (file := next(own, None)) is None:
        return None
    rule = f"sites: [{{contains: {json.dumps(file, ensure_ascii=False)}, axis: op, kinds: [broadcast]}}]"
    return Notice.of(
        "parameters_broadcast",
        f"{file} broadcasts parameters. If each rank updates only a share of them, as in ZeRO, that is op_wait. "
        f"To count it so, run: echo {shlex.quote(rule)} > rules.yaml and then add --rules rules.yaml to "
        "proflaunch analyze, or analysis.rules=rules.yaml at launch.",
    )


class _AxisClassifier:
    def __init__(self, calls: list[Call], timeline: Timeline, options: Options, has_backward: bool) -> None:
        self._groups = timeline.groups
        self._user_map = options.groups
        self._rules = (*options.site_rules, *SITE_RULES)
        self._rules_matching = cache(lambda frame: [rule for rule in self._rules if rule.matches(frame)])
        self._has_backward = has_backward
        self._dims = dims = timeline.stated_dims | options.dims
        self._has_no_group_table = timeline.axes_by_kind
        self.inferred_by_kind = False
        self._degrees = dims if usage.degrees_are_complete(dims, timeline.world_size) else None
        self._usage = usage.usage_by_group(calls, timeline.groups)

    def attribute(self, call: Call) -> Attribution:
        """Returns the first axis given by the user's map, the group's name, the call site or inference."""
        group = self._groups.get(call.group or "") or Group(call.group or "")
        kind = (call.kind or "unknown").replace("_", "-")
        for name in (group.name, *group.labels, *(label.removeprefix("mesh_") for label in group.labels)):
            if column := self._column(self._user_map.get(name), call):
                return Attribution(column, f"{kind} on {name}", "user map")
        by_site = self._by_call_site(call)
        if by_site and by_site[0].overrides_name:
            return by_site[1]
        if by_name := self._by_group_name(call, group, kind):
            return by_name
        if by_site:
            return by_site[1]
        if self._has_no_group_table and not group.ranks:
            return self._by_kind(call)
        by_degrees = usage.purpose_by_degrees(call, self._degrees, len(group.ranks)) if self._degrees else None
        purpose = by_degrees or usage.purpose_by_usage(call, self._usage[call.group], self._has_backward)
        if column := self._column(purpose, call):
            return Attribution(column, f"{'small ' if call.is_small else ''}{kind}", INFERRED)
        return Attribution(UNCLASSIFIED, kind, "none")

    def _by_kind(self, call: Call) -> Attribution:
        self.inferred_by_kind = True
        axis, label = usage.axis_by_kind(call.kind, self._dims)
        return Attribution(f"{axis}_wait", label, INFERRED) if axis else Attribution(UNCLASSIFIED, label, "none")

    def _by_group_name(self, call: Call, group: Group, kind: str) -> Attribution | None:
        """Uses the group's names only if they agree on one axis. The world group often has several names."""
        columns = {
            column: label.removeprefix("mesh_")
            for label in group.labels
            for row in group_names([label])
            if (column := self._column(row.purpose, call))
        }
        if len(columns) != 1:
            return None
        ((column, label),) = columns.items()
        return Attribution(column, f"{kind} on {label}", "group name")

    def _by_call_site(self, call: Call) -> tuple[SiteRule, Attribution] | None:
        for frame in call.frames:
            for rule in self._rules_matching(frame):
                if rule.is_kernel and frame != call.frames[0]:
                    continue
                if (not rule.kinds or call.kind in rule.kinds) and (column := self._column(rule.purpose, call)):
                    return rule, Attribution(column, rule.label, CALL_SITE)
        return None

    def _column(self, purpose: str | None, call: Call) -> str | None:
        if purpose is None:
            return None
        axes = PURPOSES[purpose]
        axis = axes.get(call.kind or ANY_OTHER, axes[ANY_OTHER])
        if purpose == "data" and axis == "op" and call.is_small:
            axis = "dp"  # a trainer gathering its metrics
        elif purpose == "tensor" and axis == "sp" and not self._usage[call.group].scatters:
            axis = "mp"  # sequence parallelism would also reduce-scatter, so this gathers a layer's output
        elif purpose in ("context", "expert") and call.around == Pass.FORWARD and not call.is_small:
            axis = axes[ANY_OTHER]  # a reduction here is of activations, not gradients
        return f"{axis}_wait" if axis else None
