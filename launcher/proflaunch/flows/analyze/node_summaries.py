"""`nodes/node_N.attempt_K.msgpack`: a node's ranks, reduced so that a merge reads one small file for the node.

It only saves time. Where it is missing, damaged or of another version, the ranks' own summaries give the same results.
"""

from collections.abc import Container, Mapping

import msgspec

from proflaunch.analysis.job.reduced.ranks import ReducedRanks, StoredRanks
from proflaunch.analysis.summaries import RankSummary, summary_version
from proflaunch.errors import ProflaunchError
from proflaunch.flows.analyze.summary_checks import are_valid_totals, check_summary
from proflaunch.reports.structure_csv import is_plain, structure_lines
from proflaunch.runs.manifest import StoredFile

NODE_SUMMARY_VERSION = 1  # raise it when anything in analysis/job/reduced or a line of structure.csv changes


class NodeSummary(msgspec.Struct):
    version: int
    made_from: dict[str, StoredFile]  # the ranks' summaries, in the order of `reduced.ranks`
    reduced: StoredRanks
    structure_lines: dict[int, bytes]  # by rank


def encode_node(
    summaries: Mapping[str, RankSummary], files: Mapping[str, StoredFile], local_groups: Container[str]
) -> bytes:
    """`summaries` are keyed by the names of their files."""
    reduced = ReducedRanks({summary.rank: summary for summary in summaries.values()}.__getitem__)
    for summary in summaries.values():
        reduced.add_rank(summary)
    lines = {summary.rank: structure_lines(summary) for summary in summaries.values() if summary.structure}
    made_from = {name: files[name] for name in summaries}
    return msgspec.msgpack.encode(NodeSummary(NODE_SUMMARY_VERSION, made_from, reduced.stored(local_groups), lines))


def decode_node(content: bytes) -> NodeSummary | None:
    """Returns None if this release cannot use it."""
    try:
        node = msgspec.msgpack.decode(content, type=NodeSummary)
        for summary in node.reduced.ranks:
            check_summary("", summary)
        return node if node.version == NODE_SUMMARY_VERSION and _is_valid(node) else None
    except (ValueError, RecursionError, ProflaunchError):
        return None


def _is_valid(node: NodeSummary) -> bool:
    reduced = node.reduced
    ranks, steps = {each.rank for each in reduced.ranks}, {s.number for each in reduced.ranks for s in each.steps}
    groups, kinds = reduced.closed.groups + reduced.still_open.groups, reduced.closed.kinds + reduced.still_open.kinds
    return (
        len(node.made_from) == len(reduced.ranks)
        and all(each.version == summary_version() and not each.structure for each in reduced.ranks)
        and are_valid_totals(reduced.totals, steps)
        and all(each.is_valid() and ranks.issuperset(each.ranks) for each in groups)
        and all(each.is_valid() and ranks.issuperset(each.ranks) for each in kinds)
        and all(map(is_plain, node.structure_lines.values()))
    )
