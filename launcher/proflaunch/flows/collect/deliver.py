"""Delivers a spool: stores this node's ranks, then its receipt, and on one node merges the run. Safe to repeat."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import msgspec

from proflaunch.analysis.options import Options
from proflaunch.flows.collect.merge import Merged, merge
from proflaunch.flows.collect.store_node import store_attempt, versions
from proflaunch.flows.console import Console, ProgressBar
from proflaunch.notices import Notice, is_partial
from proflaunch.ranges import name_numbers
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.manifest import MANIFEST_FILE
from proflaunch.runs.nodes import Receipt, collect_command, encode, node_states, started_file
from proflaunch.runs.spool import Spool
from proflaunch.storage.location import Location

_POLL_INTERVAL_S = 0.5
_START_GRACE_S = 5.0  # after this, a node with no `.started` file is not waited for in a local folder
_LAUNCHER_KILLED = JobEnd(137, "the launcher was killed", signalled=True)


@dataclass
class Delivered:
    run: Location
    receipt: Receipt
    keep_spool: bool  # to retry a failed Ascend parse, which needs the captures on a local disk

    @property
    def warnings(self) -> list[Notice]:
        return [notice for notices in self.receipt.warnings.values() for notice in notices]


def deliver(spool: Spool, run: Location, progress: ProgressBar, end: JobEnd | None = None) -> Delivered:
    rendezvous = spool.rendezvous()
    options = msgspec.convert(spool.destination().info.analysis, Options)
    ranks = [rank.whole() for rank in spool.ranks()]
    node_rank, attempt = (ranks[-1].record.node_rank, ranks[-1].record.attempt) if ranks else (rendezvous.node_rank, 0)
    receipt = Receipt(rendezvous.token, node_rank, attempt, end or spool.end() or _LAUNCHER_KILLED, versions())
    receipt.launcher_warnings = spool.warnings()
    parse_warnings = []
    for _, of_attempt in groupby(ranks, lambda rank: rank.record.attempt):
        parse_warnings += store_attempt(list(of_attempt), run, options, receipt, progress)
    (run / receipt.name).publish(encode(receipt))
    if run.is_local and started_file(run, node_rank).exists():
        started_file(run, node_rank).remove()
    return Delivered(run, receipt, is_partial(parse_warnings) and not run.is_local)


def merge_if_ours(delivered: Delivered, nodes: int, wait_s: Callable[[], float], console: Console) -> Merged | None:
    """Merges the run on node 0, or on a node that finishes after node 0 stopped waiting. Other nodes get None."""
    run = delivered.run
    if delivered.receipt.node_rank == 0:
        _wait_for_nodes(run, nodes, wait_s, console.say)
    elif not (run / MANIFEST_FILE).exists():
        ranks = name_numbers("rank", (record.rank for record in delivered.receipt.records))
        console.say(f"stored {ranks} in {run}. Node 0 merges the run; if it does not, run: {collect_command(run)}")
        return None
    return merge(run, console.progress)


def _wait_for_nodes(run: Location, nodes: int, wait_s: Callable[[], float], say: Callable[[str], None]) -> None:
    began, announced = time.monotonic(), False
    while nodes > 1:
        started, done = node_states(run)
        waited_s, awaited = time.monotonic() - began, set(range(nodes)) - done
        if run.is_local and waited_s > _START_GRACE_S:
            awaited &= started  # the other nodes do not share this folder
        if not awaited or waited_s >= wait_s():
            return
        if waited_s > _START_GRACE_S and not announced:
            announced = True
            say(f"waiting up to {wait_s():g} s for {name_numbers('node', awaited)} (output.merge_wait_s)")
        time.sleep(_POLL_INTERVAL_S)
