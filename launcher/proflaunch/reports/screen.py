"""Fits blocks of text on one screen, the most important first, and says what it leaves out."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from proflaunch.errors import printable

# Of a screen of 40, which also has a blank line, the launcher's first message and the job's status.
MOST_LINES = 36
_LABEL_WIDTH = 10
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(ms|s|KiB|MiB)\b)|(?<=step) (?=\d)")
_GLUE = "\ue000"  # stands for a space at which no line may break; rich would break at a no-break space


class Importance(IntEnum):
    ESSENTIAL = auto()
    HIGH = auto()
    MEDIUM = auto()
    LOW = auto()
    LOWEST = auto()
    SPACING = auto()


@dataclass
class Line:
    """`text` follows `head`, and is indented as far where it wraps."""

    head: str | Text
    text: str | Text = ""
    is_command: bool = False  # never wrapped, so that it can be copied

    def rows(self, width: int | None) -> list[Text]:
        head, text = (Text.assemble(each) for each in (self.head, self.text))
        head.plain, text.plain = (printable(each.plain).replace("\n", " ") for each in (head, text))
        if width is None or self.is_command or head.cell_len + text.cell_len <= width:
            rows = [head + text]
        else:
            indent = min(head.cell_len, width // 2)
            text.plain = _BEFORE_A_UNIT.sub(_GLUE, text.plain)
            first, *rest = text.wrap(_CONSOLE, max(width - head.cell_len, width // 4))
            rows = [head + first, *(Text(" " * indent) + each for each in rest)]
        for row in rows:
            row.plain = row.plain.replace(_GLUE, " ")
            row.rstrip()
        return rows


@dataclass(eq=False)
class Block:
    """Lines that are shown or left out together."""

    lines: list[Line]
    importance: Importance
    noun: str = ""  # what to call it if it is left out. Once one is, so are the later blocks with this noun.
    code: str = ""  # of a warning
    message: str = ""  # goes to stderr, after all lines
    needs: "Block | None" = None  # it is shown only together with that one
    _heights: dict[int, int] = field(default_factory=dict)

    def height(self, width: int) -> int:
        if width not in self._heights:
            rows = [row.plain for line in self.lines for row in line.rows(width)]
            rows += f"proflaunch: {self.message}".split("\n") if self.message else []
            self._heights[width] = sum(max(1, math.ceil(cell_len(row) / width)) for row in rows)
        return self._heights[width]


_CONSOLE = Console()  # only measures


def labelled(label: str, text: str, is_command: bool = False) -> Line:
    return Line(Text(f"{label:<{_LABEL_WIDTH - 1}} ", "bold"), text, is_command)


def fit(blocks: Sequence[Block], full_command: str, width: int) -> list[Block]:
    """Returns the blocks that fit, in their order, and a note on the others, which `full_command` shows."""
    if sum(block.height(width) for block in blocks) <= MOST_LINES and all(map(_has_content, blocks)):
        return list(blocks)
    kept, refused = list[Block](), set[str]()
    for block in sorted(filter(_has_content, blocks), key=lambda block: block.importance):
        if block.noun in refused or (block.needs and block.needs not in kept):
            continue
        tried = [*kept, block]
        if sum(each.height(width) for each in (*tried, *_note(blocks, tried, full_command))) <= MOST_LINES:
            kept = tried
        elif block.noun and not block.code:  # a short warning may follow a long one
            refused.add(block.noun)
    return [*(block for block in blocks if block in kept), *_note(blocks, kept, full_command)]


def render(blocks: Sequence[Block], width: int | None) -> Text:
    return Text("\n").join(row for block in blocks for line in block.lines for row in line.rows(width))


def _has_content(block: Block) -> bool:
    """A block without content stands for something that never fits, so that the note names it."""
    return bool(block.lines or block.message)


def _note(blocks: Sequence[Block], kept: list[Block], full_command: str) -> list[Block]:
    left_out = [each for each in blocks if each.noun and each not in kept and (not each.needs or each.needs in kept)]
    if not left_out:
        return []
    names = []
    for noun, count in Counter(block.noun for block in left_out).items():
        codes = " ".join(dict.fromkeys(f"[{block.code}]" for block in left_out if block.noun == noun and block.code))
        names.append(noun if "{" not in noun else f"{noun.format(n=f'{count:,}', s='s' * (count > 1))} {codes}".strip())
    lines = [labelled("Left out", f"{', '.join(names)}. To see all:"), labelled("", full_command, is_command=True)]
    return [Block(lines, Importance.ESSENTIAL)]
