"""The code of scripts/gpu-check and scripts/gpu-bundle. Standard library only, since it runs before any install."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
JOBS = Path(__file__).resolve().with_name("jobs")
EXAMPLES = ROOT / "scripts" / "examples"


class Failure(Exception):
    """Says what is wrong, in words for the person who runs the check."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)
