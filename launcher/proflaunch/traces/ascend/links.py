"""Reads what each link between two ranks of a group carried, from communication_matrix.json or its table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from proflaunch.limits import LARGEST_NUMBER
from proflaunch.traces.ascend.operators import BYTES_PER_MB
from proflaunch.traces.timeline import Link

MATRIX_FILE = "communication_matrix.json"


class _Pair(msgspec.Struct, gc=False):
    transport: str = msgspec.field(name="Transport Type", default="")
    size_mb: float = msgspec.field(name="Transit Size(MB)", default=0)
    ms: float = msgspec.field(name="Transit Time(ms)", default=0)


MatrixFile = dict[str, dict[str, dict[str, dict[str, _Pair]]]]
MatrixRow = tuple[str, str, str, str, float, float]  # step, communicator, pair, transport, MB, ms


def matrix_rows(steps: MatrixFile) -> Iterator[MatrixRow]:
    for step, sections in steps.items():
        for key, pairs in (item for section in sections.values() for item in section.items()):
            name, _, communicator = key.partition("@")
            # Captures from 2023 list each collective. Later ones list some of them, and the total of each kind.
            if communicator and (name.endswith("-total") or name.startswith("hcom_")):
                for pair, each in pairs.items():
                    yield step, communicator, pair, each.transport, each.size_mb, each.ms


def links(rows: Iterable[MatrixRow]) -> list[Link]:
    found = []
    for step, communicator, pair, transport, size_mb, ms in rows:
        ends, number = re.fullmatch(r"([0-9]{1,7})-([0-9]{1,7})", pair), re.search("[0-9]{1,15}", step)
        if ends and ends[1] != ends[2] and 1 <= size_mb * BYTES_PER_MB < LARGEST_NUMBER and 1e-9 < ms < LARGEST_NUMBER:
            found.append(Link(number and int(number[0]), communicator, pair, transport, size_mb * BYTES_PER_MB, ms))
    return found


def group_sizes(found: list[Link]) -> dict[str, int]:
    """Returns the size of each group in which the rank has a link to every other. In a ring it has only two."""
    ends: dict[str, set[int]] = defaultdict(set)
    for link in found:
        ends[link.group].update(map(int, link.pair.split("-")))
    return {group: len(ranks) for group, ranks in ends.items() if 3 < len(ranks) == max(ranks) + 1}
