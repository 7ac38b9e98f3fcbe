"""Maps a collective's communicator id to its process group, and reads the parallel degrees in the metadata."""

from collections import defaultdict
from functools import cache, cached_property

import msgspec

from proflaunch.notices import Notice
from proflaunch.runs.record import Group
from proflaunch.traces.ascend.operators import Operator, split_name
from proflaunch.traces.collective_names import kind_of
from proflaunch.traces.timeline import Collective, Timeline

_NAME_PREFIX = "group_name_"  # followed by torch's name for the group
_WORLD = "default_group"
_DEGREES = {
    "data_parallel_size": "DP",
    "tensor_model_parallel_size": "MP",
    "pipeline_model_parallel_size": "PP",
    "context_parallel_size": "CP",
    "expert_model_parallel_size": "EP",
}


class _GroupInfo(msgspec.Struct):
    group_name: str = ""
    global_ranks: list[int] = []


class Metadata(msgspec.Struct):
    parallel_group_info: dict[str, _GroupInfo] = {}
    distributed_args: dict[str, object] = {}

    def number(self, argument: str) -> int | None:
        value = self.distributed_args.get(argument)
        return value if type(value) is int and value >= 0 else None


@cache
def communicator_id(name: str) -> str:
    """Returns the id that a capture uses for the communicator with this name, which is a hash of the name."""
    high = low = 0
    for code in map(ord, name):
        high, low = (29 * high + code) % 2**32, (131 * low + code) % 2**32
    return str(high << 32 | low)


class GroupTable:
    """The process group of each communicator id. Creating it also sets the timeline's groups and degrees."""

    def __init__(self, timeline: Timeline, metadata: Metadata, recorded: dict[str, Group]) -> None:
        self._timeline = timeline
        communicators = dict(recorded)
        for name, info in metadata.parallel_group_info.items():
            group = communicators.setdefault(name, Group(name, info.global_ranks))
            if info.group_name and info.group_name not in group.labels:
                group.labels.append(info.group_name)
        self._by_id = _by_id_and_digits({name: group.name for name, group in communicators.items()})
        timeline.groups = {group.name: group for group in communicators.values()}
        timeline.axes_by_kind = not communicators
        timeline.stated_dims = {name: size for key, name in _DEGREES.items() if (size := metadata.number(key))}
        world = next((group.ranks for group in communicators.values() if _WORLD in group.labels), [])
        timeline.world_size = metadata.number("world_size") or len(world) or None

    def describe(self, operator: Operator) -> Collective:
        stem, digits = split_name(operator.name)
        kind, key = kind_of(stem), operator.communicator or digits
        groups = (kind in ("send", "recv") and self._pairs_by_id.get(key)) or self._by_id.get(key, {key})
        if len(groups) == 1:
            return Collective(kind, next(iter(groups)), operator.nbytes)
        message = (
            f"the ids of the groups {' and '.join(sorted(map(str, groups)))} end in the same digits, {digits}, and the "
            "capture has no full ids, so their collectives cannot be told apart. Profile at Level1."
        )
        if (notice := Notice.of("ascend_group_ambiguous", message)) not in self._timeline.warnings:
            self._timeline.warnings.append(notice)
        return Collective(kind, None, operator.nbytes)

    def name_of(self, communicator: str) -> str:
        names = self._by_id.get(communicator) or self._pairs_by_id.get(communicator) or {communicator}
        return str(next(iter(names))) if len(names) == 1 else communicator

    @cached_property
    def _pairs_by_id(self) -> dict[str | None, set[str | None]]:
        """Returns the groups by p2p communicator id. An unbatched send or recv uses one for each pair of ranks."""
        names = {}
        for group in self._timeline.groups.values():
            if self._timeline.rank in group.ranks:
                own, torch_name = group.ranks.index(self._timeline.rank), group.name.removeprefix(_NAME_PREFIX)
                for peer in set(range(len(group.ranks))) - {own}:
                    names[f"group{torch_name}_p2p_{min(own, peer)}_{max(own, peer)}"] = group.name
        return _by_id_and_digits(names)


def _by_id_and_digits(group_of_communicator: dict[str, str]) -> dict[str | None, set[str | None]]:
    groups: dict[str | None, set[str | None]] = defaultdict(set)
    for communicator, group in group_of_communicator.items():
        full = communicator_id(communicator)
        groups[full].add(group)
        groups[full[-3:]].add(group)
    return dict(groups)
