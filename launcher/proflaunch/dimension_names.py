"""ND's dimensions: how people type them, and how they must fit a job."""

import math
from collections.abc import Mapping

DIMENSIONS = ("DP", "MP", "PP", "CP", "EP", "MB", "MBS", "OP", "VPP")
WORLD_FACTORS = ("DP", "MP", "PP", "CP")


def dimension_name(typed: str) -> str:
    name = typed.strip().upper()
    return "MP" if name == "TP" else name


def ranks_needed(dims: Mapping[str, int]) -> int:
    return math.prod(dims.get(name, 1) for name in WORLD_FACTORS)


def fits(dims: Mapping[str, int], world_size: int) -> bool:
    """A factor that is not given may make up the rest."""
    rest, remainder = divmod(world_size, ranks_needed(dims))
    return not remainder and (rest == 1 or not all(name in dims for name in WORLD_FACTORS))
