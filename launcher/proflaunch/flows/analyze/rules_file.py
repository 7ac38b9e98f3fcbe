"""Reads the user's rules file: a map of groups to axes, and call-site rules that are tried before the built-in ones."""

import re
from collections.abc import Collection
from pathlib import Path

import msgspec
import yaml

from proflaunch.analysis.options import Options
from proflaunch.analysis.parts import AXES
from proflaunch.analysis.rules import SiteRule
from proflaunch.errors import UsageError, did_you_mean
from proflaunch.traces.collective_names import KINDS

_PURPOSE_OF_AXIS = {axis: axis for axis in AXES} | {"tp": "tensor"}


class _Site(msgspec.Struct, forbid_unknown_fields=True):
    contains: str
    axis: str
    label: str | None = None
    kinds: list[str] = []


class _Rules(msgspec.Struct, forbid_unknown_fields=True):
    groups: dict[str, str] = {}
    sites: list[_Site] = []


def with_rules_file(options: Options, path: str) -> Options:
    try:
        # This loader leaves every value as text, so a group named 010 keeps its name.
        rules = msgspec.convert(yaml.load(Path(path).expanduser().read_bytes(), yaml.BaseLoader) or {}, _Rules)
    except OSError as error:
        raise UsageError(f"rules file {path}: {error.strerror}.") from error
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise UsageError(f"rules file {path}: {problem}. It holds `groups` (name: axis) and a list `sites`.") from error

    def checked(what: str, value: str, choices: Collection[str]) -> str:
        if value not in choices:
            hint = did_you_mean(value, choices)
            raise UsageError(f"rules file {path}: the {what} {value} is not one of {', '.join(choices)}.{hint}")
        return value

    def purpose(axis: str) -> str:
        return _PURPOSE_OF_AXIS[checked("axis", axis.removesuffix("_wait"), _PURPOSE_OF_AXIS)]

    sites = [
        SiteRule(
            re.escape(site.contains),
            purpose(site.axis),
            site.label or site.contains,
            tuple(checked("kind", kind, KINDS) for kind in site.kinds),
            overrides_name=True,
        )
        for site in rules.sites
    ]
    groups = {name: purpose(axis) for name, axis in rules.groups.items()}
    return msgspec.structs.replace(options, groups=groups, site_rules=sites)
