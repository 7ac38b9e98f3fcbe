"""Chooses the run folder, and makes sure that it is ours alone."""

import os
import secrets
import time

from proflaunch.errors import UsageError
from proflaunch.runs.storage import Location


def fresh_name(script: str) -> str:
    return f"{script}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def check_unused(folder: Location) -> None:
    if folder.exists() and (not folder.is_folder() or folder.files()):
        raise UsageError(f"{folder} exists, and a run is never overwritten. Choose another output.name, or none.")


def claim(folder: Location, name: str, content: bytes) -> None:
    """Writes the folder's first file. Of two jobs that try at once on one disk, one fails."""
    try:
        if folder.is_local:
            os.makedirs(folder.path, exist_ok=True)
            with open((folder / name).path, "xb") as file:
                file.write(content)
        else:
            (folder / name).write(content)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror or error}. Choose another output.dir.") from error
