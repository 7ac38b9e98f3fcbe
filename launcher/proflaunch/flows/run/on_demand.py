"""The launcher's part in on-demand profiling: it accepts triggers, and has each finished window stored."""

import subprocess
import time
from collections.abc import Sequence

from proflaunch.flows.collect.upload import begin_run
from proflaunch.flows.collect.windows import address_window
from proflaunch.launch.torchrun import python_command
from proflaunch.runs.record import to_json, write_whole
from proflaunch.runs.spool import Spool
from proflaunch.runs.spool_files import TRIGGERS_FOLDER, Aim
from proflaunch.runs.triggers import acceptance_file, first_unaccepted, request_file
from proflaunch.storage.location import Location

_REMOTE_LOOK_INTERVAL_S = 5.0  # requests to an object store cost money, and the job may run for weeks
_ABSENT_RANKS_TIMEOUT_S = 30.0
_RETRY_INTERVAL_S = 300.0
STORE_COMMAND = (*python_command("import runpy; runpy.run_module('proflaunch', run_name='__main__')"), "_store")


def start_storer(command: Sequence[str], spool: Spool, output: int | None = None) -> "subprocess.Popen[bytes]":
    """Starts a process that stores the spool, in a session of its own, so that Ctrl-C does not reach it."""
    words = [*command, str(spool.path)]
    return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)


class OnDemandCollector:
    """Watches for triggers and windows. Another process stores each window, so that this cannot slow the job."""

    def __init__(self, spool: Spool, store_command: Sequence[str] = (*STORE_COMMAND, "window")) -> None:
        self._spool = spool
        self._store_command = store_command
        self._awaited: int | None = None
        self._next_look = 0.0
        self._begun: set[int] = set()
        self._first_done_at: dict[int, float] = {}
        self._next_try: dict[int, float] = {}
        self._storer: subprocess.Popen[bytes] | None = None
        self._asked: list[Aim | None] = []

    def ask(self, aim: Aim | None) -> None:
        """Requests a window, as `proflaunch trigger` does, at the next look. Any thread may call this."""
        self._asked.append(aim)
        self._next_look = 0.0

    def look(self, run: Location) -> None:
        """Accepts a trigger and starts storing finished windows. Called about once a second while the job runs."""
        if time.monotonic() >= self._next_look and self._has_rank_0():
            self._next_look = time.monotonic() + (0 if run.is_local else _REMOTE_LOOK_INTERVAL_S)
            self._accept_trigger(run)
        for number, window in self._spool.windows().items():
            if number not in self._begun:
                begin_run(address_window(self._spool, number, run))
                self._begun.add(number)
            if time.monotonic() >= self._next_try.get(number, 0) and self._is_recorded(number, window):
                (self._spool.path / TRIGGERS_FOLDER / str(number)).unlink(missing_ok=True)
                if not self.is_storing():
                    self._next_try[number] = time.monotonic() + _RETRY_INTERVAL_S  # by then a stored one is gone
                    self._storer = start_storer(self._store_command, window)

    def is_storing(self) -> bool:
        return self._storer is not None and self._storer.poll() is None

    def shorten_wait(self) -> None:
        if self._storer:
            self._storer.terminate()  # which only shortens its wait for other nodes

    def _has_rank_0(self) -> bool:
        ranks = self._spool.current_ranks()
        return ranks[0].record.rank == 0 if ranks else self._spool.rendezvous().node_rank == 0

    def _accept_trigger(self, run: Location) -> None:
        number = self._awaited or first_unaccepted(run)
        self._awaited = number
        aim = None
        if self._asked and not request_file(run, number).exists():
            request_file(run, number).publish(b"")
            aim = self._asked.pop(0)
        if request_file(run, number).exists():
            if not acceptance_file(run, number).exists():  # or else rank 0 was on another node at the time
                (self._spool.path / TRIGGERS_FOLDER).mkdir(exist_ok=True)
                write_whole(self._spool.path / TRIGGERS_FOLDER / str(number), to_json(aim) if aim else b"")
                acceptance_file(run, number).publish(b"")
            self._awaited = None

    def _is_recorded(self, number: int, window: Spool) -> bool:
        ranks = window.ranks()
        if not ranks or window.is_being_recorded():
            return False
        waited_s = time.monotonic() - self._first_done_at.setdefault(number, time.monotonic())
        return len(ranks) >= len(self._spool.current_ranks()) or waited_s > _ABSENT_RANKS_TIMEOUT_S
