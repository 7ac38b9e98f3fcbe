"""The line that a rank records about the exception that ended its script. Standard library only."""

import re

from proflaunch.storage.credentials import scrub

_LONGEST = 300
# torch's and torch_npu's own errors, the CPU allocator's, and those of CUDA's and CANN's libraries.
_OUT_OF_MEMORY = re.compile(
    r"(?i)out of memory|^\w*MemoryError|can(no|')t allocate memory|bad_alloc|_ALLOC_FAILED|failed to allocate memory"
)


def describe_error(error: BaseException | None) -> str | None:
    """Returns the exception's type and first line, or None if the script ended without one. Never raises."""
    if error is None or isinstance(error, SystemExit):
        return None
    try:
        lines = scrub(str(error)).strip().splitlines()
    except Exception:
        lines = []
    shown = next(filter(is_out_of_memory, lines), lines[0] if lines else "")
    return f"{type(error).__name__}: {shown}".removesuffix(": ")[:_LONGEST].encode(errors="replace").decode()


def is_out_of_memory(error: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(error))
