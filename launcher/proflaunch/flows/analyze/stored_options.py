"""Reads and validates the options that a run was stored with."""

import re
from typing import Any

import msgspec

from proflaunch.analysis.options import Options
from proflaunch.analysis.rules import PURPOSES
from proflaunch.config.schema import Config, ProfileConfig
from proflaunch.config.validate import validate
from proflaunch.dimension_names import DIMENSIONS
from proflaunch.errors import DamagedError, UsageError
from proflaunch.limits import MOST_RANKS
from proflaunch.ranges import parse_ranges
from proflaunch.runs.manifest import MANIFEST_FILE, Manifest
from proflaunch.runs.validation import check_numbers


def over_stored(given: Options, manifest: Manifest | None) -> Options:
    """Returns the run's stored options, overridden by the given ones."""
    if manifest is None:
        return given
    base = stored_options(manifest.analysis, f"the run's {MANIFEST_FILE}")
    return msgspec.structs.replace(
        base,
        dims=base.dims | given.dims,
        steps=given.steps or base.steps,
        peak_tflops=given.peak_tflops or base.peak_tflops,
        whole=given.whole,
        groups=base.groups | given.groups,
        site_rules=given.site_rules + base.site_rules,
    )


def stored_options(stored: dict[str, Any], file: object) -> Options:
    try:
        options = msgspec.convert(stored, Options)
        parse_ranges("0" if options.steps is None else options.steps)
    except ValueError as error:
        raise DamagedError(file, f"analysis: {error}") from error
    check_numbers(file, options.dims.values(), 1, MOST_RANKS)
    check_numbers(file, [options.stall_s, options.slowdown])
    check_numbers(file, [(options.peak_tflops or 1) * 1000], lowest=1)
    purposes = {*options.groups.values(), *(rule.purpose for rule in options.site_rules)}
    if unknown := (options.dims.keys() - set(DIMENSIONS)) | (purposes - PURPOSES.keys()):
        raise DamagedError(file, f"analysis: {min(unknown)[:40]!r} is not a dimension or an axis")
    # A rules file gives plain text. Any other pattern could take forever to match.
    if any(re.escape(re.sub(r"(?s)\\(.)", r"\1", rule.pattern)) != rule.pattern for rule in options.site_rules):
        raise DamagedError(file, "analysis: a call-site rule is not plain text")
    return options


def check_stored_profile(stored: dict[str, Any], file: object) -> None:
    try:
        profile = msgspec.convert(stored, ProfileConfig)
        msgspec.convert(profile.ranks, str)
        validate(Config(profile=profile))
    except (msgspec.ValidationError, UsageError) as error:
        raise DamagedError(file, str(error).rstrip(".")) from error
