"""The stack samples that the hook stores with a trace. Standard library only."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from proflaunch.runs.watch_files import LIBRARY, TORCH, USER, Frame

SAMPLES_KEY = "proflaunchSamples"  # in the metadata of a torch.profiler trace
SAMPLES_FILE = "proflaunch_samples.json"  # in an Ascend capture
INTERVAL_S = 0.01
_UNSAFE = re.compile(r'["\\\x00-\x1f\ud800-\udfff]')  # Kineto rewrites the backslash of any JSON escape

Line = tuple[str, str]  # the user's line, and the library's line or torch's function within it; either may be empty


@dataclass
class WindowSamples:
    """Times are nanoseconds on the wall clock."""

    lines: list[Line] = field(default_factory=list)
    samples: list[tuple[int, int]] = field(default_factory=list)  # a time, and an index into `lines`
    collections: list[tuple[int, int]] = field(default_factory=list)  # of garbage: the start and the end
    interval_s: float = INTERVAL_S


def line_of(frames: Sequence[Frame]) -> Line:
    """`frames` are outermost first. With none of the user's, the innermost library's line takes its place."""
    users, libraries = ([at for at, frame in enumerate(frames) if frame.owner == owner] for owner in (USER, LIBRARY))
    if not (users or libraries):
        return "", ""
    own = (users or libraries)[-1]
    within = [frames[at] for at in libraries if at > own] or [each for each in frames[own:] if each.owner == TORCH]
    return _UNSAFE.sub("?", str(frames[own])), _UNSAFE.sub("?", str(within[-1])) if within else ""
