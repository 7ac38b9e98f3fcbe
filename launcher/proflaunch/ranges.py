"""Parses and formats lists of ranks or steps, such as `0,8-15`."""

import re
from collections.abc import Iterable
from itertools import groupby

_ITEM = re.compile(r"([0-9]{1,15})(?:\s*-\s*([0-9]{1,15}))?")


def parse_ranges(text: str) -> list[range]:
    ranges = []
    for item in text.strip("[] ").split(","):
        match = _ITEM.fullmatch(item.strip())
        if not match:
            raise ValueError(f"{item.strip()!r} is neither a number nor a range such as 8-15")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise ValueError(f"the range {item.strip()} runs backwards")
        ranges.append(range(first, last + 1))
    return ranges


def in_ranges(number: int, ranges: Iterable[range]) -> bool:
    return any(number in each for each in ranges)


def format_ranges(numbers: Iterable[int]) -> str:
    items = []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        items.append(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}")
    return ",".join(items)


def name_numbers(noun: str, numbers: Iterable[int]) -> str:
    """Returns a phrase such as `rank 3` or `ranks 0-2,5`."""
    distinct = set(numbers)
    return f"{noun}{'' if len(distinct) == 1 else 's'} {format_ranges(distinct)}"
