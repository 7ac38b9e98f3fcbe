"""Reads the keys around a trace's events: the rank, the process groups, the device and the clock's base time."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from proflaunch.limits import check_ranks
from proflaunch.runs.record import Group
from proflaunch.runs.window_samples import SAMPLES_KEY
from proflaunch.traces.repair import fill_missing_values
from proflaunch.traces.samples import checked_samples
from proflaunch.traces.timeline import EpochNs, Timeline


class _GroupConfig(msgspec.Struct):
    pg_name: str | int = ""
    pg_desc: str | None = None
    ranks: list[int] | str = []  # Kineto's own fallback writes text


class _Device(msgspec.Struct):
    name: str | None = None


class _DistributedInfo(msgspec.Struct):
    backend: str | None = None
    rank: int | None = None
    world_size: int | None = None
    pg_config: Any = None  # converted separately, so that an old torch's format does not lose the other fields


def read_metadata(envelope: bytes, timeline: Timeline) -> bool:
    """Adds the metadata to the timeline, and returns whether it was valid JSON."""
    text = envelope.decode("utf-8-sig", "replace")
    with suppress(ValueError):
        timeline.epoch_ns = msgspec.convert(_value_of("baseTimeNanoseconds", text), EpochNs, strict=False)
    with suppress(ValueError):
        info = msgspec.convert(_value_of("distributedInfo", text), _DistributedInfo, strict=False)
        timeline.rank = info.rank if info.rank is not None and info.rank >= 0 else None
        timeline.world_size, timeline.backend = max(info.world_size or 0, 0) or None, info.backend
        check_ranks(timeline.world_size or 0)
        all_ranks = list(range(timeline.world_size or 0))
        for config in msgspec.convert(info.pg_config, list[_GroupConfig], strict=False):
            ranks = _listed_ranks(config.ranks) or (all_ranks if config.pg_desc == "default_pg" else [])
            group = add_group(timeline, str(config.pg_name), config.pg_desc)
            timeline.groups[group.name] = replace(group, ranks=ranks)
    with suppress(ValueError):
        devices = msgspec.convert(_value_of("deviceProperties", text), list[_Device])
        timeline.device_name = devices[0].name if len({device.name for device in devices}) == 1 else None
    with suppress(ValueError):
        timeline.samples = checked_samples(_value_of(SAMPLES_KEY, text))
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def add_group(timeline: Timeline, name: str, description: str | None) -> Group:
    group = timeline.groups.setdefault(name, Group(name))
    if description and description not in (*group.labels, "undefined"):
        group.labels.append(description)
    return group


def _listed_ranks(ranks: list[int] | str) -> list[int]:
    if isinstance(ranks, list):
        return ranks
    return [] if "..." in ranks else [int(rank) for rank in re.findall(r"\d+", ranks)]


def _value_of(key: str, text: str) -> Any:
    """Decodes one key's value alone, so that damage to another key, such as the INFO log, does not affect it."""
    found = re.search(rf'"{key}"\s*:\s*', text)
    if not found:
        return None
    value = json.JSONDecoder().raw_decode(fill_missing_values(text[found.end() :]))[0]
    return msgspec.json.decode(msgspec.json.encode(value))  # rejects a lone surrogate, which would fail on output
