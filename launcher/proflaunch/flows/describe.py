"""What a report calls its input."""

import glob
from collections.abc import Sequence

from proflaunch.runs.manifest import CONFIG_FILE
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.storage import Location


def describe_paths(paths: Sequence[str]) -> tuple[str, str]:
    """A name, and the configuration if the input is one of our runs."""
    first = Location.of(paths[0])
    if len(paths) > 1 or (glob.has_magic(first.name) and not first.exists()):
        return first.parent.name, ""
    is_run = first.is_folder() and (first / RUN_FILE).exists() and (first / CONFIG_FILE).is_plain_file()
    return first.name, (first / CONFIG_FILE).read().decode(errors="replace") if is_run else ""
