"""Finds the commands in the README and docs/."""

import re
import shlex
from typing import NamedTuple

from support.commands import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_PROGRAM = re.compile(r"(proflaunch|python3?|pip|pytest|torchrun|sbatch|srun|kubectl|source|scripts/\S+|\.venv/\S+) ")
_NAME = re.compile(r"(proflaunch( [a-z]+)?( --)?|(python )?scripts/\S+)")  # speaks of a program, and gives it nothing
_NEEDS = re.compile(r"#\s*needs .*\b(GPUs?|NPUs?|cluster|cloud account)$")


class Command(NamedTuple):
    page: str
    text: str
    is_marked: bool  # as needing hardware, a cluster or a cloud account


def blocks(text, language):
    return [content for its_language, content in _BLOCK.findall(text) if its_language == language]


def commands_in(text, page=""):
    """Every line of a block that is not marked as something else, and each command within a sentence."""
    lines = [
        line
        for language, content in _BLOCK.findall(text)
        for line in content.replace("\\\n", "").splitlines()
        if language not in ("text", "yaml", "python", "json") and (language or _PROGRAM.match(line))
    ]
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", _BLOCK.sub("", text))]
    lines += [span for span in spans if _PROGRAM.match(span) and not _NAME.fullmatch(span)]
    found = [
        Command(page, " ".join(re.sub(r"(^|\s)#.*", "", line).split()), bool(_NEEDS.search(line))) for line in lines
    ]
    return [command for command in found if command.text]


COMMANDS = [command for page in PAGES for command in commands_in(page.read_text(), page.name)]


def documented(beginning):
    """Returns the manual's command that is this text, or the only one that begins so. The caller must run it."""
    texts = {command.text for command in COMMANDS}
    found = {beginning} & texts or {text for text in texts if text.startswith(beginning)}
    assert len(found) == 1, f"the manual has {len(found)} commands that begin with {beginning!r}"
    return found.pop()


def arguments_of(command):
    """The words after the program, with the checkout's files by their full paths."""
    return [str(ROOT / word) if word.startswith(("scripts/", "tests/")) else word for word in shlex.split(command)[1:]]
