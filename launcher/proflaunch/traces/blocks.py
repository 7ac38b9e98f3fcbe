"""Reads a Chrome trace in blocks. With several cores it reads ahead, and has other processes decode the blocks.

A boundary is a `}, {` that seems to separate two events. A piece runs from one block's last boundary to the next's.
"""

import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Generic, TypeVar

from proflaunch.traces.workers import Cores, Decoders

Batch = TypeVar("Batch")
Text = bytes | memoryview

BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{)")


@dataclass
class Block(Generic[Batch]):
    """Bytes of the file. `batch` is the decoded piece that begins with `lead` and ends at their last boundary."""

    text: bytes
    lead: bytes | None = None
    batch: Batch | None = None


def last_boundary(text: bytes) -> re.Match[bytes] | None:
    position = len(text)
    while (position := text.rfind(b"}", 0, position)) >= 0:
        if boundary := BOUNDARY.match(text, position):
            return boundary
    return None


def piece_parts(lead: bytes, boundary: re.Match[bytes]) -> tuple[Text, ...]:
    """Returns the parts of a JSON list of the events from `lead` to a boundary in the block after it."""
    return b"[", lead, memoryview(boundary.string)[: boundary.start() + 1], b"]"


def read_blocks(
    file: IO[bytes], size: int, decode: Callable[[Text], Batch], cores: Cores
) -> Generator[Block[Batch], None, None]:
    """Yields the same bytes and raises the same errors for any number of cores. Closing it stops the processes."""
    texts = iter(partial(file.read, size), b"")
    if cores.number > 1:
        decoders = Decoders(decode, cores, piece_bytes=size + size // 4 + 1024)
        try:
            if _started(decoders):
                yield from _decoded_ahead(texts, decoders)
                return
        finally:
            decoders.stop()
    yield from map(Block, texts)


def _started(decoders: Decoders[Batch]) -> bool:
    try:
        decoders.start()
    except OSError:  # at a limit on processes, memory or open files, this process can still read the trace alone
        return False
    return True


def _decoded_ahead(texts: Iterator[bytes], decoders: Decoders[Batch]) -> Iterator[Block[Batch]]:
    ahead: deque[Block[Batch]] = deque()
    lead, failure = None, None
    while True:
        try:
            text = next(texts, b"")
        except Exception as error:  # raised in its turn, since an earlier block may have an error of its own
            text, failure = b"", error
        if not text:
            break
        ahead.append(Block(text))
        boundary = last_boundary(text)
        if boundary and lead and sum(map(len, parts := piece_parts(lead, boundary))) <= decoders.piece_bytes:
            decoders.submit(*parts)
            ahead[-1].lead = lead
        lead = text[boundary.end() :] if boundary else None
        if len(ahead) == decoders.capacity:
            yield _with_batch(ahead.popleft(), decoders)
    while ahead:
        yield _with_batch(ahead.popleft(), decoders)
    if failure:
        raise failure


def _with_batch(block: Block[Batch], decoders: Decoders[Batch]) -> Block[Batch]:
    if block.lead:
        block.batch = decoders.next_result()
    return block
