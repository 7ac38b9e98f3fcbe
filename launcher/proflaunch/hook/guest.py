"""The hook's presence in one rank from start to exit, and the part of it that needs no torch."""

import atexit
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from proflaunch.errors import Notice
from proflaunch.hook.imports import ImportWatcher
from proflaunch.hook.plan import read_plan
from proflaunch.runs.meeting import read_meeting
from proflaunch.runs.processes import is_alive
from proflaunch.runs.record import RECORD_FILE, RankRecord, rank_folder, write_json
from proflaunch.runs.windows import done_marker, window_folder

T = TypeVar("T")

_RESERVE_BYTES = 256 << 10  # freed when the disk is full, so that the record can still say what was lost


class Guest:
    """Keeps the rank's record, and turns every fault of ours into a warning in it."""

    def __init__(self, spool: str, variables: Mapping[str, str] = os.environ) -> None:
        self.spool = Path(spool)
        self.plan = read_plan(self.spool)
        self.record = _identify_rank(self.spool, variables)
        self.restarts = self.record.attempt  # the same on every node
        self.record.attempt = _free_attempt(self.spool, self.record)
        self._home = self.spool / f"attempt_{self.record.attempt}" / rank_folder(self.record.rank)
        self.folder = self._home  # where traces go
        self.folder.mkdir(parents=True, exist_ok=True)
        self._warnings_before_window: list[Notice] = []
        self.forked = False
        self.at_exit: Callable[[], None] = self.save
        self.imports = ImportWatcher()
        self._reserve = self.folder.with_suffix(".reserve")
        self.save()
        with suppress(OSError):
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # random, as a disk may compress
        os.register_at_fork(after_in_child=self._note_fork)
        atexit.register(lambda: self.attempt("saving at exit", self.at_exit))
        if self.plan.profile.enabled:
            self.imports.when_imported("torch", lambda: self.attempt("starting the hook", self._start))

    def attempt(self, purpose: str, action: Callable[..., T], *arguments: Any) -> T | None:
        """Runs our code so that its failure is never the job's. In a forked child, does nothing."""
        if self.forked:
            return None
        try:
            return action(*arguments)
        except Exception as error:
            self.warn("hook_fault", f"{purpose} failed, and the job went on without it: {error!r}")
            return None

    def warn(self, code: str, message: str, partial: bool = False) -> None:
        """The launcher prints it, once for all ranks."""
        notice = Notice(code, message, partial)
        if notice in self.record.warnings or sum(each.code == code for each in self.record.warnings) >= 10:
            return
        self.record.warnings.append(notice)
        try:
            self.save()
        except OSError:
            print(f"proflaunch: rank {self.record.rank}: {message}", file=sys.stderr)

    def save(self) -> None:
        try:
            self._write_records()
        except OSError:
            self._reserve.unlink(missing_ok=True)
            self._write_records()

    def enter_window(self, number: int) -> None:
        """Sends traces to a triggered window's own spool, which the launcher can store while we go on."""
        folder = self.spool / window_folder(number) / "attempt_0" / rank_folder(self.record.rank)
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._warnings_before_window = list(self.record.warnings)
        self.save()

    def leave_window(self) -> None:
        try:
            self.save()
            done_marker(self.folder).touch()
        finally:
            self.folder = self._home
            self.record.captures.clear()
            # What one window lacked says nothing of the next, which decides and warns afresh.
            self.record.warnings = self._warnings_before_window
            self.record.selected = self.record.device = None

    def note_exit(self, error: BaseException | None) -> None:
        """Saves the script's status at once: torchrun may kill this rank before it has shut down."""
        self.record.exit_status = _exit_status(error)
        self.record.exit_time_ns = time.time_ns()
        self.attempt("saving the exit status", self.save)

    def _write_records(self) -> None:
        record = self.record
        if self.folder != self._home:
            write_json(self.folder / RECORD_FILE, replace(record, attempt=0))
            record = replace(record, captures=[])
        write_json(self._home / RECORD_FILE, record)

    def _start(self) -> None:
        from proflaunch.hook.training import watch_training

        watch_training(self)

    def _note_fork(self) -> None:
        self.forked = True


def _identify_rank(spool: Path, variables: Mapping[str, str]) -> RankRecord:
    def number(variable: str, default: int = 0) -> int:
        return int(variables.get(variable, default))

    # torchrun's own count leaves out restarts that another node caused.
    meeting = read_meeting(spool)
    return RankRecord(
        rank=number("RANK"),
        local_rank=number("LOCAL_RANK"),
        node_rank=number("GROUP_RANK", meeting.node_rank),
        world_size=number("WORLD_SIZE", 1),
        attempt=number("TORCHELASTIC_RESTART_COUNT") if meeting.attempt is None else meeting.attempt,
        host=os.uname().nodename,
        pid=os.getpid(),
    )


def _free_attempt(spool: Path, own: RankRecord) -> int:
    """A wrapped command may launch several jobs in turn, and a later one must not take an earlier one's folders."""
    if read_meeting(spool).attempt is not None:
        return own.attempt  # our agent has numbered it
    latest = max((int(path.name.removeprefix("attempt_")) for path in spool.glob("attempt_*")), default=0)
    records = [json.loads(path.read_bytes()) for path in spool.glob(f"attempt_{latest}/*/{RECORD_FILE}")]
    is_over = any(each["rank"] == own.rank or not is_alive(each["pid"]) for each in records)
    return max(own.attempt, latest + is_over)


def _exit_status(error: BaseException | None) -> int:
    if isinstance(error, SystemExit):
        return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    return int(error is not None)
