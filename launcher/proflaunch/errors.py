"""Expected failures, which the user sees as one message with no traceback, and functions that word messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

STRICT_STATUS = 3  # the exit status under --strict or output.strict when the result is missing or partial


class ProflaunchError(Exception):
    """A failure that leaves no result. Its message gives the cause and the fix, and `status` is the exit status."""

    status = 1


class UsageError(ProflaunchError):
    """Wrong usage or configuration, found before any rank starts."""

    status = 2


class DamagedError(ProflaunchError):
    def __init__(self, file: object, cause: str) -> None:
        super().__init__(f"{file} is damaged ({cause}). Copy it again.")


class TraceError(ProflaunchError):
    """One input cannot be read. The others are still analyzed."""


class CutOffError(TraceError):
    def __str__(self) -> str:
        return "it is cut off, as when a rank is killed while saving or a copy is interrupted"


class NotATraceError(TraceError):
    """The file is not a profiler trace. It is skipped if it was only found by searching a folder."""


def counted(count: int, one: str, several: str) -> str:
    """Returns a phrase such as `1 event was` or `1,200 events were`."""
    return f"{count:,} {one if count == 1 else several}"


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns " Did you mean X?" for the closest choice, or "" if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def printable(text: str) -> str:
    """Replaces unprintable characters with "?", so that trace and file names cannot send terminal escape codes."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
