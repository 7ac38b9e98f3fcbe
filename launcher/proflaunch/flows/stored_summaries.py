"""Reads the rank summaries that a run folder holds."""

from collections.abc import Mapping

from proflaunch.analysis.summaries import RankSummary
from proflaunch.runs.manifest import StoredFile
from proflaunch.runs.nodes import decode, describe_content, read_many
from proflaunch.runs.storage import Location


def read_summaries(run: Location, files: Mapping[str, StoredFile]) -> dict[str, RankSummary]:
    """Leaves out those that are missing, or not as they were stored."""
    return {
        name: decode(content, RankSummary, name)
        for name, content in read_many(run, list(files))
        if content is not None and describe_content(content) == files[name]
    }
