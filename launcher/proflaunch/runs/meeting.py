"""What the nodes of a job agree on when they meet. Standard library only."""

import json
from dataclasses import dataclass
from pathlib import Path

MEETING_FILE = "meeting.json"
FAILURES_FILE = "failures.json"  # the agent's other file


@dataclass
class Meeting:
    """In the spool. It starts as this node's proposal, and the agent rewrites it at each rendezvous."""

    name: str
    token: str  # tells this job from any other, even one of the same name
    node_rank: int = 0
    nodes: int = 1
    attempt: int | None = None  # None until the first rendezvous


def read_meeting(spool: Path) -> Meeting:
    return Meeting(**json.loads((spool / MEETING_FILE).read_bytes()))
