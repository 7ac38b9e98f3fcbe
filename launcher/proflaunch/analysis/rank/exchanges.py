"""Lists a rank's collectives by step and group, so that they can be matched across ranks without a common clock."""

from proflaunch.analysis.parts import UNCLASSIFIED
from proflaunch.analysis.rank.calls import Call
from proflaunch.analysis.rank.step_parts import NS_PER_MS, AttributedCalls, calls_by_step
from proflaunch.analysis.rules import POINT_TO_POINT, SHARDING
from proflaunch.analysis.summaries import Exchanges, Step
from proflaunch.traces.collective_names import bus_factor
from proflaunch.traces.timeline import StepMark, Timeline

# No rank can finish these before every rank has started them. That is not true of a broadcast or a send.
_SYNCHRONISING = ("all_reduce", "all_to_all", "barrier", *SHARDING)


def add_exchanges(
    steps: list[Step], step_spans: list[StepMark], attributed: AttributedCalls, timeline: Timeline
) -> None:
    for step, calls in zip(steps, calls_by_step(step_spans, attributed), strict=True):
        by_group: dict[tuple[str | None, bool], Exchanges] = {}
        for call, attribution in calls:
            if call.kind and call.issued and _has_group(call, timeline):
                # Collectives that were laid out from totals are not in their real order.
                key = call.group, call.kind in _SYNCHRONISING and not timeline.apportioned
                exchanges = by_group.get(key) or by_group.setdefault(key, _empty(call.group, timeline))
                exchanges.columns.append(attribution.column)
                exchanges.kinds.append(call.kind)
                exchanges.ms.append(call.length / NS_PER_MS)
                exchanges.elapsed_ms.append((call.elapsed_ns or call.done - call.time) / NS_PER_MS)
                exchanges.nbytes.append(buffer_bytes(call, timeline))
                if timeline.is_ascend and not exchanges.size:
                    exchanges.sent_bytes.append(call.nbytes or 0)
        for (_, is_matched), exchanges in by_group.items():
            if exchanges.size != 1:
                (step.exchanges if is_matched else step.other_exchanges).append(exchanges)


def buffer_bytes(call: Call, timeline: Timeline) -> int:
    """Returns the size of the call's larger buffer, or 0 if that is unknown."""
    if not (timeline.is_ascend and call.nbytes) or call.kind in POINT_TO_POINT:
        return call.nbytes or 0
    # Ascend records what the rank sent. In a broadcast that depends on the rank's position, and says nothing.
    size = _empty(call.group, timeline).size or 0
    return round(call.nbytes / bus_factor(str(call.kind), size)) if size > 1 and call.kind in _SYNCHRONISING else 0


def shared_group(call: Call, timeline: Timeline) -> str | None:
    """Returns the name of the call's group, the same on all its ranks, or None if the call cannot be matched."""
    can_match = call.kind in _SYNCHRONISING and call.issued and _has_group(call, timeline)
    return _empty(call.group, timeline).group if can_match else None


def coordinates(timeline: Timeline, attributed: AttributedCalls) -> dict[str, int]:
    """Returns the rank's index in its process group, for each axis that has large collectives."""
    found: dict[str, int] = {}
    for name, column in dict.fromkeys(
        (call.group, attribution.column) for call, attribution in attributed if not call.is_small
    ):
        ranks = timeline.groups[name].ranks if name in timeline.groups else []
        if column != UNCLASSIFIED and len(ranks) > 1 and timeline.rank in ranks:
            found.setdefault(column.removesuffix("_wait"), ranks.index(timeline.rank))
    return found


def group_key(name: str, ranks: list[int]) -> str:
    """Returns a key that tells a group from others of the same name, if its ranks are known."""
    return f"{name}@{ranks[0]}" if ranks else name


def _has_group(call: Call, timeline: Timeline) -> bool:
    return call.group is not None or len(timeline.groups) <= 1


def _empty(name: str | None, timeline: Timeline) -> Exchanges:
    if name is None:
        return Exchanges("world", timeline.world_size)
    ranks = timeline.groups[name].ranks if name in timeline.groups else []
    return Exchanges(group_key(name, ranks), len(ranks) or timeline.group_sizes.get(name))
