"""Finds the parallel degrees that have only one possible value, given the others and the number of ranks."""

import math
from collections.abc import Collection, Iterator

from proflaunch.dimension_names import WORLD_FACTORS, ranks_needed


def implied_degrees(dims: dict[str, int], world_size: int, in_use: Collection[str]) -> dict[str, int]:
    """Returns the missing degrees that follow. `in_use` names those that have traffic, and so are not 1."""
    missing = [name for name in WORLD_FACTORS if name not in dims]
    rest, remainder = divmod(world_size, ranks_needed(dims))
    layouts = (
        [] if remainder else [dims | dict(zip(missing, each, strict=True)) for each in _splits(rest, len(missing))]
    )
    if len(layouts) > 1:
        # Parameters are sharded over the context-parallel ranks too, but only in a job that has any.
        has_context = "CP" in dims or "CP" in in_use
        layouts = [each for each in layouts if _is_possible(each, [n for n in missing if n in in_use], has_context)]
    for layout in layouts:
        if layout["DP"] * layout["CP"] == 1:
            layout.setdefault("OP", 1)
        if layout["PP"] == world_size:
            layout.setdefault("EP", 1)
    values = {name: {each.get(name, 0) for each in layouts} for name in (*WORLD_FACTORS, "OP", "EP")}
    return {name: min(found) for name, found in values.items() if name not in dims and len(found) == 1 and min(found)}


def _is_possible(layout: dict[str, int], above_one: list[str], has_context: bool) -> bool:
    sharers = layout["DP"] * (layout["CP"] if has_context else 1)
    in_a_stage = layout["DP"] * layout["MP"] * layout["CP"]
    fits = sharers % layout.get("OP", 1) == 0 and in_a_stage % layout.get("EP", 1) == 0
    return fits and all(layout[name] > 1 for name in above_one)


def _splits(number: int, count: int) -> Iterator[tuple[int, ...]]:
    """Yields every way to write the number as a product of `count` factors, in order."""
    if count <= 1:
        if count or number == 1:
            yield (number,) * count
        return
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    for first in {*small, *(number // each for each in small)}:
        yield from ((first, *others) for others in _splits(number // first, count - 1))
