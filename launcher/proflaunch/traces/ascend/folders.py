"""Finds Ascend captures among a folder's files. It goes by their contents, since users rename and flatten them."""

import posixpath
import re
from collections.abc import Iterable

from proflaunch.runs.ascend import CAPTURE_SUFFIX, KERNELS_FILE, OUTPUT_FOLDER, STEPS_FILE, holds_device_times
from proflaunch.storage.location import Location

TRACE_FILE = "trace_view.json"
OPERATORS_FILE = "communication.json"
CLUSTER_FILE = "cluster_step_trace_time.csv"  # msprof-analyze's step totals for many ranks
INFO_FILE = re.compile(r"profiler_info(?:_(\d{1,7}))?\.json")
RAW_DATA = r"(FRAMEWORK|PROF_\d+_\w+)/"

_IN_CAPTURE = re.compile(rf"(.*?)(?:(?:^|(?<=/))(?:{OUTPUT_FOLDER}/|{INFO_FILE.pattern}$|{RAW_DATA}))")
_NAMED_CAPTURE = re.compile(rf"(.*{CAPTURE_SUFFIX}/)")


def capture_prefixes(files: Iterable[str]) -> list[str]:
    """Returns each capture's folder as a prefix of its files' paths: empty, or ending in a slash."""
    whole, flattened = set(), set()
    for name in files:
        if match := _IN_CAPTURE.match(name) or _NAMED_CAPTURE.match(name):
            whole.add(match[1])
        elif holds_device_times(base := posixpath.basename(name)):
            flattened.add(name.removesuffix(base))
    return sorted(whole | {prefix for prefix in flattened if not prefix.startswith(tuple(whole))})


def capture_of(location: Location) -> Location | None:
    """Returns the capture that contains an ASCEND_PROFILER_OUTPUT folder or one of its tables, or else None."""
    if location.name == OUTPUT_FOLDER:
        return location.parent
    if location.parent.name == OUTPUT_FOLDER:
        return location.parent.parent
    return location.parent if holds_device_times(location.name) else None


def bytes_to_read(files: dict[str, int], prefix: str = "") -> int:
    """Estimates the bytes to read from a capture, for the progress bar and the choice to read ranks in parallel."""
    folders = (prefix, f"{prefix}{OUTPUT_FOLDER}/")
    names = (KERNELS_FILE, STEPS_FILE, TRACE_FILE, OPERATORS_FILE)
    text = sum(files.get(folder + name, 0) for folder in folders for name in names)
    return text or sum(size for name, size in files.items() if name.startswith(folders) and name.endswith(".db"))
