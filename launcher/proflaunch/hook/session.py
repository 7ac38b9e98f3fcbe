"""Per-rank state of the hook: its record, folders and error handling. Does not import torch."""

import atexit
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from proflaunch.hook.background import SPOOL_TIMEOUT_S, Task, Worker
from proflaunch.hook.imports import ImportWatcher
from proflaunch.hook.settings import read_settings
from proflaunch.notices import Notice
from proflaunch.runs.error_text import describe_error
from proflaunch.runs.processes import is_alive, start_time
from proflaunch.runs.record import RECORD_FILE, RankRecord, captures_file, rank_folder, to_json, write_whole
from proflaunch.runs.spool_files import done_marker, read_rendezvous, window_folder

T = TypeVar("T")

_START_TIMEOUT_S = 10.0
_CAPTURES_IN_A_FILE = 16
_RESERVE_BYTES = 256 << 10  # freed when the disk is full, so that the record can still say what was lost


class RankSession:
    """Keeps the rank's record, and turns every fault of ours into a warning in it.

    The spool is read and written on the `disk` thread, so a frozen disk does not stall training.
    """

    def __init__(self, spool: str, variables: Mapping[str, str] = os.environ) -> None:
        self.spool = Path(spool)
        self.disk = Worker()
        joining = self.disk.submit(lambda: self._join_spool(variables))
        if not joining.wait(_START_TIMEOUT_S):
            raise TimeoutError(f"{spool} did not respond in {_START_TIMEOUT_S:g} s")
        if joining.error:
            raise joining.error
        self.folder = self.home  # where traces go
        self.forked = False
        self.has_traces = False
        self.at_exit: Callable[[], object] = self.save_and_wait
        self.on_batch: Callable[[int, int], None] = lambda _samples, _tokens: None  # told of the window's inputs
        self.optimizers: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by id
        self.imports = ImportWatcher()
        self._before_window = self.record  # a copy, while a triggered window is open
        self._last_save = joining
        self._overdue: Task | None = None
        os.register_at_fork(after_in_child=self._note_fork)
        atexit.register(lambda: self._finish())  # a lambda, so that finish_first does not unregister it
        if multiprocessing := sys.modules.get("multiprocessing.util"):
            multiprocessing.Finalize(None, self._finish, exitpriority=0)  # its forked processes skip atexit

    def guarded(self, purpose: str, action: Callable[..., T], *arguments: Any) -> T | None:
        """Runs `action`, and turns an exception into a warning. In a forked child, does nothing."""
        if self.forked:
            return None
        try:
            return action(*arguments)
        except Exception as error:
            if _is_from_signal_handler(error):
                raise
            self.warn("hook_fault", f"{purpose} failed, and the job went on without it: {error!r}")
            return None

    def warn(self, code: str, message: str) -> None:
        """Adds a warning to the record. The launcher prints it, once for all ranks."""
        notice = Notice.of(code, message)
        if notice in self.record.warnings or sum(each.code == code for each in self.record.warnings) >= 10:
            return
        self.record.warnings.append(notice)
        saving = self.save()
        self.disk.submit(lambda: print_error(f"rank {self.record.rank}: {message}") if saving.error else None)

    def save(self) -> Task:
        """Queues the record as it is now, to be written in the background."""
        if self.folder == self.home:
            contents = {self.home: to_json(self.record)}
        else:
            before = self._before_window
            own = replace(self.record, captures=before.captures, selected=before.selected, device=before.device)
            of_window = replace(self.record, attempt=0, capture_files=0)
            contents = {self.folder: to_json(of_window), self.home: to_json(own)}
        self._last_save = self.disk.submit(lambda: self._write_records(contents))
        return self._last_save

    @property
    def is_saving(self) -> bool:
        return not self._last_save.is_done

    def save_and_wait(self) -> bool:
        """Returns whether the disk answered in time. A disk that is still frozen is not waited for again."""
        saving = self.save()
        if self._overdue and not self._overdue.is_done:
            return False
        self._overdue = None if saving.wait(SPOOL_TIMEOUT_S) else saving
        return self._overdue is None

    def set_aside_captures(self) -> None:
        """Moves earlier captures to a file of their own, so that a save costs the same after a thousand cycles.

        They must be finished, and the disk must have just answered.
        """
        record = self.record
        if len(record.captures) > _CAPTURES_IN_A_FILE and self.folder == self.home:
            file, content = captures_file(self.home, record.capture_files), to_json(record.captures[:-1])
            writing = self.disk.submit(lambda: write_whole(file, content))
            if writing.wait(SPOOL_TIMEOUT_S) and not writing.error:
                record.captures, record.capture_files = record.captures[-1:], record.capture_files + 1

    def finish_first(self) -> None:
        """Moves our exit handler ahead of those registered so far. torch_npu's shuts the device down."""
        atexit.unregister(self._finish)
        atexit.register(self._finish)

    def enter_window(self, number: int) -> None:
        """Sends traces to a triggered window's own spool, which the launcher can store while we go on."""
        self.folder = folder = self.spool / window_folder(number) / "attempt_0" / rank_folder(self.record.rank)
        self.has_traces = True
        self._before_window = replace(self.record, warnings=list(self.record.warnings))
        # Each window chooses its ranks and device again.
        self.record.captures, self.record.selected, self.record.device = [], None, None
        self.disk.submit(lambda: folder.mkdir(parents=True, exist_ok=True))
        self.save()

    def leave_window(self) -> None:
        self.save()
        self.disk.submit(done_marker(self.folder).touch)
        self.folder = self.home
        for name in ("captures", "warnings", "selected", "device"):
            setattr(self.record, name, getattr(self._before_window, name))

    def note_exit(self, error: BaseException | None) -> None:
        """Saves the script's status at once: torchrun may kill this rank before it has shut down."""
        self.record.exit_status = _exit_status(error)
        self.record.exit_time_ns = time.time_ns()
        self.record.error = describe_error(error)
        self.guarded("saving the exit status", self.save_and_wait)

    def _join_spool(self, variables: Mapping[str, str]) -> None:
        self.settings = read_settings(self.spool)
        self.record = _identify_rank(self.spool, variables)
        self.restarts = self.record.attempt  # the same on every node
        self.record.attempt = _free_attempt(self.spool, self.record)
        self.home = self.spool / f"attempt_{self.record.attempt}" / rank_folder(self.record.rank)
        self.home.mkdir(parents=True, exist_ok=True)
        self._reserve = self.home.with_suffix(".reserve")
        self._write_records({self.home: to_json(self.record)})
        with suppress(OSError):
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # random, as a disk may compress

    def _write_records(self, contents: dict[Path, bytes]) -> None:
        for folder, content in contents.items():
            try:
                write_whole(folder / RECORD_FILE, content)
            except OSError:
                self._reserve.unlink(missing_ok=True)
                write_whole(folder / RECORD_FILE, content)

    def _finish(self) -> None:
        # Under wrap nothing calls note_exit, but Python keeps the exception that it has reported.
        self.record.error = self.record.error or describe_error(getattr(sys, "last_value", None))
        self.guarded("saving at exit", self.at_exit)

    def finish_before_exec(self) -> Path | None:
        """Saves all. Returns the spool if there is no trace yet, so that the new program may replace this record."""
        self.at_exit()
        return None if self.has_traces else self.spool

    def _note_fork(self) -> None:
        self.forked = True


def print_error(message: str) -> None:
    """Writes to descriptor 2, if the process has a stderr. sys.stderr is avoided, as the script may replace it."""
    if sys.__stderr__:
        with suppress(OSError):
            os.write(2, f"proflaunch: {message}\n".encode(errors="replace"))


def _is_from_signal_handler(error: Exception) -> bool:
    """Tells whether the script's signal handler raised this while our code ran, in which case we must not catch it."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    frames = [frame for frame, _line in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in pairwise(frames):
        # A handler that is not a plain function, or has uninstalled itself, is known by its `frame` argument.
        values = [*frame.f_locals.values()]
        values += [item for value in values if type(value) is tuple for item in value]
        if frame.f_code in handlers or any(value is interrupted for value in values):
            return True
    return False


def _identify_rank(spool: Path, variables: Mapping[str, str]) -> RankRecord:
    def number(variable: str, default: int = 0) -> int:
        return int(variables.get(variable, default))

    # torchrun's own count leaves out restarts that another node caused.
    rendezvous = read_rendezvous(spool)
    return RankRecord(
        rank=number("RANK"),
        local_rank=number("LOCAL_RANK"),
        node_rank=number("GROUP_RANK", rendezvous.node_rank),
        world_size=number("WORLD_SIZE", 1),
        attempt=number("TORCHELASTIC_RESTART_COUNT") if rendezvous.attempt is None else rendezvous.attempt,
        host=os.uname().nodename,
        pid=os.getpid(),
        process_start=start_time(os.getpid()),
    )


def _free_attempt(spool: Path, own: RankRecord) -> int:
    """Returns the attempt that this rank belongs to. Each job that a wrapped command launches gets a new one."""
    if read_rendezvous(spool).attempt is not None:
        return own.attempt  # our agent has numbered it
    latest = max((int(path.name.removeprefix("attempt_")) for path in spool.glob("attempt_*")), default=0)
    records = [json.loads(path.read_bytes()) for path in spool.glob(f"attempt_{latest}/*/{RECORD_FILE}")]
    # A record of this very process is from before it executed itself again.
    others = [each for each in records if each["pid"] != own.pid]
    is_over = any(
        each["rank"] == own.rank or each["world_size"] != own.world_size or not is_alive(each["pid"]) for each in others
    )
    return max(own.attempt, latest + 1 if is_over else latest)


def _exit_status(error: BaseException | None) -> int:
    if isinstance(error, SystemExit):
        return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    return int(error is not None)
