"""Reads the rank summaries in a run folder, which another release may have written."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import astuple, replace

from proflaunch.analysis.job.reduced.collectives import COLUMNS
from proflaunch.analysis.job.reduced.figures import Count, Ms, SignedMs
from proflaunch.analysis.summaries import (
    SUMMARY_VERSIONS,
    Exchanges,
    OperatorUse,
    RankSummary,
    Step,
    Structure,
    summary_version,
)
from proflaunch.errors import DamagedError, ProflaunchError
from proflaunch.flows.analyze.summary_checks import IMPLAUSIBLE, check_summary
from proflaunch.limits import LARGEST_NUMBER, MOST_RANKS
from proflaunch.notices import Notice
from proflaunch.ranges import name_numbers
from proflaunch.runs.manifest import StoredFile
from proflaunch.runs.nodes import checksum, decode, read_many
from proflaunch.runs.record import Capture, RankRecord
from proflaunch.runs.validation import check_numbers
from proflaunch.storage.location import Location
from proflaunch.traces.sources import TraceSource, trace_size

_EMPTY = msgspec.Raw(b"[]")
_MOST_REMEMBERED = 32


class _Header(msgspec.Struct):
    rank: int
    version: int = 1  # the first release wrote none


class _Exchanges(msgspec.Struct):
    """`Exchanges` as it is stored. The lists that repeat from step to step and rank to rank are decoded only once."""

    group: str
    size: Count | None
    columns: msgspec.Raw
    ms: list[Ms]
    elapsed_ms: list[SignedMs]
    nbytes: msgspec.Raw
    kinds: msgspec.Raw = _EMPTY
    sent_bytes: msgspec.Raw = _EMPTY

    def decoded(self, name: str) -> Exchanges:
        try:
            columns, kinds = _COLUMN_LISTS.decode(self.columns), _KIND_LISTS.decode(self.kinds)
            nbytes, sent_bytes = _SIZE_LISTS.decode(self.nbytes), _SIZE_LISTS.decode(self.sent_bytes)
        except (ValueError, RecursionError) as error:
            raise DamagedError(name, f"exchanges: {error}") from error
        lengths = map(len, (columns, self.ms, self.elapsed_ms, nbytes, kinds or columns, sent_bytes or columns))
        if not columns or len(set(lengths)) > 1:
            raise DamagedError(name, IMPLAUSIBLE)
        return Exchanges(self.group, self.size, columns, self.ms, self.elapsed_ms, nbytes, kinds, sent_bytes)


class _Step(Step):
    exchanges: list[_Exchanges] = msgspec.field(default_factory=list)  # type: ignore[assignment]
    other_exchanges: list[_Exchanges] = msgspec.field(default_factory=list)  # type: ignore[assignment]


class _Structure(Structure):
    operators: msgspec.Raw  # type: ignore[assignment]  # most of a summary, and needed of few ranks


class _Summary(RankSummary):
    steps: list[_Step]  # type: ignore[assignment]
    structure: _Structure | None = None
    version: int = 1


class _RepeatedLists:
    """Decodes JSON lists, and returns the same list for the same text. Texts are found by length: hashing is slow."""

    def __init__(self, item: Any) -> None:
        self._decoder = msgspec.json.Decoder(list[item])
        self._known: dict[int, tuple[bytes, list[Any]]] = {}

    def decode(self, raw: msgspec.Raw) -> list[Any]:
        text = bytes(raw)
        known = self._known.get(len(text))
        if known is None or known[0] != text:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            known = self._known[len(text)] = text, self._decoder.decode(text)
        return known[1]


_COLUMN_LISTS, _KIND_LISTS = _RepeatedLists(Literal[COLUMNS]), _RepeatedLists(str)
_SIZE_LISTS = _RepeatedLists(Annotated[int, msgspec.Meta(ge=0, le=LARGEST_NUMBER << 10)])


def read_summaries(run: Location, names: Sequence[str], files: Mapping[str, StoredFile]) -> dict[str, RankSummary]:
    """Returns the named summaries, without those that are missing or do not match their checksums in `files`."""
    summaries = {}
    for name, content in read_many(run, names):
        if content is not None and checksum(content) == files[name]:
            summaries[name] = decode_summary(name, content)
    if len({summary.rank for summary in summaries.values()}) < len(summaries):
        raise DamagedError(run, "two of its summaries have the same rank")
    return summaries


def trace_sources(folder: Location, record: RankRecord, captures: Iterable[Capture]) -> list[TraceSource]:
    traces = [(folder / each.path, each) for each in captures if each.path]
    # Each gets its own capture alone, as a record is copied to the process that reads it, and may have thousands.
    return [
        TraceSource(file, _size_if_present(file), record=dataclasses.replace(record, captures=[each]), capture=each)
        for file, each in traces
    ]


def _size_if_present(trace: Location) -> int:
    try:
        return trace_size(trace)
    except FileNotFoundError:  # reading it then gives a warning, and the other traces are still used
        return 0


def fill_in(fresh: Sequence[RankSummary], stored: Iterable[RankSummary]) -> tuple[list[RankSummary], list[RankSummary]]:
    """Returns each rank's fresh summary, or its stored one where traces were lost; and the stored ones so chosen."""
    by_rank = {summary.rank: summary for summary in fresh}
    chosen = [each for each in stored if each.rank not in by_rank or len(by_rank[each.rank].steps) < len(each.steps)]
    by_rank |= {summary.rank: summary for summary in chosen}
    return [summary for summary in by_rank.values() if summary.steps], chosen


def version_warnings(versions: Mapping[int, int]) -> Iterator[Notice]:
    """Yields a warning for each other version among the summaries, by rank, whose traces are unreadable."""
    for version in sorted(set(versions.values()) - {summary_version()}):
        ranks = name_numbers("rank", (rank for rank, own in versions.items() if own == version))
        missing = [added for later, added in SUMMARY_VERSIONS.items() if later > version and added]
        if version > summary_version():
            missing = ["whatever this release cannot read of them, which may be everything. Upgrade proflaunch"]
        effect = f"Missing: {'; '.join(missing)}." if missing else "The figures may differ from this release's."
        message = f"{ranks}: the stored summaries are of version {version}, not {summary_version()}"
        yield Notice.of("summary_outdated", f"{message}, and the traces cannot be read. {effect}", bool(missing))


def decode_summary(name: str, content: bytes, with_operators: bool = True) -> RankSummary:
    """Decodes and checks a summary. One of a newer version that this release cannot read is returned with no steps."""
    try:
        stored = decode(content, _Summary, name)
        summary = RankSummary(*astuple(stored))
        summary.steps = [_plain_step(name, step) for step in stored.steps]
        if stored.structure:
            operators = decode(bytes(stored.structure.operators), list[OperatorUse], name) if with_operators else []
            summary.structure = replace(Structure(*astuple(stored.structure)), operators=operators)
        check_summary(name, summary)
    except ProflaunchError:
        header = decode(content, _Header, name)
        if header.version <= summary_version():
            raise
        check_numbers(name, [header.rank], highest=MOST_RANKS)
        summary = RankSummary(header.rank, steps=[], version=header.version)
    check_numbers(name, [summary.version], lowest=1)
    return summary


def _plain_step(name: str, step: _Step) -> Step:
    matched, others = ([each.decoded(name) for each in listed] for listed in (step.exchanges, step.other_exchanges))
    return replace(Step(*astuple(step)), exchanges=matched, other_exchanges=others)
