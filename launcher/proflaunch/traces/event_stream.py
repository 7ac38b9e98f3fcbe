"""Decodes the events of a Chrome trace a piece at a time, so that memory does not grow with the file.

A piece is cut at a boundary: a `}, {` that seems to separate two events. A cut inside a string or a nested list
cannot decode, so a piece that decodes was cut correctly. Only a piece that fails is decoded event by event.
Another process's result is used only if it is of the very piece that is due, so the cores never affect the outcome.
"""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import IO, Generic, TypeVar

import msgspec

from proflaunch.errors import CutOffError, NotATraceError, TraceError
from proflaunch.limits import EVENT_BYTES, TOO_DEEP
from proflaunch.traces.blocks import BOUNDARY, Block, Text, last_boundary, piece_parts, read_blocks
from proflaunch.traces.file_kinds import NO_EVENTS, may_be_trace
from proflaunch.traces.repair import repaired_versions
from proflaunch.traces.workers import ONE_CORE, Cores

Event = TypeVar("Event")
Batch = TypeVar("Batch")

CHUNK_BYTES = 1 << 20  # larger pieces fall out of the processor's cache, and smaller ones cost more to join
_RETRY_BYTES = 1 << 16  # a block that fails is tried again in parts, since single events take several times as long
_MAX_FALSE_BOUNDARIES = 10_000
_MAX_FALSE_ENDS = 100
# Finding an event's end and repairing it both reread bytes. This budget keeps that linear in the size of the file.
_REREADS_PER_BYTE, _FREE_REREAD_BYTES = 20, 32 << 20

GZIP_MAGIC = b"\x1f\x8b"
_WRONG_ENCODINGS = {
    **dict.fromkeys((BOM_UTF16_LE, BOM_UTF16_BE), "it is UTF-16 text, as PowerShell's > writes. Save it as UTF-8"),
    GZIP_MAGIC: "it is gzipped twice. Unpack it once",
}
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BARE_LIST = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
_END = re.compile(rb'\}\s*(?:,\s*)?\](?=\s*(?:,\s*"|\}\s*\Z|\Z))')
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError)


class EventStream(Generic[Event, Batch]):
    """Decodes each piece to events, and reduces those to a batch. Both functions may run in another process."""

    def __init__(
        self,
        file: IO[bytes],
        decode: Callable[[Text], list[Event]],
        to_batch: Callable[[list[Event]], Batch],
        chunk_bytes: int = CHUNK_BYTES,
        cores: Cores = ONE_CORE,
    ) -> None:
        self._blocks = read_blocks(file, chunk_bytes, partial(_batch_of, decode, to_batch), cores)
        self._decode, self._to_batch = decode, to_batch
        self._put_back: deque[Block[Batch]] = deque()
        self._ended = False
        self._reread_budget = _FREE_REREAD_BYTES
        self.envelope = b""
        self.repaired = 0
        self.skipped = 0

    def read(self, add: Callable[[Batch], None]) -> None:
        """Passes each batch to `add`, in the file's order. Then `envelope` is the file's JSON without the events."""
        try:
            with closing(self._blocks):
                for batch in self._batches():
                    add(batch)
        except RecursionError as error:
            raise TraceError(TOO_DEEP) from error

    def _batches(self) -> Iterator[Batch]:
        self._read_head()
        pending = b""
        while not self._ended:
            block = self._read_after(pending)
            boundary = last_boundary(block.text)
            if boundary and (batch := self._decode_piece(pending, block, boundary)) is not None:
                pending = block.text[boundary.end() :]
            elif len(pending) <= _RETRY_BYTES < len(block.text):
                starts = reversed(range(0, len(block.text), _RETRY_BYTES))
                self._put_back.extendleft(Block(block.text[start : start + _RETRY_BYTES]) for start in starts)
                continue
            else:
                events, pending = self._decode_singly(pending + block.text, at_end_of_file=not block.text)
                batch = self._to_batch(events)
            yield batch
        while text := self._read_after(pending).text:
            pending += text
        if _EVENTS_KEY.search(pending):
            raise TraceError("it holds several traces, one after another. Give each a file of its own")
        self.envelope += b"]" + pending
        if self.envelope.count(b"{") > self.envelope.count(b"}") and _is_truncated(self.envelope):
            raise CutOffError

    def _read_after(self, pending: bytes) -> Block[Batch]:
        if len(pending) > EVENT_BYTES:
            raise TraceError(f"it has over the limit of {EVENT_BYTES >> 20} MiB with no complete trace event")
        # Doubling the pending bytes at each read keeps the time for one huge event linear.
        blocks = [self._next_block()]
        missing = min(len(pending), EVENT_BYTES - len(pending))
        while blocks[-1].text and (missing := missing - len(blocks[-1].text)) > 0:
            blocks.append(self._next_block())
        return blocks[0] if len(blocks) == 1 else Block(b"".join(each.text for each in blocks))

    def _next_block(self) -> Block[Batch]:
        if self._put_back:
            return self._put_back.popleft()
        block = next(self._blocks, Block(b""))
        self._reread_budget += _REREADS_PER_BYTE * len(block.text)
        return block

    def _count_reread(self, nbytes: int) -> None:
        self._reread_budget -= nbytes
        if self._reread_budget < 0:
            raise TraceError("it is too damaged to tell its events apart")

    def _read_head(self) -> None:
        head = b""
        while not ((start := _BARE_LIST.match(head) or _EVENTS_KEY.search(head)) and head[start.end() :].strip()):
            if len(head) > EVENT_BYTES and not start and not may_be_trace(head):
                raise NotATraceError(f"{NO_EVENTS} within the limit of {EVENT_BYTES >> 20} MiB from its start")
            block = self._read_after(head).text
            if not block:
                text = head.strip()
                if not text or start or (text.startswith(b"{") and not text.endswith(b"}") and may_be_trace(text)):
                    raise CutOffError
                raise NotATraceError(NO_EVENTS)
            if not head and (cause := _WRONG_ENCODINGS.get(block[:2])):
                raise TraceError(cause)
            head += block
        self.envelope, rest = head[: start.end()], head[start.end() :].lstrip()
        self._ended = rest.startswith(b"]")
        if rest := rest[self._ended :]:
            self._put_back.append(Block(rest))

    def _decode_piece(self, pending: bytes, block: Block[Batch], boundary: re.Match[bytes]) -> Batch | None:
        if block.batch is not None and block.lead == pending:
            return block.batch
        events = self._try_decode(b"".join(piece_parts(pending, boundary)))
        return None if events is None else self._to_batch(events)

    def _try_decode(self, piece: bytes) -> list[Event] | None:
        try:
            return self._decode(piece)
        except _UNDECODABLE:
            return None

    def _decode_singly(self, text: bytes, at_end_of_file: bool) -> tuple[list[Event], bytes]:
        """Decodes the complete events in `text` one by one, and returns them with the remaining bytes."""
        boundaries = [(match.start() + 1, match.end()) for match in BOUNDARY.finditer(text)]
        boundaries.append((len(text), len(text)))
        events: list[Event] = []
        position = first = 0
        while first < len(boundaries):
            last = self._true_boundary(text, position, boundaries, first)
            if last == len(boundaries) - 1 and not at_end_of_file:
                return events, text[position:]
            event = text[position : boundaries[last][0]]
            decoded = self._decode_one(event) if last < len(boundaries) - 1 else None
            if decoded is None:
                if ending := self._decode_last(event):
                    self._ended = True
                    return events + ending[0], text[position + ending[1] :]
                if last == len(boundaries) - 1:
                    break
                decoded = self._repair(event)
                if decoded is None:
                    self.skipped += 1
            events += decoded or []
            position, first = boundaries[last][1], last + 1
        raise CutOffError

    def _decode_last(self, text: bytes) -> tuple[list[Event], int] | None:
        """Returns the last event and the offset after the event list, or None if the list does not end in `text`."""
        ends = list(islice(_END.finditer(text), _MAX_FALSE_ENDS))
        for decode in (self._decode_one, self._repair):
            for end in ends:
                if (decoded := decode(text[: end.start() + 1])) is not None:
                    return decoded, end.end()
        return None

    def _decode_one(self, event: bytes) -> list[Event] | None:
        self._count_reread(len(event))
        return self._try_decode(b"[%b]" % event)

    def _repair(self, event: bytes) -> list[Event] | None:
        for version in repaired_versions(event):
            if (decoded := self._decode_one(version)) is not None:
                self.repaired += 1
                return decoded
        return None

    def _true_boundary(self, text: bytes, position: int, boundaries: list[tuple[int, int]], first: int) -> int:
        """Returns the index of the boundary that ends the event at `position`, skipping those inside the event."""
        view = memoryview(text)
        for index in range(first, min(len(boundaries), first + _MAX_FALSE_BOUNDARIES)):
            self._count_reread(boundaries[index][0] - position)
            try:
                msgspec.json.decode(view[position : boundaries[index][0]], type=msgspec.Raw)
                return index
            except _UNDECODABLE as error:
                if "trailing" in str(error) and index > first:
                    return index  # the last event, with the end of the list after it
                if "truncated" not in str(error):
                    return first
        return min(len(boundaries) - 1, first + _MAX_FALSE_BOUNDARIES)


def _is_truncated(envelope: bytes) -> bool:
    try:
        msgspec.json.decode(envelope, type=msgspec.Raw)
    except _UNDECODABLE as error:
        return "truncated" in str(error) or not envelope.rstrip().endswith(b"}")
    return False


def _batch_of(decode: Callable[[Text], list[Event]], to_batch: Callable[[list[Event]], Batch], piece: Text) -> Batch:
    return to_batch(decode(piece))
