"""Expected failures, which reach the user as one message."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

STRICT_STATUS = 3  # the result is missing or partial, and the user asked to be told by the status


class ProflaunchError(Exception):
    """Nothing could be produced. The message names the cause and the fix."""

    status = 1


class UsageError(ProflaunchError):
    """Wrong usage or configuration, found before any rank starts."""

    status = 2


class TraceError(ProflaunchError):
    """One input cannot be read. The others are still analysed."""


class CutOffError(TraceError):
    def __str__(self) -> str:
        return "it is cut off, as when a rank is killed while saving or a copy is interrupted"


class NotATraceError(TraceError):
    """Some other file. Found in a folder, it is passed over."""


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence naming the nearest choice, with a leading space, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def printable(text: str) -> str:
    """Names from traces and file systems must not reach a terminal as escape codes."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
