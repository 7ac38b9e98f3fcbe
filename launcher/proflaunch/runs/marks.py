"""The names of the ranges that the hook adds to a trace. Standard library only."""

import re
from typing import NamedTuple

PREFIX = "proflaunch::"
STEP = PREFIX + "step#"
FORWARD = PREFIX + "forward"
FORWARD_WITHOUT_GRADIENTS = FORWARD + " no_grad"
BACKWARD = PREFIX + "backward"
GRAPH_BUILDING_BACKWARD = BACKWARD + " create_graph"
OPTIMIZER = PREFIX + "optimizer"
LAYER = PREFIX + "layer."
CALL = PREFIX + "call "
WAIT = PREFIX + "wait "

_COLLECTIVE = re.compile(r"(\w+) group=(\S*) seq=(\d+) bytes=(\d+) site=(\d+) peer=(-?\d+)")
NO_PEER = -1
OF_PARAMETERS = "<parameters>"  # the last frame of a call site whose collective moves the model's parameters


class CollectiveMark(NamedTuple):
    """Identifies one collective. The ranges around its call and around its waits have the same text."""

    kind: str
    group: str
    sequence: int  # counts this rank's calls on the group since the profiler began to warm up
    nbytes: int
    site: int  # an index into the rank record's call sites
    peer: int  # the other end of a send or receive, as a rank within the group

    def text(self) -> str:
        return "{} group={} seq={} bytes={} site={} peer={}".format(*self)


def parse_collective(range_name: str) -> CollectiveMark | None:
    match = _COLLECTIVE.fullmatch(range_name, len(CALL)) if range_name.startswith((CALL, WAIT)) else None
    return CollectiveMark(match[1], match[2], *map(int, match.groups()[2:])) if match else None
