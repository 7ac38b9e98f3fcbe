"""The names of ND's parallel dimensions, and the check of their degrees against the world size."""

import math
from collections.abc import Iterable, Mapping

DIMENSIONS = ("DP", "MP", "PP", "CP", "EP", "MB", "MBS", "OP", "VPP")
WORLD_FACTORS = ("DP", "MP", "PP", "CP")  # their product is the world size
DIMENSION_WORDS = {
    "DP": "data parallel",
    "MP": "tensor parallel",
    "PP": "pipeline parallel",
    "CP": "context parallel",
    "EP": "expert parallel",
    "OP": "FSDP/ZeRO sharding",
    "VPP": "virtual stages",
    "MB": "gradient accumulation",
    "MBS": "micro-batch size",
}


def dimension_name(typed: str) -> str:
    name = typed.strip().upper()
    return "MP" if name == "TP" else name


def dims_option(known: Mapping[str, int], unknown: Iterable[str] = ()) -> str:
    """Returns the whole option to type, with N for what is unknown. For others' traces --dims replaces all columns."""
    values = {**known, **dict.fromkeys(unknown, "N")}
    return "--dims " + ",".join(f"{name}={value}" for name, value in values.items())


def ranks_needed(dims: Mapping[str, int]) -> int:
    return math.prod(dims.get(name, 1) for name in WORLD_FACTORS)


def fits(dims: Mapping[str, int], world_size: int) -> bool:
    """Returns whether the degrees fit the world size. If a factor is not given, the others need only divide it."""
    rest, remainder = divmod(world_size, ranks_needed(dims))
    return not remainder and (rest == 1 or not all(name in dims for name in WORLD_FACTORS))
