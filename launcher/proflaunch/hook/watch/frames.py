"""Copies the stacks of other threads, which are running.

Python 3.11 makes a frame's object when it is first asked for. If that starts a garbage collection, a finalizer can
let the frame's thread run on, and the object then points to freed memory. So the collector is off while the frames
are read. All of it happens in one call of C code, so that no other thread can run in between: none sees the collector
off, and none returns from a frame that we still hold.
"""

import gc
import sys
from itertools import accumulate, chain, compress, repeat, starmap, takewhile
from operator import attrgetter
from types import CodeType
from typing import Any

RawFrame = tuple[CodeType, int, int | None, dict[str, Any]]  # the code, the instruction, the line and the globals
read_frame = attrgetter("f_code", "f_lasti", "f_lineno", "f_globals")

# 3.11.0 shows frames that are being freed, and without the GIL no thread stands still.
CAN_SAMPLE = sys.version_info[:3] != (3, 11, 0) and getattr(sys, "_is_gil_enabled", lambda: True)()
_OUTWARD = ("f_back",) * 400
_ONCE = ((),)


def copy_stacks(thread: int | None = None) -> list[list[RawFrame]]:
    """Returns the stack of one thread, if it is alive, or of all. Each has its innermost frame first."""
    if not CAN_SAMPLE:
        return []
    innermost: dict[int, Any] = {}
    was_enabled: list[bool] = []
    stacks: list[list[RawFrame]] = []
    # These are all lazy, and run in the last statement.
    chosen = chain.from_iterable([innermost.values()]) if thread is None else filter(None, map(innermost.get, [thread]))
    walks: Any = map(accumulate, map(chain, zip(chosen), repeat(_OUTWARD)), repeat(getattr))
    copies: Any = map(list, map(map, repeat(read_frame), map(takewhile, repeat(bool), walks)))
    actions = chain(
        map(was_enabled.append, starmap(gc.isenabled, _ONCE)),
        starmap(gc.disable, _ONCE),
        map(innermost.update, starmap(sys._current_frames, _ONCE)),
        map(stacks.append, copies),
        starmap(innermost.clear, _ONCE),
        starmap(gc.enable, compress(_ONCE, was_enabled)),
    )
    try:
        list(actions)
    except Exception:  # for want of memory, or from an audit hook
        if any(was_enabled):
            gc.enable()
        raise
    return stacks
