"""Tells the ranks of a trigger, and has them agree on its steps without a collective."""

import json
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

import torch.distributed as dist

from proflaunch.config.schedule import Cycle, cycle_from
from proflaunch.hook.background import start_thread
from proflaunch.hook.session import RankSession
from proflaunch.hook.watch.job_store import job_store
from proflaunch.hook.watch.layout import is_distributed
from proflaunch.runs.spool_files import TRIGGERS_FOLDER, Aim

_LOOKS_PER_SECOND = 1000  # by all ranks together; NCCL's watchdog asks the same store once a second from every rank
_LOOKS_OF_NOTICE = 3
_LIST_INTERVAL_S = 0.5


class Triggers:
    """Rank 0 finds the trigger in its spool, chooses steps far enough ahead, and writes them to the job's store."""

    def __init__(self, session: RankSession) -> None:
        self._session = session
        self._served = 0
        self.store_has_failed = False
        self._last_number = 0
        self.interval_s = max(1.0, session.record.world_size / _LOOKS_PER_SECOND)
        self._requested: dict[int, str] = {}  # each request's content
        start_thread(self._list_requests)

    def look(self, step: int, step_times_s: Sequence[float]) -> Cycle | None:
        """Returns the cycle of a new trigger, and switches the session to its window. None if there is none."""
        follows = self._session.record.rank > 0 and is_distributed()
        try:
            window = self._read_choice() if follows else self._choose(step, step_times_s)
        except (RuntimeError, TypeError):  # the store has gone, or this torch cannot reach it
            self.store_has_failed = True  # asking again might stall every step for the store's timeout
            raise
        if window is None:
            return None
        self._served += 1
        self._last_number, start = window
        cycle = cycle_from(self._session.settings.profile, start)
        if step >= cycle.end:
            return None  # this rank has missed it, which the merge reports
        self._session.enter_window(self._last_number)
        return cycle

    def _list_requests(self) -> None:
        """Reads the spool on a thread of its own, so that a frozen disk does not stall training."""
        while True:
            with suppress(OSError, ValueError):
                folder = self._session.spool / TRIGGERS_FOLDER
                self._requested = {
                    int(name): (folder / name).read_text() for name in os.listdir(folder) if name.isdigit()
                }
            time.sleep(_LIST_INTERVAL_S)

    @property
    def _key(self) -> str:
        return f"proflaunch/window/{self._session.restarts}/{self._served}"

    def _read_choice(self) -> tuple[int, int] | None:
        store = job_store()
        # Unlike get, this does not wait for the key; unlike check, every release of torch has it.
        if not store.add(f"{self._key}/chosen", 0):
            return None
        number, start = json.loads(store.get(self._key))
        return number, start

    def _choose(self, step: int, step_times_s: Sequence[float]) -> tuple[int, int] | None:
        requested = self._requested
        number = min((each for each in requested if each > self._last_number), default=None)
        if number is None or not step_times_s:
            return None
        has_peers = is_distributed() and dist.get_world_size() > 1
        # A peer looks only as a step begins, and may be a step ahead.
        notice = math.ceil(_LOOKS_OF_NOTICE * self.interval_s / median(step_times_s)) + 2 if has_peers else 0
        profile = self._session.settings.profile
        start = max(step + notice, profile.skip_first)
        if requested[number]:
            aim = Aim(**json.loads(requested[number]))
            start += (aim.step - profile.warmup - (profile.active - 1) // 2 - start) % aim.period
            # Until the slow step is near, the job is left free for other triggers, and to end.
            if start - step > 2 * notice + _LOOKS_OF_NOTICE * self.interval_s / median(step_times_s) + 2:
                return None
        window = number, start
        if has_peers:
            store = job_store()
            store.set(self._key, json.dumps(window))
            store.add(f"{self._key}/chosen", 1)
        return window
