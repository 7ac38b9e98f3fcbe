"""Expands Hydra's sweep syntax, and the rows of `--points`, into the overrides and script arguments of each run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException

from proflaunch.config.overrides import CONFIG_NAME, KEY_TYPES, SWEEP_SECTION
from proflaunch.config.placeholders import (
    fill,
    keys_used_as_text,
    misspelt_placeholders,
    placeholder_warnings,
    used_keys,
)
from proflaunch.config.points import Points
from proflaunch.config.presets import available_presets
from proflaunch.config.references import hide_references, referred_keys, resolve_references, restore_references
from proflaunch.errors import UsageError, did_you_mean
from proflaunch.notices import Notice

MOST_RUNS = 1000

# In these keys a comma is part of the value, and does not start a sweep.
_NEVER_SWEPT = re.compile(
    r"profile\.(ranks|npu\.host_sys)|analysis\.steps|output\..*"
    r"|launch\.(rdzv_conf|redirects|tee|signals_to_handle|.*_filters?)"
)
_SWEEP_FUNCTION = re.compile(r"[a-z_]+\(")
_REORDERED_RANGE = re.compile(r"(sort|shuffle)\s*\(.*range", re.DOTALL)  # Hydra would expand it, however long
_SCRIPT_SWEEP = re.compile(r"\+*[\w./]+=[^\[{'\"]*,.*")


@dataclass
class Point:
    """One run of a sweep."""

    overrides: list[tuple[str, str]]
    script_arguments: list[str]
    swept: dict[str, str]  # this run's value of each key or used column that is given several values
    values: dict[str, str]  # those, the values that follow from them, and the other columns


def expand_sweep(
    overrides: Sequence[tuple[str, str]],
    script_arguments: Sequence[str],
    points: Points | None = None,
    config_dir: Path | None = None,
) -> list[Point]:
    """Returns a run for each row of `points` and each combination of the overrides' values."""
    choices = {key: _choices(key, text, config_dir) for key, text in overrides}
    if sum(key == "profile" for key, _ in overrides) > 1:
        raise UsageError("in a sweep, give the presets once: profile=a,b for two runs, or 'profile=[a,b]' to merge.")
    rows = points.rows if points else [{}]
    if (count := len(rows) * prod(map(len, choices.values()))) > MOST_RUNS or not count:
        advice = " Take the first rows with --top N." if points and count else ""
        raise UsageError(f"this sweep has {count} runs. It must have from 1 to {MOST_RUNS}.{advice}")
    used = _used(overrides, script_arguments, points)
    _check_choices(choices, script_arguments)
    if points:
        _check_columns(points, choices, script_arguments, used)
    dims = points.dims if points else {}
    runs = [
        {dims[key]: row[key] for key in dims} | row | _with_fields(dict(zip(choices, values, strict=True)))
        for row in rows
        for values in product(*choices.values())
    ]
    for values in runs:
        _check_placeholders(values, script_arguments, points)
    runs = [resolve_references(values, config_dir) for values in runs]
    if unused := min((key for key in choices if key.startswith(SWEEP_SECTION) and key not in used), default=None):
        raise UsageError(f"{unused} is not used. Use it after --, as in: -- --option {{{unused}}}")
    columns = [key for key in _varying(rows) if key in used or key in dims or not key.startswith(SWEEP_SECTION)]
    swept = [*columns, *(key for key in choices if len(choices[key]) > 1)]
    shown = dict.fromkeys([*rows[0], *swept, *(key for key in _varying(runs) if key in choices)])
    return [
        Point(
            overrides=[(key, _escaped(key, text)) for key, text in values.items() if not key.startswith(SWEEP_SECTION)],
            script_arguments=fill(script_arguments, values),
            swept={key: values[key] for key in swept},
            values={key: values[key] for key in shown},
        )
        for values in runs
    ]


def sweep_warnings(
    overrides: Sequence[tuple[str, str]], arguments: Sequence[str], points: Points | None, runs: list[Point]
) -> Iterator[Notice]:
    """Yields a warning for each sign that the script will not get what the user meant it to."""
    for message in placeholder_warnings([*dict(overrides), *(points.rows[0] if points else ())], arguments):
        yield Notice.of("placeholder_unfilled", message)
    for key in sorted(key for key in keys_used_as_text(arguments) if f"{{{key}}}" in arguments):
        if any(re.match(r"-\S+\s+\S", run.values.get(key, dict(overrides).get(key, ""))) for run in runs):
            message = f"{{{key}}} reaches the script as one argument, spaces included. For several, write {{@{key}}}."
            yield Notice.of("sweep_value_unused", message)
    if len(runs) == 1 and (word := next(filter(_SCRIPT_SWEEP.fullmatch, arguments), None)):
        key, _, values = word.partition("=")
        ours = SWEEP_SECTION + re.split(r"[+./]", key)[-1]
        message = f"{word} is after --, so it is not swept. Write: {ours}={values} -- {key}={{{ours}}}"
        yield Notice.of("sweep_value_unused", message)
    if points and (unused := _unused_columns(points, _used(overrides, arguments, points))):
        message = (
            f"the rows of {points.file} differ in {', '.join(unused)}, which the script is never given. A column named "
            "for a dimension sets dims.NAME, which does not change the job, though DP, MB and MBS count in samples a "
            f"second. Pass it after --, as in: --option {{sweep.{unused[0]}}}"
        )
        yield Notice.of("sweep_value_unused", message)


def looks_swept(key: str, text: str) -> bool:
    """Tells whether --multirun would take `key=text` for several values."""
    with suppress(UsageError):
        return text.startswith("glob(") or len(_choices(key, text, None)) > 1
    return False


def _used(overrides: Sequence[tuple[str, str]], arguments: Sequence[str], points: Points | None) -> set[str]:
    """Returns the keys that an argument or another value uses. To use `sweep.a.b` is to use `sweep.a`."""
    texts = [
        *(text for _, text in overrides),
        *(cell for row in (points.rows if points else ()) for cell in row.values()),
    ]
    keys = used_keys(arguments) | {key for text in texts for key in referred_keys(text)}
    keys |= {key for key, dimension in points.dims.items() if dimension in keys} if points else set()
    return keys | {key.rpartition(".")[0] for key in keys}


def _unused_columns(points: Points, used: set[str]) -> list[str]:
    # DP follows from the other degrees, and the rest of ND's ranking is its estimate.
    inputs = [
        key for key in _varying(points.rows) if key in points.dims or key == "sweep.SP" or not points.is_nd_ranking
    ]
    return [
        key.removeprefix(SWEEP_SECTION)
        for key in inputs
        if key.startswith(SWEEP_SECTION) and key not in used and points.dims.get(key) != "dims.DP"
    ]


def _varying(rows: list[dict[str, str]]) -> list[str]:
    return [key for key in rows[0] if any(row.get(key) != rows[0][key] for row in rows)]


def _check_choices(choices: dict[str, list[str]], arguments: Sequence[str]) -> None:
    for key, values in choices.items():
        is_ours = key.startswith(SWEEP_SECTION)
        if len(values) > 1 and "" in values and (not is_ours or key in keys_used_as_text(arguments)):
            advice = f", or write {{@{key}}}, which gives no argument for an empty value" if is_ours else ""
            raise UsageError(f"{key} has an empty value in its sweep. Remove the extra comma{advice}.")
        if key in ("output.dir", "output.name") and any(each.startswith("sweep") for each in referred_keys(values[0])):
            raise UsageError(f"{key} is the same for the whole sweep, so it cannot refer to a run's value.")


def _check_columns(points: Points, choices: dict[str, list[str]], arguments: Sequence[str], used: set[str]) -> None:
    # ~profile drops the preset, where ~dims resets a whole section.
    sections = tuple(f"{key[1:]}." for key in choices if key.startswith("~") and key != "~profile")
    given = {key.removeprefix("~") for key in choices}
    keys = (*points.rows[0], *points.dims.values())
    if both := next((key for key in keys if key in given or key.startswith(sections)), None):
        raise UsageError(f"{both} is set by a column of {points.file}, and on the command line. Drop one of them.")
    if shared := next((key for key in ("output.dir", "output.name") if key in points.rows[0]), None):
        raise UsageError(f"{shared} is the same for the whole sweep, so it cannot be a column of {points.file}.")
    if found := misspelt_placeholders(arguments):
        raise UsageError(f"{found[0]} names no column of {points.file}. It has: {', '.join(points.rows[0])}.")
    for key, problem in points.unusable.items():
        if key in used or key in KEY_TYPES:
            raise UsageError(problem)
    for key in sorted(keys_used_as_text(arguments)):
        if empty := next((number for number, row in enumerate(points.rows, 1) if row.get(key) == ""), None):
            raise UsageError(
                f"--points {points.file}: row {empty} has no value for {{{key}}}. "
                f"Fill the cell, or write {{@{key}}}, which gives no argument for an empty one."
            )


def _check_placeholders(values: dict[str, str], arguments: Sequence[str], points: Points | None) -> None:
    if unknown := min(used_keys(arguments) - set(values), default=None):
        columns = f" {points.file} has: {', '.join(points.rows[0])}." if points else ""
        hint = did_you_mean(unknown, values) + columns or f" Add {unknown}=a,b before --."
        raise UsageError(f"the script's arguments use {{{unknown}}}, which is not set.{hint}")


def _with_fields(values: dict[str, str]) -> dict[str, str]:
    """Adds `sweep.layout.tp` and so on for a value such as `sweep.layout={tp:2,pp:1}`."""
    fields: dict[str, str] = {}
    for key, text in values.items():
        if key.startswith(SWEEP_SECTION) and text.startswith("{"):
            with suppress(HydraException, RecursionError):  # it is text, such as JSON
                if isinstance(parsed := OverridesParser.create().parse_override(f"key={text}").value(), dict):
                    fields |= {f"{key}.{name}": str(value) for name, value in parsed.items()}
    return values | fields


def _escaped(key: str, text: str) -> str:
    """Keeps a `${` that is left in a resolved value from being resolved again."""
    return text.replace("${", "\\${") if key in KEY_TYPES else text


def _choices(key: str, text: str, config_dir: Path | None) -> list[str]:
    """Returns the values that `key=text` sweeps over: just one if it is not a sweep."""
    if key == CONFIG_NAME or (key in KEY_TYPES and _NEVER_SWEPT.fullmatch(key)):
        return [text]
    plain, hidden = hide_references(text)
    if not _SWEEP_FUNCTION.match(plain) and not set(plain) & set("'\"[{"):
        # As typed: Hydra would turn 1e-4 into 0.0001.
        return [restore_references(choice.strip(), hidden) for choice in plain.split(",")]
    if _REORDERED_RANGE.search(text):
        raise UsageError(f"{key}={text}: a range cannot be reordered. List its values, or give it a negative step.")
    try:
        override = OverridesParser.create().parse_override(f"key={plain}")
        if override.is_interval_sweep():
            raise UsageError(f"{key}={text} is an interval, so it has no list of values. Use range(), or list them.")
        if isinstance(pattern := override.value(), Glob):
            return _matching_presets(key, text, pattern, config_dir)
        if not override.is_sweep_override():
            return [text]
        found = islice(override.sweep_string_iterator(), MOST_RUNS + 1)
        return [restore_references(choice.strip("'\""), hidden) for choice in found]
    except (HydraException, ValueError, ArithmeticError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{key}={text} is not a sweep such as 1,2,4 or range(1,4): {cause}") from error


def _matching_presets(group: str, text: str, pattern: Glob, config_dir: Path | None) -> list[str]:
    if not (presets := sorted(available_presets(config_dir).get(group, ()))):
        raise UsageError(f"{group}={text}: glob() chooses among presets, as in profile=glob(npu*). List the values.")
    if not (found := pattern.filter(presets)):
        raise UsageError(f"{group}={text} matches no preset. The presets are: {', '.join(presets)}.")
    return found
