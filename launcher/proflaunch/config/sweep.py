"""`--multirun`: expands Hydra's sweep syntax into the overrides and script arguments of each run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from proflaunch.config.overrides import KEY_TYPES
from proflaunch.dimension_names import dimension_name
from proflaunch.errors import UsageError, did_you_mean

SWEEP_SECTION = "sweep."  # values that only the script's arguments use
MOST_RUNS = 1000

# In these keys a comma is part of the value, and does not start a sweep.
_NEVER_SWEPT = re.compile(
    r"profile\.(ranks|npu\.host_sys)|analysis\.steps|output\..*"
    r"|launch\.(rdzv_conf|redirects|tee|signals_to_handle|.*_filters?)"
)
_SWEEP_FUNCTION = re.compile(r"[a-z_]+\(")
_REORDERED_RANGE = re.compile(r"(sort|shuffle)\s*\(.*range", re.DOTALL)  # Hydra would expand it, however long
_BARE_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
_PLACEHOLDER = re.compile(r"\{((?:sweep|dims|launch|profile|output|analysis)\.[\w.]+)\}")


@dataclass
class Point:
    """One run of a sweep."""

    overrides: list[tuple[str, str]]
    script_arguments: list[str]
    swept: dict[str, str]  # this run's value of each key that varies


def expand_sweep(overrides: Sequence[tuple[str, str]], script_arguments: Sequence[str]) -> list[Point]:
    choices = {key: _choices(key, text) for key, text in overrides}
    if sum(key == "profile" for key, _ in overrides) > 1:
        raise UsageError("in a sweep, give the presets once: profile=a,b for two runs, or 'profile=[a,b]' to merge.")
    if empty := next((key for key, values in choices.items() if len(values) > 1 and "" in values), None):
        raise UsageError(f"{empty} has an empty value in its sweep. Remove the extra comma.")
    if (count := prod(map(len, choices.values()))) > MOST_RUNS or not count:
        raise UsageError(f"this sweep has {count} runs. It must have from 1 to {MOST_RUNS}.")
    used = {match[1] for argument in script_arguments for match in _PLACEHOLDER.finditer(argument)}
    if unknown := min(used - set(choices), default=None):
        hint = did_you_mean(unknown, choices) or f" Add {unknown}=a,b before --."
        raise UsageError(f"the script's arguments use {{{unknown}}}, which is not set.{hint}")
    if unused := min((key for key in choices if key.startswith(SWEEP_SECTION) and key not in used), default=None):
        raise UsageError(f"{unused} is not used. Use it after --, as in: -- --option {{{unused}}}")
    return [
        _point(dict(zip(choices, values, strict=True)), choices, script_arguments)
        for values in product(*choices.values())
    ]


def unfilled_placeholders(overrides: Sequence[tuple[str, str]], script_arguments: Sequence[str]) -> Iterator[str]:
    """Yields a warning for each placeholder with no section, such as `{tp}`. The script may fill it in itself."""
    for name in dict.fromkeys(name for each in script_arguments for name in _BARE_PLACEHOLDER.findall(each)):
        endings = (f".{name}", f".{dimension_name(name)}")
        key = next((key for key, _ in overrides if key.endswith(endings)), SWEEP_SECTION + name)
        yield f"{{{name}}} is passed to the script unchanged. For a value of the sweep, write {{{key}}}."


def _point(values: dict[str, str], choices: dict[str, list[str]], script_arguments: Sequence[str]) -> Point:
    return Point(
        overrides=[(key, value) for key, value in values.items() if not key.startswith(SWEEP_SECTION)],
        script_arguments=[_PLACEHOLDER.sub(lambda match: values[match[1]], each) for each in script_arguments],
        swept={key: value for key, value in values.items() if len(choices[key]) > 1},
    )


def _choices(key: str, text: str) -> list[str]:
    """Returns the values that `key=text` sweeps over: just one if it is not a sweep."""
    if key in KEY_TYPES and _NEVER_SWEPT.fullmatch(key):
        return [text]
    if not _SWEEP_FUNCTION.match(text) and not set(text) & set("'\"[{"):
        return [choice.strip() for choice in text.split(",")]  # as typed: Hydra would turn 1e-4 into 0.0001
    if _REORDERED_RANGE.search(text):
        raise UsageError(f"{key}={text}: a range cannot be reordered. List its values, or give it a negative step.")
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        if override.is_interval_sweep():
            raise UsageError(f"{key}={text} is an interval, so it has no list of values. Use range(), or list them.")
        if not override.is_sweep_override():
            return [text]
        return [choice.strip("'\"") for choice in islice(override.sweep_string_iterator(), MOST_RUNS + 1)]
    except (HydraException, ValueError, ArithmeticError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{key}={text} is not a sweep such as 1,2,4 or range(1,4): {cause}") from error
