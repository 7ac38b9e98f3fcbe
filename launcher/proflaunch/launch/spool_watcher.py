"""Looks at the spool about once a second while the job runs, on a thread that a frozen disk may block."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from proflaunch.notices import Notice
from proflaunch.runs.spool import Spool

_POLL_INTERVAL_S = 1.0
_FRESHEN_INTERVAL_S = 3600.0


class SpoolWatcher:
    """Shows the ranks' warnings as they come, and touches the spool's files so that cleaners of /tmp keep them."""

    def __init__(self, spool: Spool, warn: Callable[[Iterable[Notice]], None]) -> None:
        self._spool = spool
        self._warn = warn
        self._ended = threading.Event()
        self._seen_without_ranks_at = 0.0
        self._thread = threading.Thread(target=self._watch, daemon=True)

    @property
    def any_rank_runs(self) -> bool:
        """Tells whether a rank is alive. True too where the spool cannot be read."""
        return time.monotonic() - self._seen_without_ranks_at > 2 * _POLL_INTERVAL_S

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._ended.set()

    def finish(self) -> None:
        """Stops it, and waits until it has."""
        self.stop()
        self._thread.join()

    def _watch(self) -> None:
        freshened_at = time.monotonic()
        while not self._ended.wait(_POLL_INTERVAL_S):
            with suppress(Exception):  # the warnings are all shown again at the end
                if time.monotonic() - freshened_at > _FRESHEN_INTERVAL_S:
                    freshened_at = time.monotonic()
                    self._spool.keep_fresh()
                records = [rank.record for rank in self._spool.ranks()]
                self._seen_without_ranks_at = 0.0 if any(map(self._spool.runs, records)) else time.monotonic()
                self._warn(notice for record in records for notice in record.warnings)
