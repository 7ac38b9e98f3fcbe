"""The files and folders through which the ranks, the agent and the launcher use the spool. Standard library only.

Each trigger gives a window. In the spool that is a spool of its own, and in the run folder a run of its own.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

RENDEZVOUS_FILE = "meeting.json"
FAILURES_FILE = "failures.json"  # the agent's other file
TRIGGERS_FOLDER = "triggers"  # in the run folder and in the spool: an empty file named for each window's number
_WINDOW = re.compile(r"window_([1-9][0-9]*)")


@dataclass
class RendezvousInfo:
    """In the spool. It starts as this node's proposal, and the agent rewrites it at each rendezvous."""

    name: str
    token: str  # tells this job from any other, even one of the same name
    node_rank: int = 0
    nodes: int = 1
    attempt: int | None = None  # None until the first rendezvous


def read_rendezvous(spool: Path) -> RendezvousInfo:
    return RendezvousInfo(**json.loads((spool / RENDEZVOUS_FILE).read_bytes()))


def window_folder(number: int) -> str:
    return f"window_{number}"


def window_numbers(names: Iterable[str]) -> list[int]:
    return sorted({int(found[1]) for found in map(_WINDOW.fullmatch, names) if found})


def done_marker(rank_folder: Path) -> Path:
    """Tells the launcher that the rank will write no more to this folder."""
    return rank_folder.with_suffix(".done")
