"""The run folder's `watch/`, where each node publishes its state and its reduced record of steps while the job runs."""

import re
from dataclasses import dataclass, field

from proflaunch.runs.watch_files import Stuck
from proflaunch.storage.location import Location

WATCH_FOLDER = "watch"
STATUS_SUFFIX, STEPS_SUFFIX = "json", "msgpack"
_NAME = re.compile(rf"node_(\d{{1,7}})\.attempt_(\d{{1,7}})\.({STATUS_SUFFIX}|{STEPS_SUFFIX})")


@dataclass
class Exit:
    rank: int
    status: int
    time_ns: int


@dataclass
class NodeStatus:
    world_size: int
    step: int = 0  # the one that its slowest rank is in
    recent_ms: float | None = None  # the median of the latest steps
    time_ns: int | None = None  # when it was written; None in the last one, which is written after the job
    interval_s: float = 0.0  # until the next
    stuck: list[Stuck] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)


def watch_file(node_rank: int, attempt: int, suffix: str) -> str:
    return f"{WATCH_FOLDER}/node_{node_rank}.attempt_{attempt}.{suffix}"


def watch_files(run: Location) -> dict[tuple[int, str], list[str]]:
    """Returns the names of the files, by attempt and suffix, and in the order of their nodes."""
    found: dict[tuple[int, str], list[str]] = {}
    matches = filter(None, map(_NAME.fullmatch, (run / WATCH_FOLDER).files()))
    for match in sorted(matches, key=lambda each: int(each[1])):
        found.setdefault((int(match[2]), match[3]), []).append(f"{WATCH_FOLDER}/{match[0]}")
    return found
