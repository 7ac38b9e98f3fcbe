"""Tells from a file's first bytes that it is no trace, or is one in a form that is not read."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

from proflaunch.errors import NotATraceError, TraceError
from proflaunch.storage.compression import archive_format, compression_of, refuse_unsupported

HEAD_BYTES = 1 << 16
NO_EVENTS = "it is not a profiler trace: it has no traceEvents"

# The keys that profilers write before their events, and the key that every event has.
_TRACE_KEY = re.compile(
    rb'"(schemaVersion|deviceProperties|distributedInfo|displayTimeUnit|baseTimeNanoseconds)"\s*:'
    rb'|"traceEvents"\s*:\s*(\[|\Z)'
)
_EVENT_KEY = re.compile(rb'"ph"\s*:')
_TOO_SHORT_TO_TELL = 256


def check_head(head: bytes) -> None:
    """Raises TraceError unless these bytes, once decompressed, may begin a trace that can be read."""
    refuse_unsupported(head)
    if archive_format(head):
        raise TraceError("it is an archive. Give it a name that ends in .zip or .tar, or unpack it")
    if compression_of(head):
        raise TraceError("it is compressed twice. Unpack it once")
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        text = head.decode("utf-16", errors="replace").encode()
        if _TRACE_KEY.search(text) or _EVENT_KEY.search(text):
            raise TraceError("it is UTF-16 text, as PowerShell's > writes. Save it as UTF-8")
        raise NotATraceError(NO_EVENTS)
    text = head.removeprefix(BOM_UTF8).strip()
    is_long_enough = text.endswith(b"]") or len(text) >= _TOO_SHORT_TO_TELL
    if text.startswith(b"[") and is_long_enough and not _EVENT_KEY.search(text):
        raise NotATraceError("it is not a profiler trace: it is a list of other things than events")


def may_be_trace(head: bytes) -> bool:
    """Tells whether JSON in which no list of events was found is a damaged trace, rather than another document."""
    return len(head.strip()) < _TOO_SHORT_TO_TELL or bool(_TRACE_KEY.search(head, 0, HEAD_BYTES))


def begins_as_trace(head: bytes) -> bool:
    return bool(_TRACE_KEY.search(head) or _EVENT_KEY.search(head))
