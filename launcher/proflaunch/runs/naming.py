"""Names the run folder, and makes sure that no other job uses it."""

import glob
import re
import secrets
import time
from dataclasses import replace

from proflaunch.errors import UsageError
from proflaunch.runs.nodes import RUN_FILE, RunInfo, encode, load
from proflaunch.storage.location import Location


def fresh_name(script: str) -> str:
    return f"{script}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def name_of_job(script: str, job_id: str) -> str:
    return f"{script}-{re.sub(r'[^A-Za-z0-9.]+', '-', job_id).strip('-')}"


def requeued_name(name: str, restarts: int) -> str:
    return f"{name}.r{restarts}"


def latest_start(run: Location) -> Location:
    """Returns the folder of the job's latest start: `NAME.rN` with the highest N, or else the given one."""
    pattern = replace(run, path=glob.escape(run.path) + ".r[0-9]*")
    numbers = [number for each in pattern.matches() if (number := each.name.rpartition(".r")[2]).isdecimal()]
    return run.parent / requeued_name(run.name, max(map(int, numbers))) if numbers else run


def is_used(folder: Location) -> bool:
    return folder.exists() and (not folder.is_folder() or bool(folder.files()))


def already_used(folder: Location) -> UsageError:
    return UsageError(f"{folder} exists, and a run is never overwritten. Choose another output.name, or none.")


def claim(folder: Location, info: RunInfo) -> bool:
    """Takes the folder unless another job has, and tells whether it is this job's. Any node may repeat this."""
    (folder / RUN_FILE).create(encode(info))
    return load(folder / RUN_FILE, RunInfo).token == info.token
