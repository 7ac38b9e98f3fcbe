"""Tells how far the rank has come in each process group: from its counters, torch's flight recorder and its sends."""

import functools
import json
import time
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch.distributed as dist

from proflaunch.hook.patches import Patches
from proflaunch.hook.torch_compat import DEVICE_FLIGHT_RECORDER, FLIGHT_RECORDER
from proflaunch.hook.watch.layout import process_groups
from proflaunch.ranges import format_ranges
from proflaunch.runs.watch_files import Call, GroupState, Stuck

_TRANSFERS_KEPT = 2000  # as many as the flight recorder keeps of collectives
_LATEST_PER_GROUP, _MOST_OPEN_PER_GROUP = 4, 4
_NOT_AVAILABLE = (RuntimeError, AttributeError, TypeError, ValueError, KeyError)

_Made = tuple[int, str]  # when a call was made, on the wall clock, and its description


class CollectiveState:
    """Only sends and receives are counted as they happen, since gloo's flight recorder leaves them out."""

    def __init__(self, patches: Patches) -> None:
        self._counts: Counter[tuple[str, int, Any]] = Counter()  # by kind, id of the group, and peer within it
        self._latest: deque[tuple[int, tuple[str, int, Any]]] = deque(maxlen=_TRANSFERS_KEPT)
        self._members: dict[tuple[int, str], str] = {}
        for method in ("send", "recv", "recv_anysource", "monitored_barrier") if dist.is_available() else ():
            patches.around(dist.ProcessGroup, method, functools.partial(self._count, method), optional=True)

    def issued(self) -> dict[str, int | None]:
        """Returns the number of collectives called on each group. Sends and receives move the same counter."""
        blurred = {group for _, group, _ in list(self._counts)}
        return {name: None if id(group) in blurred else _counter(group) for group, name in process_groups().items()}

    def describe(self, stuck: Stuck, boundaries_ns: Sequence[int], may_ask_device: bool) -> None:
        """Adds the groups' state to `stuck`. This can take 100 ms, so it is for a rank that stands still."""
        groups = process_groups()
        for group, name in groups.items():
            label = getattr(group, "group_desc", "")
            label = f"group {name}" if label in ("", "undefined") else "the default group" if name == "0" else label
            stuck.groups[name] = GroupState(self._ranks(group, name), label)
        by_id = {id(group): group for group in groups}
        for (kind, group_id, peer), count in list(self._counts.items()):
            if kind in ("send", "recv") and (rank := _global_rank(by_id.get(group_id), peer)) is not None:
                sent, received = stuck.transfers.get(rank, (0, 0))
                stuck.transfers[rank] = (sent + count, received) if kind == "send" else (sent, received + count)
        made = [(ns, _transfer_text(key[0], _global_rank(by_id.get(key[1]), key[2]))) for ns, key in list(self._latest)]
        entries = _flight_records(may_ask_device)
        if entries and (may_ask_device or all(dist.get_backend(group) == "gloo" for group in groups)):
            calls = [(each["time_created_ns"], _call(each)) for each in entries if not each.get("is_p2p")]
            calls = [(ns, call) for ns, call in calls if call.group in stuck.groups]
            stuck.calls = _worth_keeping([call for _, call in calls])
            made += [(ns, f"{call.name} on {stuck.groups[call.group].label}") for ns, call in calls]
        stuck.instead_of = departure(sorted(made), boundaries_ns)

    def _count(self, kind: str, args: tuple[Any, ...], _kwargs: Any) -> None:
        key = kind, id(args[0]), args[2] if len(args) == 4 and kind in ("send", "recv") else None
        self._counts[key] += 1
        self._latest.append((time.time_ns(), key))

    def _ranks(self, group: Any, name: str) -> str:
        if (id(group), name) not in self._members:
            self._members[id(group), name] = format_ranges(dist.get_process_group_ranks(group))
        return self._members[id(group), name]


def departure(made: Sequence[_Made], boundaries_ns: Sequence[int]) -> tuple[str, str] | None:
    """Returns the usual call and this step's, at the first point where this step is like none of the earlier ones."""
    steps: list[list[str]] = [[] for _ in range(len(boundaries_ns) + 1)]
    for time_ns, text in made:
        steps[bisect_right(boundaries_ns, time_ns)].append(text)
    *earlier, current = steps[1:] or [[]]
    like = [step for step in earlier if step][1:]  # the oldest may have been dropped in part
    for index, text in enumerate(current if like else ()):
        usual = like[-1][index] if index < len(like[-1]) else "no further call"
        if not (like := [step for step in like if step[index : index + 1] == [text]]):
            return usual, text
    return None


def _counter(group: Any) -> int | None:
    with suppress(*_NOT_AVAILABLE):
        return int(group._get_sequence_number_for_group())
    with suppress(*_NOT_AVAILABLE):  # the group refuses for a back end that is not torch's own, such as HCCL
        return int(group._get_backend(group._device_types[0])._get_sequence_number_for_group())
    return None


def _global_rank(group: Any, peer: Any) -> int | None:
    with suppress(*_NOT_AVAILABLE):
        return None if group is None or peer is None else int(dist.get_global_rank(group, peer))
    return None


def _transfer_text(kind: str, peer: int | None) -> str:
    return kind if peer is None else f"{kind} {'to' if kind == 'send' else 'from'} rank {peer}"


def _flight_records(may_ask_device: bool) -> list[dict[str, Any]]:
    """NCCL's recorder queries the device's events, and so is read only if `may_ask_device`."""
    entries = []
    for dump in filter(None, (FLIGHT_RECORDER.find(), DEVICE_FLIGHT_RECORDER.find() if may_ask_device else None)):
        with suppress(*_NOT_AVAILABLE):
            entries += json.loads(dump()).get("entries", [])
    return entries


def _call(entry: dict[str, Any]) -> Call:
    shapes = zip(entry.get("input_dtypes", ()), entry.get("input_sizes", ()), strict=False)
    inputs = ", ".join(f"{kind.lower()}{shape}" for kind, shape in shapes)[:200]
    is_open = not entry.get("retired") and entry.get("state") != "completed"
    name = entry["profiling_name"].partition(":")[2].strip("_")
    return Call(str(entry["process_group"][0]), entry["collective_seq_id"], name, inputs, is_open)


def _worth_keeping(calls: list[Call]) -> list[Call]:
    """Returns each group's oldest open calls, since the host runs on past a stuck one, and its latest calls."""
    by_group: dict[str, list[Call]] = {}
    seen = set()
    for call in calls:
        call.is_new = (key := (call.group, call.name, call.inputs)) not in seen
        seen.add(key)
        by_group.setdefault(call.group, []).append(call)
    kept: list[Call] = []
    for of_group in by_group.values():
        chosen = [call for call in of_group if call.is_open][:_MOST_OPEN_PER_GROUP] + of_group[-_LATEST_PER_GROUP:]
        kept += {call.number: call for call in chosen}.values()
    return kept
