"""Stores a run in a process of its own: a triggered window while the job goes on, or ranks that outlive `wrap`."""

import os
import time
from contextlib import suppress
from pathlib import Path

from proflaunch.flows.collect.upload import Uploader
from proflaunch.flows.console import Console
from proflaunch.flows.run.live import LiveWatcher
from proflaunch.flows.run.on_demand import OnDemandCollector
from proflaunch.flows.run.store import SIGNALS_WHILE_STORING, Storer, unfinished_run
from proflaunch.hook.settings import read_settings
from proflaunch.launch.signals import handling
from proflaunch.launch.spool_watcher import SpoolWatcher
from proflaunch.launch.wrapped import has_processes, is_still_running
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.spool import Spool
from proflaunch.storage.frozen import unless_frozen
from proflaunch.storage.location import DEFAULT_TIMEOUT_S, Location

_POLL_INTERVAL_S = 0.25
_RESTART_S = 30.0  # how long a launcher with no ranks is given to start new ones


def store_window(window: Spool, console: Console) -> int:
    """Returns the exit status. Runs at the lowest priority, so as not to slow the job."""
    os.nice(19)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, we are killed and not a rank

    def store() -> None:
        with window.held():
            storer.store_spool(window, JobEnd(0))

    try:
        storer = Storer(window, unless_frozen(window.destination, str(window.path), DEFAULT_TIMEOUT_S), console)
        with handling(SIGNALS_WHILE_STORING, storer.on_signal):
            storer.unless_frozen(store)
    except Exception as error:
        console.warn([unfinished_run(error, window)])
        return 1
    return 0


def store_when_ranks_end(spool: Spool, console: Console) -> int:
    """Takes over from a launcher that has exited, and returns the exit status."""
    destination = spool.destination()
    storer, collector = Storer(spool, destination, console), OnDemandCollector(spool)
    watcher = SpoolWatcher(spool, console.warn)
    live = LiveWatcher(spool, read_settings(spool.path).watch, collector, console.say)

    def look_at(folder: Location) -> None:
        live.run = folder
        if destination.info.has_windows:
            collector.look(folder)

    uploader = Uploader(spool, look_at)

    def store() -> None:
        watcher.finish()
        uploader.finish()
        live.finish()
        storer.store_run(collector, spool.end() or JobEnd(0))

    with handling(SIGNALS_WHILE_STORING, storer.on_signal), spool.held(wait=True):
        watcher.start()
        uploader.start()
        live.start()
        _wait_for_ranks(spool, storer)
        watcher.stop()
        uploader.stop()
        storer.unless_frozen(store)
    return 0


def _wait_for_ranks(spool: Spool, storer: Storer) -> None:
    seen_at = time.monotonic()
    while True:
        if is_still_running(spool):
            seen_at = time.monotonic()
        elif storer.signalled or not has_processes(spool) or time.monotonic() - seen_at > _RESTART_S:
            return
        time.sleep(_POLL_INTERVAL_S)
