"""The limit for reading a trace: reads it in pieces, decodes the fields that proflaunch uses, and keeps nothing."""

import gc
import re
import sys

import msgspec

ARGUMENTS = {
    **dict.fromkeys(("Sequence number", "Fwd thread id", "correlation", "In msg nelems", "Out msg nelems"), int),
    **dict.fromkeys(("Input type", "Input Dims", "Concrete Inputs"), msgspec.Raw),
    **dict.fromkeys(("Collective name", "dtype", "Process Group Name", "Process Group Description"), str | int),
}
FIELDS = [
    (f"field{at}", kind, msgspec.field(name=name, default=None)) for at, (name, kind) in enumerate(ARGUMENTS.items())
]
Arguments = msgspec.defstruct("Arguments", FIELDS, gc=False)
BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{)")
PIECE_BYTES = 1 << 20


class Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    args: Arguments | None = None


def last_boundary(block):
    position = len(block)
    while (position := block.rfind(b"}", 0, position)) >= 0:
        if boundary := BOUNDARY.match(block, position):
            return boundary
    return None


gc.disable()
bytes(8 << 20)  # as in proflaunch, so that glibc keeps the memory of one piece for the next
decode = msgspec.json.Decoder(list[Event], strict=False).decode
with open(sys.argv[1], "rb") as file:
    head = file.read(PIECE_BYTES)
    pending = head[re.search(rb'"traceEvents"\s*:\s*\[', head).end() :]
    while block := file.read(PIECE_BYTES):
        try:
            boundary = last_boundary(block)
            decode(b"".join((b"[", pending, memoryview(block)[: boundary.start() + 1], b"]")))
            pending = block[boundary.end() :]
        except (AttributeError, msgspec.DecodeError):  # no boundary, or one that is not between events
            pending += block
if len(pending) > 3 * PIECE_BYTES:
    sys.exit("much of the trace was not decoded")
