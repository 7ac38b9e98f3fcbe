"""Checks that the traces will have somewhere to go, made before any rank starts."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from proflaunch.config.schema import OutputConfig
from proflaunch.errors import UsageError
from proflaunch.notices import Notice
from proflaunch.runs.spool import spool_parent
from proflaunch.storage.frozen import FrozenError, unless_frozen
from proflaunch.storage.location import Location
from proflaunch.storage.retry import StorageError, error_text
from proflaunch.storage.stores import S3

T = TypeVar("T")

_CHECK_TIMEOUT_S = 15.0
_ROOMY_MB = 2000  # a node's traces of a large model


def before_launch(work: Callable[[], T], output: OutputConfig, keys: str = "output.dir") -> T:
    """Returns what `work` returns. Refuses the launch if the disk that `keys` names is frozen."""
    try:
        return unless_frozen(work, f"the disk of {keys}", output.timeout_s)
    except FrozenError as error:
        raise UsageError(f"{error}. Choose another, or raise output.timeout_s.") from None


def check_storage(output: OutputConfig, may_write: bool = True) -> None:
    folder = Location.of(output.dir, min(output.timeout_s, _CHECK_TIMEOUT_S))
    if folder.is_local:
        before_launch(lambda: _check_local(Path(folder.path), "output.dir"), output)
        return
    probe = folder / f".proflaunch-check-{secrets.token_hex(8)}"
    try:
        if folder.store and not _bucket_exists(probe):
            bucket = folder.path.partition("/")[0]
            raise UsageError(f"output.dir={folder}: the bucket {bucket} does not exist. Fix its name, or create it.")
        if may_write:
            probe.write(b"?")
    except OSError as error:
        cause = error.__cause__ if isinstance(error, StorageError) else error
        reason = error_text(cause) if cause else f"no answer in {folder.timeout_s:g} s"
        advice = f"Check {folder.store.credentials}." if folder.store else "Choose another."
        raise UsageError(f"output.dir={folder} cannot be written to: {reason}. {advice}") from error
    if may_write:
        with suppress(OSError):  # keys that may write need not be allowed to delete
            probe.remove()


def check_spool(output: OutputConfig) -> list[Notice]:
    parent = before_launch(lambda: spool_parent(output.spool_dir), output, "output.spool_dir")
    free_mb = before_launch(lambda: _check_local(parent, "output.spool_dir"), output, "output.spool_dir")
    found = f"the ranks write their traces to {parent}, which has {free_mb} MB free"
    advice = "Name a larger local disk with output.spool_dir"
    if free_mb < output.min_spool_mb:
        raise UsageError(f"{found}. {advice}, or lower output.min_spool_mb={output.min_spool_mb}.")
    return [Notice.of("spool_low", f"{found}. {advice}.")] if free_mb < _ROOMY_MB else []


def _bucket_exists(probe: Location) -> bool:
    """Tells whether the bucket exists. Ask before any write, since some stores create a bucket that is written to."""
    if probe.store is not S3:
        return replace(probe, path=probe.path.partition("/")[0]).exists()
    try:
        probe.files()  # unlike a look at the bucket, this works with keys that are limited to one folder
    except FileNotFoundError:
        return False
    return True


def _check_local(folder: Path, key: str) -> int:
    """Checks that the folder can be written to, and returns its free megabytes. Leaves nothing behind."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"?")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error_text(error)}. Choose another {key}.") from error
    return shutil.disk_usage(nearest).free // 10**6
