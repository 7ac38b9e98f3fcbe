"""What the user tells the analysis."""

import msgspec

from proflaunch.analysis.rules import SiteRule


class Options(msgspec.Struct):
    dims: dict[str, int] = {}
    steps: str | None = None  # the step numbers to average, such as `9,11-13`
    groups: dict[str, str] = {}  # a group's name or label, to its purpose
    site_rules: list[SiteRule] = []
