"""Turns raw Ascend captures into tables, after the job and on the node that made them."""

from collections.abc import Sequence

from proflaunch.errors import Notice
from proflaunch.flows.analyse import ProgressBar
from proflaunch.runs.spool import SpooledRank


def parse_ascend_captures(ranks: Sequence[SpooledRank], progress: ProgressBar) -> list[Notice]:
    """Safe to repeat, and does nothing for ranks on other devices."""
    if any(rank.record.device == "npu" for rank in ranks):
        return [Notice("ascend_unsupported", "only the host side of an NPU job is recorded.", partial=True)]
    return []
