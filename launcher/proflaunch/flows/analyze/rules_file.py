"""Reads the user's rules file: the axes of groups, call sites and kernels, tried before the built-in rules."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import msgspec
import yaml

from proflaunch.analysis.options import Options
from proflaunch.analysis.parts import AXES
from proflaunch.analysis.rules import COMPUTES, SiteRule
from proflaunch.errors import UsageError, did_you_mean
from proflaunch.traces.collective_names import KINDS

_PURPOSE_OF_AXIS = {axis: axis for axis in AXES} | {"tp": "tensor"}


class _Site(msgspec.Struct, forbid_unknown_fields=True):
    contains: str
    axis: str
    label: str | None = None
    kinds: list[str] = []


class _Kernel(msgspec.Struct, forbid_unknown_fields=True):
    contains: Annotated[str, msgspec.Meta(min_length=1)]
    axis: str
    label: str | None = None


class _Rules(msgspec.Struct, forbid_unknown_fields=True):
    groups: dict[str, str] = {}
    sites: list[_Site] = []
    kernels: list[_Kernel] = []


def with_rules_file(options: Options, path: str) -> Options:
    try:
        # This loader leaves every value as text, so a group named 010 keeps its name.
        rules = msgspec.convert(yaml.load(Path(path).expanduser().read_bytes(), yaml.BaseLoader) or {}, _Rules)
    except OSError as error:
        raise UsageError(f"rules file {path}: {error.strerror}.") from error
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        problem = " ".join(str(error).split())
        layout = "It holds `groups` (name: axis) and a list `sites`, and may have a list `kernels`."
        raise UsageError(f"rules file {path}: {problem}. {layout}") from error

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
    kernels = [
        SiteRule(
            re.escape(each.contains),
            COMPUTES if each.axis == COMPUTES else purpose(each.axis),
            each.label or each.contains,
            overrides_name=True,
            is_kernel=True,
        )
        for each in rules.kernels
    ]
    groups = {name: purpose(axis) for name, axis in rules.groups.items()}
    return msgspec.structs.replace(options, groups=groups, site_rules=kernels + sites)
