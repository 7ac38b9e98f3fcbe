"""The spool's files and folders that the ranks, the torchrun agent and the launcher share. Standard library only.

In an on-demand job each trigger starts a window, which has its own spool and run folder inside the job's.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

RENDEZVOUS_FILE = "meeting.json"
FAILURES_FILE = "failures.json"  # the agent lists the failed ranks here
TRIGGERS_FOLDER = "triggers"  # in the run folder and in the spool: holds a file per window, named by its number
_WINDOW = re.compile(r"window_([1-9][0-9]*)")


@dataclass
class RendezvousInfo:
    """What the nodes agree on. It starts as this node's proposal, and the agent rewrites it at each rendezvous."""

    name: str  # of the run folder
    token: str  # unique to this job, even among jobs of the same name
    node_rank: int = 0
    nodes: int = 1
    attempt: int | None = None  # None until the first rendezvous


@dataclass
class Aim:
    """The content of a trigger in the spool, if its window is to hold one of the slow steps that recur."""

    step: int
    period: int


def read_rendezvous(spool: Path) -> RendezvousInfo:
    return RendezvousInfo(**json.loads((spool / RENDEZVOUS_FILE).read_bytes()))


def window_folder(number: int) -> str:
    return f"window_{number}"


def window_numbers(names: Iterable[str]) -> list[int]:
    return sorted({int(found[1]) for found in map(_WINDOW.fullmatch, names) if found})


def done_marker(rank_folder: Path) -> Path:
    """Returns the file that a rank creates once it will write nothing more to this folder."""
    return rank_folder.with_suffix(".done")
