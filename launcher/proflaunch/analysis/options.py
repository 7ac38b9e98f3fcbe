"""The user's options for the analysis."""

from collections.abc import Iterable, Mapping

import msgspec

from proflaunch.analysis.rules import SiteRule
from proflaunch.config.schema import WatchConfig
from proflaunch.dimension_names import DIMENSIONS, dimension_name
from proflaunch.errors import UsageError


class Options(msgspec.Struct):
    dims: dict[str, int] = {}
    steps: str | None = None  # the step numbers to average, such as `9,11-13`
    groups: dict[str, str] = {}  # maps a process group's name or label to its purpose (see rules.py)
    site_rules: list[SiteRule] = []
    stall_s: float = WatchConfig.stall_s
    slowdown: float = WatchConfig.slowdown
    peak_tflops: float | None = None  # of one rank's device, in place of the built-in figure
    whole: bool = False  # read a trace that has no step marks as one step


def checked_peak(setting: str, value: object) -> float:
    try:
        peak = float(str(value))
    except ValueError:
        peak = 0.0
    if not 1e-3 <= peak <= 1e6:
        raise UsageError(f"{setting}{value}: give one device's TFLOP/s as a plain number, such as 312.")
    return peak


def checked_dims(given: str | Mapping[str, int]) -> dict[str, int]:
    """Validates degrees given as a mapping or as text such as `DP=4,tp=2`. Ignores case, and reads TP as MP."""
    pairs: Iterable[tuple[str, object]] = (
        [item.strip().partition("=")[::2] for item in given.split(",") if item.strip()]
        if isinstance(given, str)
        else given.items()
    )
    dims: dict[str, int] = {}
    for typed, value in pairs:
        name, digits = dimension_name(typed), str(value).strip()
        if name not in DIMENSIONS:
            raise UsageError(f"dims {typed}={value}: the dimensions are {', '.join(DIMENSIONS)}, and TP for MP.")
        if not digits.isdecimal() or len(digits) > 15 or not 1 <= int(digits) <= 1_000_000:
            raise UsageError(f"dims {typed}={value}: give a whole number from 1 to 1,000,000, as in {name}=4.")
        if dims.setdefault(name, int(digits)) != int(digits):
            raise UsageError(f"dims: {name} is given as both {dims[name]} and {digits}. Drop one.")
    return dims
