"""Chooses the run folder, and makes sure that it is ours alone."""

import re
import secrets
import time

from proflaunch.errors import UsageError
from proflaunch.runs.nodes import RUN_FILE, RunInfo, encode, load
from proflaunch.runs.storage import Location


def fresh_name(script: str) -> str:
    return f"{script}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def name_of_job(script: str, job_id: str) -> str:
    return f"{script}-{re.sub(r'[^A-Za-z0-9.]+', '-', job_id).strip('-')}"


def is_used(folder: Location) -> bool:
    return folder.exists() and (not folder.is_folder() or bool(folder.files()))


def already_used(folder: Location) -> UsageError:
    return UsageError(f"{folder} exists, and a run is never overwritten. Choose another output.name, or none.")


def claim(folder: Location, info: RunInfo) -> bool:
    """Tells whether the folder is this job's. Each of its nodes may ask, any number of times."""
    (folder / RUN_FILE).create(encode(info))
    return load(folder / RUN_FILE, RunInfo).token == info.token
