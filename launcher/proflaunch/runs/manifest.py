"""`manifest.json`, which is written last, so a run folder that has one is finished. Standard library only."""

from dataclasses import dataclass, field
from typing import Any

from proflaunch.notices import Notice

FORMAT = 1
MANIFEST_FILE = "manifest.json"
CONFIG_FILE = "config.yaml"
RANK_SUMMARY_FILE = "summary.json"


@dataclass
class StoredFile:
    size: int
    sha256: str


@dataclass
class Manifest:
    format: int
    status: str  # complete; partial, when something asked for is missing; or empty
    command: list[str]
    job_status: int
    versions: dict[str, str]
    analysis: dict[str, Any]  # the options that the results were made with
    warnings: list[Notice] = field(default_factory=list)  # about the run itself, not its analysis
    files: dict[str, StoredFile] = field(default_factory=dict)
    summaries: list[str] = field(default_factory=list)  # the rank summaries that the results were made from
    unreadable: list[Notice] = field(default_factory=list)  # why the other traces have no summary
    attempt: int = 0  # of a restarted job: the one that the results are of
