"""Stores one node's ranks: parses, compresses, uploads and summarizes their traces."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import zip_longest

import msgspec

from proflaunch.accelerators import is_parsed_afterwards
from proflaunch.analysis.causes import LEVELS
from proflaunch.analysis.options import Options
from proflaunch.analysis.rank.exchanges import group_key
from proflaunch.analysis.summaries import RankSummary
from proflaunch.flows.analyze.node_summaries import encode_node
from proflaunch.flows.analyze.rank_summaries import trace_sources
from proflaunch.flows.analyze.summarize import summarize_sources
from proflaunch.flows.collect.ascend_parse import parse_ascend_captures
from proflaunch.flows.collect.node_watch import has_logs, node_status, node_watch
from proflaunch.flows.collect.upload import (
    compress_traces,
    download,
    file_checksum,
    rank_files,
    remove_stored,
    upload,
    upload_finished,
    upload_trace,
)
from proflaunch.flows.console import ProgressBar
from proflaunch.notices import Notice
from proflaunch.runs.ascend import OUTPUT_FOLDER
from proflaunch.runs.manifest import RANK_SUMMARY_FILE
from proflaunch.runs.node_status import STATUS_SUFFIX, STEPS_SUFFIX, watch_file
from proflaunch.runs.nodes import Receipt, encode, node_summary_file, publish, stored_folder
from proflaunch.runs.record import RECORD_FILE, Capture
from proflaunch.runs.spool import SpooledRank
from proflaunch.storage.location import Location


def versions() -> dict[str, str]:
    return {"proflaunch": version("proflaunch"), "python": platform.python_version()}


def store_attempt(
    ranks: Sequence[SpooledRank], run: Location, options: Options, receipt: Receipt, progress: ProgressBar
) -> list[Notice]:
    """Stores one attempt's ranks (even if already in `run`), adds them to `receipt`, and returns parse warnings."""
    for rank in ranks:
        if is_parsed_afterwards(rank.record.device):  # parsing takes minutes, and SIGKILL may come first
            upload_finished(rank, run / stored_folder(rank.record))
    parse_warnings = parse_ascend_captures(ranks, progress) + _parse_moved(ranks, run, progress)
    parse_warnings = list(dict.fromkeys(parse_warnings))
    for rank in ranks:
        compress_traces(rank)
    _upload_files(ranks, run, receipt, progress)  # before summarizing, in case SIGKILL comes
    _store_watch(ranks, run, receipt)
    summaries, unreadable = _summarize(ranks, run, options, progress)
    is_whole_node = len(summaries) == len(ranks) > 1
    stored = {}
    for rank in ranks:
        if summary := summaries.get(rank.record.rank):
            if is_whole_node and any(at for axis, at in summary.coordinates.items() if axis != "pp"):
                # Its stage has an earlier rank. The kernels stay, since that rank may not be profiled, or may be lost.
                summary.causes.keep_top_rows(keeps_all_work=False, whole_tables=LEVELS)
            stored[name := f"{stored_folder(rank.record)}/{RANK_SUMMARY_FILE}"] = summary
            publish(run, name, encode(summary), receipt.files)
        receipt.records.append(replace(rank.record, groups=[], call_sites=[], callers=[], unprofiled_step_ms=[]))
    if stored:
        _store_reduced(ranks, stored, run, receipt)
    receipt.warnings[ranks[0].record.attempt] = parse_warnings + unreadable
    return parse_warnings


def _parse_moved(ranks: Sequence[SpooledRank], run: Location, progress: ProgressBar) -> list[Notice]:
    """Parses the Ascend captures that have left the spool. It has room for one cycle, so they come back one by one."""
    ranks = [rank for rank in ranks if is_parsed_afterwards(rank.record.device)]
    unparsed = [
        [trace for trace, files in rank.moved.items() if not any(OUTPUT_FOLDER in name for name in files)]
        for rank in ranks
    ]
    warnings = []
    for traces in zip_longest(*unparsed):
        cycle = []
        for rank, trace in zip(ranks, traces, strict=True):
            with suppress(FileNotFoundError):  # reading the capture reports that
                if trace:
                    download(run / stored_folder(rank.record), rank.moved[trace], rank.folder)
                    cycle.append((replace(rank, record=replace(rank.record, captures=[Capture(0, path=trace)])), trace))
        warnings += parse_ascend_captures([rank for rank, _ in cycle], progress)
        for rank, trace in cycle:
            upload_trace(rank, trace, run / stored_folder(rank.record))
            remove_stored(rank, trace, run / stored_folder(rank.record))
    return warnings


def _upload_files(ranks: Sequence[SpooledRank], run: Location, receipt: Receipt, progress: ProgressBar) -> None:
    sizes = [{path: path.stat().st_size for path in rank_files(rank)} for rank in ranks]
    done = 0
    with progress("Storing traces", sum(sum(each.values()) for each in sizes)) as show:
        for rank, files in zip(ranks, sizes, strict=True):
            for moved in rank.moved.values():
                receipt.files |= {f"{stored_folder(rank.record)}/{name}": file for name, file in moved.items()}
            for path, size in files.items():
                name = f"{stored_folder(rank.record)}/{path.relative_to(rank.folder)}"
                upload(path, run / name, lambda sent: show(done + sent))  # noqa: B023  (called before `done` changes)
                receipt.files[name] = file_checksum(path)
                done += size
            publish(run, f"{stored_folder(rank.record)}/{RECORD_FILE}", encode(rank.record), receipt.files)


def _store_watch(ranks: Sequence[SpooledRank], run: Location, receipt: Receipt) -> None:
    if not has_logs(ranks):
        return
    place = ranks[0].record.node_rank, ranks[0].record.attempt
    publish(run, watch_file(*place, STATUS_SUFFIX), encode(node_status(ranks)), receipt.files)
    if node := node_watch(ranks):
        publish(run, watch_file(*place, STEPS_SUFFIX), msgspec.msgpack.encode(node), receipt.files)


def _summarize(
    ranks: Sequence[SpooledRank], run: Location, options: Options, progress: ProgressBar
) -> tuple[dict[int, RankSummary], list[Notice]]:
    sources = []
    for rank in ranks:
        in_spool = [each for each in rank.record.captures if each.path not in rank.moved]
        sources += trace_sources(Location.of(rank.folder), rank.record, in_spool)
        moved = [each for each in rank.record.captures if each.path in rank.moved]
        sources += trace_sources(run / stored_folder(rank.record), rank.record, moved)
    with progress("Reading traces", sum(source.size for source in sources)) as show:
        summaries, warnings = summarize_sources(sources, options, show)
    for rank in ranks:  # name the stored files in warnings, since the spool is about to be removed
        here, stored = f"{Location.of(rank.folder)}/", f"{run / stored_folder(rank.record)}/"
        warnings = [replace(notice, message=notice.message.replace(here, stored)) for notice in warnings]
    return {summary.rank: summary for summary in summaries}, warnings


def _store_reduced(
    ranks: Sequence[SpooledRank], summaries: dict[str, RankSummary], run: Location, receipt: Receipt
) -> None:
    here, first = {rank.record.rank for rank in ranks}, ranks[0].record
    groups = (group for rank in ranks for group in rank.record.groups if group.ranks and here.issuperset(group.ranks))
    content = encode_node(summaries, receipt.files, {group_key(group.name, group.ranks) for group in groups})
    publish(run, node_summary_file(first.node_rank, first.attempt), content, receipt.files)
