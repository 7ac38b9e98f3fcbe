"""Limits on the size of inputs. Each is far above real use, and is listed in docs/limits.md."""

from proflaunch.errors import TraceError

EVENT_BYTES = 16 << 20  # also for one row of a table, and for what precedes and follows a trace's events
TRACE_BYTES = 100 << 30  # once decompressed
EXPANSION = 250  # decompressed size over compressed size; 10 to 40 for a real trace
EXPANSION_FREE_BYTES = 64 << 20  # up to this decompressed size, any ratio is allowed
ARCHIVE_BYTES = 1 << 40  # all its members, unpacked
ARCHIVE_MEMBERS = 100_000
ARCHIVE_DEPTH = 3  # archives within archives, counting the outermost
DOCUMENT_BYTES = 1 << 30  # a JSON file that is read whole
JSON_DEPTH = 200  # this depth is always read; deeper JSON is refused once it reaches Python's recursion limit
SPAN_DEPTH = 10_000  # operators, ranges and frames open at once on one thread
MOST_RANKS = 1_000_000  # also the largest parallel degree
MOST_STEPS = 10_000  # in one trace
MOST_WATCHED_STEPS = 10_000_000  # of a job; a rank logs 33 bytes for each
LARGEST_NUMBER = 10**15  # of bytes, elements, calls or milliseconds; a float64 still counts exactly

TOO_DEEP = f"it is nested far deeper than the limit of {JSON_DEPTH} levels, so the profiler did not write it"


def check_ranks(highest: int) -> None:
    if highest > MOST_RANKS:
        raise TraceError(f"it has a rank, world size or parallel degree over the limit of {MOST_RANKS:,}")


def check_steps(count: int) -> None:
    if count > MOST_STEPS:
        raise TraceError(f"it has {count:,} steps, over the limit of {MOST_STEPS:,}. Profile fewer steps in a cycle")


def check_trace_size(plain_bytes: int, stored_bytes: int) -> None:
    if plain_bytes > TRACE_BYTES:
        raise TraceError(f"it is over the limit of {TRACE_BYTES >> 30} GiB. Profile fewer steps in a cycle")
    if plain_bytes > max(EXPANSION_FREE_BYTES, EXPANSION * stored_bytes):
        raise TraceError(
            f"it decompresses to over the limit of {EXPANSION} times its size. If it is a trace, unpack it first"
        )


def check_archive(members: int, plain_bytes: int, stored_bytes: int) -> None:
    if members > ARCHIVE_MEMBERS:
        raise TraceError(f"the archive has over the limit of {ARCHIVE_MEMBERS:,} members. Unpack it first")
    if plain_bytes > ARCHIVE_BYTES:
        raise TraceError(f"the archive unpacks to over the limit of {ARCHIVE_BYTES >> 40} TiB. Unpack it first")
    if plain_bytes > max(EXPANSION_FREE_BYTES, EXPANSION * stored_bytes):
        raise TraceError(
            f"the archive unpacks to over the limit of {EXPANSION} times its size. If you trust it, unpack it first"
        )


def check_document_size(nbytes: int) -> None:
    if nbytes > DOCUMENT_BYTES:
        raise TraceError(f"it is over the limit of {DOCUMENT_BYTES >> 30} GiB for a file that is read whole")
