"""Looks at the spool about once a second while the job runs, on a thread that a frozen disk may block."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from proflaunch.notices import Notice
from proflaunch.runs.polling import PollingThread
from proflaunch.runs.spool import Spool

_POLL_INTERVAL_S = 1.0
_FRESHEN_INTERVAL_S = 3600.0


class SpoolWatcher(PollingThread):
    """Shows the ranks' warnings as they come, and touches the spool's files so that cleaners of /tmp keep them."""

    def __init__(self, spool: Spool, warn: Callable[[Iterable[Notice]], None]) -> None:
        self._spool = spool
        self._warn = warn
        super().__init__(self._watch)

    def _watch(self, ended: threading.Event) -> None:
        freshened_at = time.monotonic()
        while not ended.wait(_POLL_INTERVAL_S):
            with suppress(Exception):  # the warnings are all shown again at the end
                if time.monotonic() - freshened_at > _FRESHEN_INTERVAL_S:
                    freshened_at = time.monotonic()
                    self._spool.keep_fresh()
                self._warn(notice for rank in self._spool.ranks() for notice in rank.record.warnings)
