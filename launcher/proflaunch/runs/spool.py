"""The private local folder that ranks write to, from which the launcher fills the run folder."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from proflaunch.runs.record import RECORD_FILE, RankRecord

FAILURES_FILE = "failures.json"


@dataclass
class SpooledRank:
    folder: Path
    record: RankRecord


@dataclass
class Spool:
    path: Path

    @classmethod
    def create(cls, parent: str | None) -> "Spool":
        if parent:
            Path(parent).expanduser().mkdir(parents=True, exist_ok=True)
        return cls(Path(tempfile.mkdtemp(prefix="proflaunch-", dir=parent and Path(parent).expanduser())).resolve())

    def ranks(self) -> list[SpooledRank]:
        """Every rank of every attempt, in that order."""
        found = [
            SpooledRank(path.parent, msgspec.json.decode(path.read_bytes(), type=RankRecord))
            for path in self.path.glob(f"attempt_*/rank_*/{RECORD_FILE}")
        ]
        return sorted(found, key=lambda rank: (rank.record.attempt, rank.record.rank))

    def failures(self) -> list[tuple[int, int]]:
        """Each failed rank and its process's return code, in the order that torchrun noticed them."""
        path = self.path / FAILURES_FILE
        return [(rank, code) for rank, code in json.loads(path.read_bytes())] if path.exists() else []
