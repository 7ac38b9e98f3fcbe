"""A sweep's folder: `sweep.json`, which lists its runs, and a run folder for each start of each of them."""

import glob
import re
from dataclasses import dataclass, replace

from proflaunch.errors import ProflaunchError
from proflaunch.runs.ending import JobEnd, first_of_nodes
from proflaunch.runs.manifest import FORMAT, MANIFEST_FILE
from proflaunch.runs.nodes import RUN_FILE, load, receipt_sizes
from proflaunch.runs.validation import NewerFormatError, read_receipts, read_run_info
from proflaunch.storage.location import Location

SWEEP_FILE = "sweep.json"


@dataclass
class PlannedRun:
    name: str
    values: dict[str, str]
    impossible: str = ""  # why it is never started


@dataclass
class SweepPlan:
    runs: list[PlannedRun]
    settings_sha256: str  # of every run's keys and arguments, so that another command cannot add to this sweep
    script_sha256: str
    launcher: tuple[str, int, int | None] | None = None  # the host, pid and start time of the one that runs them all
    format: int = FORMAT


@dataclass
class Ended:
    """A start of a run that was stored and merged."""

    folder: Location
    end: JobEnd
    errors: list[str]  # the ranks' exceptions, the earliest first
    nodes: int  # how many have a receipt here
    was_interrupted: bool


def is_sweep(folder: Location) -> bool:
    return folder.is_folder() and (folder / SWEEP_FILE).exists() and not (folder / RUN_FILE).exists()


def read_plan(folder: Location) -> SweepPlan:
    plan = load(folder / SWEEP_FILE, SweepPlan)
    if plan.format > FORMAT:
        raise NewerFormatError(
            f"{folder} has format {plan.format}, and this proflaunch reads up to {FORMAT}. Upgrade it."
        )
    return plan


def starts_of(sweep: Location, name: str) -> list[Location]:
    """Returns the folders of a run, the latest start first: NAME.r2, NAME.r1, NAME."""
    form = re.compile(rf"{re.escape(name)}((?:\.r\d+)*)(-\w{{8}})?")
    found = replace(sweep, path=glob.escape((sweep / name).path) + "*").matches()
    numbers = {each.name: match[1].split(".r")[1:] for each in found if (match := form.fullmatch(each.name))}
    return [sweep / each for each in sorted(numbers, key=lambda each: [*map(int, numbers[each])], reverse=True)]


def read_ending(run: Location) -> Ended | None:
    """Returns None if the run has not been merged, or its files cannot be read."""
    try:
        if not (run / MANIFEST_FILE).exists():
            return None
        receipts = read_receipts(run, list(receipt_sizes(run)), read_run_info(run).token, {})
    except (ProflaunchError, FileNotFoundError):
        return None
    ends = [receipt.end for receipt in receipts if receipt.end]
    records = [record for receipt in receipts for record in receipt.records]
    attempt = max((record.attempt for record in records), default=0)
    records.sort(key=lambda record: record.exit_time_ns or 0)
    errors = [record.error for record in records if record.error and record.attempt == attempt]
    nodes = {receipt.node_rank for receipt in receipts if receipt.end}
    return Ended(run, first_of_nodes(ends), errors, len(nodes), not ends or any(end.signalled for end in ends))


def finished_start(sweep: Location, name: str, nodes: int = 1) -> Ended | None:
    """Returns the start that ran to its own end, well or not, and has the receipts of at least `nodes` nodes."""
    endings = filter(None, map(read_ending, starts_of(sweep, name)))
    return next((each for each in endings if not each.was_interrupted and each.nodes >= nodes), None)
