"""The collectives (communication operators) that Level1 records, each with its communicator, time and bytes."""

import re
from collections import defaultdict
from typing import NamedTuple

import msgspec

from proflaunch.errors import TraceError
from proflaunch.limits import LARGEST_NUMBER
from proflaunch.traces.times import MAX_TIME_US

BYTES_PER_MB = 10**6
COUNTED_LINKS = ("RDMA", "SDMA", "UB")  # SDMA includes HCCS, PCIE and SIO
_LONGEST_MS = 10**9
# hcom_allReduce__612_4_1: the communicator id's last three digits, a count and, since 2024, an iteration.
_NUMBERED = re.compile(r"(.*?)_+(\d{3})_\d+(?:_\d+)?")


class Operator(NamedTuple):
    name: str
    communicator: str | None = None  # the id: a hash of its name
    step: int | None = None
    start: int = 0  # 0 where the file has none
    elapse: int = 0
    nbytes: int | None = None


class _Times(msgspec.Struct, gc=False):
    start_us: float = msgspec.field(name="Start Timestamp(us)", default=0)
    elapse_ms: float = msgspec.field(name="Elapse Time(ms)", default=0)


class _Link(msgspec.Struct, gc=False):
    size_mb: float = msgspec.field(name="Transit Size(MB)", default=0)


class _Entry(msgspec.Struct, gc=False):
    times: _Times = msgspec.field(name="Communication Time Info", default_factory=_Times)
    links: dict[str, _Link] = msgspec.field(name="Communication Bandwidth Info", default_factory=dict)


OperatorsFile = dict[str, dict[str, dict[str, _Entry]]]


def listed_operators(steps: OperatorsFile) -> list[Operator]:
    operators = []
    for step, sections in steps.items():
        for key, entry in (item for section in sections.values() for item in section.items()):
            name, _, communicator = key.partition("@")
            if not name.startswith("Total"):
                times = entry.times
                operators.append(operator(name, communicator, step, times.start_us, times.elapse_ms, _moved_mb(entry)))
    return operators


def operator(name: str, communicator: str, step: str, start_us: float, elapse_ms: float, moved_mb: float) -> Operator:
    digits = re.sub(r"\D", "", step)
    if len(digits) > 15 or not (0 <= start_us < MAX_TIME_US and abs(elapse_ms) < _LONGEST_MS):
        raise TraceError(f"the step or the times of {name[:60]} are out of range. Copy it again")
    start, elapse = round(start_us * 1e3), max(0, round(elapse_ms * 1e6))
    # Some operators report 0 bytes, which means that their size is unknown.
    nbytes = round(moved_mb * BYTES_PER_MB) if 1 <= moved_mb * BYTES_PER_MB < LARGEST_NUMBER else None
    return Operator(name, communicator or None, int(digits) if digits else None, start, elapse, nbytes)


def split_name(name: str) -> tuple[str, str | None]:
    """Returns a collective's name without its numbers, and the last three digits of its communicator id."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], match[2]) if match else (name, None)


class OperatorIndex:
    def __init__(self, operators: list[Operator]) -> None:
        self._by_name = defaultdict(list)
        for each in operators:
            self._by_name[each.name].append(each)

    def find(self, name: str, step: int, start: int) -> Operator:
        """Returns a kernel's collective. Ids that end in the same digits share names, so the nearest in time wins."""
        named = self._by_name.get(name, [])
        if len(named) > 1 and not all(each.start for each in named):
            named = [each for each in named if each.step in (step, None)]
            return named[0] if len(named) == 1 else Operator(name)
        return min(named, key=lambda each: abs(each.start - start), default=Operator(name))


def _moved_mb(entry: _Entry) -> float:
    return sum(entry.links[link].size_mb for link in COUNTED_LINKS if link in entry.links)
