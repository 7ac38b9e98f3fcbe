"""Whole-number arithmetic in values, as OmegaConf resolvers: `${div:64,${sweep.dp}}`."""

import re
from math import prod

from omegaconf import OmegaConf


def register_arithmetic() -> None:
    operations = {
        "add": lambda *terms: sum(map(_whole, terms)),
        "sub": lambda first, *rest: _whole(first) - sum(map(_whole, rest)),
        "mul": lambda *factors: prod(map(_whole, factors)),
        "div": lambda first, *rest: _exact_quotient(_whole(first), prod(map(_whole, rest))),
    }
    for name, operation in operations.items():
        OmegaConf.register_new_resolver(name, operation, replace=True)


def _whole(value: object) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", str(value)):
        raise ValueError(f"{value} is not a whole number")
    return int(str(value))


def _exact_quotient(dividend: int, divisor: int) -> int:
    """Refuses a remainder, since rounding would change the global batch without a word."""
    if not divisor or dividend % divisor:
        raise ValueError(f"{dividend} / {divisor} is not a whole number")
    return dividend // divisor
