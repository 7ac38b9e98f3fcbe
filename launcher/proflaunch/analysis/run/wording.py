"""Phrases that the findings share."""

import re
from collections.abc import Sequence

from proflaunch.analysis.run.blame import Blame
from proflaunch.analysis.run.series import Series
from proflaunch.ranges import name_numbers

MOST_STEPS_LISTED = 1000  # in a finding's `steps`
_NAME_WIDTH = 40
_LONGEST_LIST, _LISTED_WIDTH = 60, 44  # in characters
_KERNEL_NOISE = re.compile(
    r"^void |\(anonymous namespace\)::|^autograd::engine::evaluate_function: |(?<=\w)[<(].*", re.DOTALL
)
_WRAPPER = re.compile(r"^.{0,100}?\b(CppNode|cutlass::Kernel2?|device_kernel)<|^std::enable_if<.*?>::type ")
_NAMESPACES = re.compile(r"^(\w+::)+")


def short_name(name: str) -> str:
    """Cuts a kernel's or an operator's name for display: first its arguments, then its namespaces, then its middle."""
    if len(name) <= _NAME_WIDTH and not name.startswith("void "):
        return name
    name = _KERNEL_NOISE.sub("", _WRAPPER.sub("", name)).rstrip("> ")
    name = _NAMESPACES.sub("", name) if len(name) > _NAME_WIDTH else name
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 15]}...{name[-12:]}"


def size_text(nbytes: float) -> str:
    if nbytes < 2**10:
        return f"{nbytes:,.0f} bytes"
    return f"{nbytes / 2**10:,.1f} KiB" if nbytes < 2**20 else f"{nbytes / 2**20:,.1f} MiB"


def ms_text(ms: float) -> str:
    """Returns a figure that also stands elsewhere, such as a part or a finding's cost, always rounded alike."""
    return f"{ms:,.1f} ms" if ms >= 0.1 else f"{ms:.3f} ms"


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.0f} ms" if ms >= 10 else f"{ms:.2g} ms"
    return f"{ms / 1e3:.1f} s" if ms < 100_000 else f"{ms / 60_000:,.1f} min"


def some_steps(steps: Sequence[int]) -> str:
    return name_numbers("step", steps) if len(steps) <= 5 else f"{len(steps):,} steps from {steps[0]} to {steps[-1]}"


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Returns a phrase such as `ranks 0-2,5`. A long list becomes its length and its start."""
    text = name_numbers(noun, numbers)
    start = text.partition(" ")[2][:_LISTED_WIDTH].rpartition(",")[0]
    return text if len(text) < _LONGEST_LIST else f"{len(numbers):,} {noun}s ({start}, ...)"


def some_ranks(ranks: Sequence[int]) -> str:
    return numbered("rank", ranks)


def source_name(label: str) -> str:
    """Returns a source of communication, with a word on the label that does not explain itself."""
    return label.replace("trainer sync", "trainer sync (the framework's barriers and metrics)")


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def who_and_where(blame: Blame, series: Series) -> str:
    """Returns a sentence, with a space before it, on whose time it is."""
    place = f" {blame.place}" if blame.place else ""
    if len(series.ranks) == 1:
        return f" The time passes{place}." if place else ""
    if not blame.ranks:
        return " No rank could be singled out" + (f"; the time passes{place}." if place else ".")
    place = place or " outside communication"
    if len(blame.ranks) == len(series.ranks):
        return f" Every rank spends the time{place}."
    verb = "spends" if len(blame.ranks) == 1 else "spend"
    return f" {upper_first(some_ranks(blame.ranks))} {verb} the time{place}, and the others wait."
