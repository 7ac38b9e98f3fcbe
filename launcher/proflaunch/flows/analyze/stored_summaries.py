"""Makes a job's summary from what a run folder stores, holding only a few ranks' or nodes' detail at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import TypeVar

import msgspec

from proflaunch.analysis.job.reduced.ranks import ReducedRanks
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import RankSummary, summary_version
from proflaunch.errors import DamagedError, ProflaunchError
from proflaunch.flows.analyze.gather import no_garbage_collection
from proflaunch.flows.analyze.node_summaries import decode_node
from proflaunch.flows.analyze.rank_summaries import decode_summary, trace_sources, version_warnings
from proflaunch.flows.analyze.summarize import summarize_sources
from proflaunch.flows.console import ProgressBar
from proflaunch.notices import Notice
from proflaunch.reports.structure_csv import structure_lines
from proflaunch.runs.manifest import StoredFile
from proflaunch.runs.nodes import checksum, is_node_summary, read_many
from proflaunch.runs.record import RECORD_FILE
from proflaunch.runs.validation import read_record
from proflaunch.storage.location import Location
from proflaunch.storage.temporary import TemporaryContents

T = TypeVar("T")

_RANKS_PER_NODE, _MOST_AT_ONCE = 8, 32


@dataclass
class StoredRun:
    """`files` is what the manifest or the receipts list, and `present` has the sizes of what is in the folder."""

    folder: Location
    summaries: Sequence[str]
    files: Mapping[str, StoredFile]
    present: Mapping[str, int]

    @cached_property
    def differing(self) -> list[str]:
        return [name for name, stored in self.files.items() if self.present.get(name) != stored.size]


@dataclass
class Reading:
    ranks: ReducedRanks
    changed: list[str]  # summaries that are missing or do not match their checksums, and were left out
    warnings: list[Notice]  # about those of another version


class _ChangedError(Exception):
    """A rank's summary is not what its node reduced."""


def summarize_stored(run: StoredRun, options: Options, progress: ProgressBar, summarize: Callable[[Reading], T]) -> T:
    """Reads the summaries, and returns what `summarize` makes of them. It is called again if one turns out changed."""
    with progress("Merging summaries", sum(run.files[name].size for name in run.summaries)) as show:
        with suppress(_ChangedError):
            return summarize(_SummaryReader(run, options, show).read(uses_nodes=True))
        try:
            return summarize(_SummaryReader(run, options, show).read(uses_nodes=False))
        except _ChangedError as error:
            raise ProflaunchError(f"{error} changed while it was read. Try again.") from error


class _SummaryReader:
    def __init__(self, run: StoredRun, options: Options, show_progress: Callable[[int], None]) -> None:
        self._run, self._options = run, options
        self._show_progress, self._bytes_done = show_progress, 0
        self._reduced = ReducedRanks(cache(self._whole))
        self._reduced.structure_lines = self._lines = TemporaryContents()
        self._made_again = TemporaryContents()  # by rank, the summaries that were made from traces
        self._names: dict[int, str] = {}  # by rank
        self._outdated: dict[int, int] = {}  # by rank, the version of a summary that had to be used

    def read(self, uses_nodes: bool) -> Reading:
        run = self._run
        unread = dict.fromkeys(name for name in run.summaries if run.present.get(name) == run.files[name].size)
        if uses_nodes and unread:
            self._add_nodes(unread)
        # As many at once as there are cores, so that traces which must be read again are read in parallel.
        at_once = min(_MOST_AT_ONCE, -(-len(os.sched_getaffinity(0)) // _RANKS_PER_NODE) * _RANKS_PER_NODE)
        contents = self._intact(list(unread))
        for _ in range(0, len(unread), at_once):
            with no_garbage_collection():
                batch = islice(contents, at_once)
                self._add_ranks({name: decode_summary(name, content, with_operators=False) for name, content in batch})
            self._reduced.collectives.close_whole()
        read = set(self._names.values())
        changed = [name for name in run.summaries if name not in read]
        return Reading(self._reduced, changed, list(version_warnings(self._outdated)))

    def _add_nodes(self, unread: dict[str, None]) -> None:
        """Adds the nodes that were reduced from summaries in `unread`, and removes those from it."""
        files, window = self._run.files, next(iter(unread)).rpartition("rank_")[0]
        names = [name for name in files if name.startswith(window) and is_node_summary(name[len(window) :])]
        # By node, so that a group across neighbouring nodes is closed soon.
        for _, content in self._intact(sorted(names, key=lambda name: (len(name), name))):
            node = decode_node(content)
            made_from = {window + name: stored for name, stored in node.made_from.items()} if node else {}
            if node and all(name in unread and files[name] == stored for name, stored in made_from.items()):
                for name, summary in zip(made_from, node.reduced.ranks, strict=True):
                    self._note(summary.rank, name)
                    del unread[name]
                self._note_progress(made_from)
                self._reduced.add_node(node.reduced)
                self._reduced.collectives.close_whole()
                for rank, lines in node.structure_lines.items():
                    self._lines[rank] = lines

    def _add_ranks(self, stored: dict[str, RankSummary]) -> None:
        """Ranks whose summaries are of another version are summarized again. The stored files stay as they are."""
        sources = []
        for name, summary in stored.items():
            self._note(summary.rank, name)
            if summary.version != summary_version():
                folder = (self._run.folder / name).parent
                with suppress(ProflaunchError, OSError):  # the stored summary is then used, with a warning
                    record = read_record(folder / RECORD_FILE)
                    sources += trace_sources(folder, record, record.captures)
        share = sum(self._run.files[name].size for name in stored) / max(1, sum(source.size for source in sources))
        made, _ = summarize_sources(
            sources, self._options, lambda read: self._show_progress(self._bytes_done + int(read * share))
        )
        fresh = {summary.rank: summary for summary in made}
        self._note_progress(stored)
        for summary in stored.values():
            if (again := fresh.get(summary.rank)) and len(again.steps) >= len(summary.steps):
                self._made_again[again.rank], summary = msgspec.msgpack.encode(again), again
            elif summary.version != summary_version():
                self._outdated[summary.rank] = summary.version
            if summary.steps:
                self._reduced.add_rank(summary)
            if summary.structure:
                self._lines[summary.rank] = structure_lines(summary)

    def _note_progress(self, summaries: Iterable[str]) -> None:
        self._bytes_done += sum(self._run.files[name].size for name in summaries)
        self._show_progress(self._bytes_done)

    def _note(self, rank: int, name: str) -> None:
        if self._names.setdefault(rank, name) != name:
            raise DamagedError(self._run.folder, "two of its summaries have the same rank")

    def _intact(self, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        for name, content in read_many(self._run.folder, names):
            if content is not None and checksum(content) == self._run.files[name]:
                yield name, content

    def _whole(self, rank: int) -> RankSummary:
        if rank in self._made_again:
            return msgspec.msgpack.decode(self._made_again[rank], type=RankSummary)
        for name, content in self._intact([self._names[rank]]):
            if (summary := decode_summary(name, content)).rank == rank:
                return summary
        raise _ChangedError(self._run.folder / self._names[rank])
