"""The names that on-demand profiling uses. Standard library only.

Each trigger gives a window. In the spool that is a spool of its own, and in the run folder a run of its own.
"""

import re
from collections.abc import Iterable
from pathlib import Path

TRIGGERS_FOLDER = "triggers"  # in the run folder and in the spool: an empty file named for each window's number
_WINDOW = re.compile(r"window_([1-9][0-9]*)")


def window_folder(number: int) -> str:
    return f"window_{number}"


def window_numbers(names: Iterable[str]) -> list[int]:
    return sorted({int(found[1]) for found in map(_WINDOW.fullmatch, names) if found})


def done_marker(rank_folder: Path) -> Path:
    """Tells the launcher that the rank will write no more to this folder."""
    return rank_folder.with_suffix(".done")
