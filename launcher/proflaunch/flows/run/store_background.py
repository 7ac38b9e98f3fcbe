"""The process that stores a run whose ranks go on after the wrapped command, and the launcher, have ended."""

import subprocess
import time
from pathlib import Path

from proflaunch.cli.console import Warner
from proflaunch.flows.collect.upload import Uploader
from proflaunch.flows.run import store_window
from proflaunch.flows.run.on_demand import OnDemandCollector
from proflaunch.flows.run.store import SIGNALS_WHILE_STORING, MergeWait, store_run, store_unless_frozen
from proflaunch.launch.children import python_command
from proflaunch.launch.signals import handling
from proflaunch.launch.spool_watcher import SpoolWatcher
from proflaunch.launch.wrapped import goes_on, has_processes
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.spool import Spool
from proflaunch.storage.frozen import leave_blocked_work

_POLL_INTERVAL_S = 0.25
_RESTART_S = 30.0  # for which a launcher with no ranks may yet start new ones


def start(spool: Spool) -> None:
    """It has none of our descriptors, so that whoever reads the command's output sees its end."""
    command = python_command(f"import {__name__} as storer; storer.main(sys.argv[1])")
    quiet = subprocess.DEVNULL
    subprocess.Popen([*command, spool.path], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)


def main(path: str) -> None:
    spool, warn = Spool(Path(path)), Warner()
    destination = spool.destination()
    merge_wait = MergeWait(destination.merge_wait_s)
    collector, watcher = OnDemandCollector(spool, store_window.COMMAND), SpoolWatcher(spool, warn)
    uploader = Uploader(spool, collector.look if destination.info.has_windows else lambda _folder: None)

    def store() -> None:
        watcher.finish()
        uploader.finish()
        store_run(spool, collector, spool.end() or JobEnd(0), merge_wait, warn)

    with handling(SIGNALS_WHILE_STORING, merge_wait.on_signal), spool.held(wait=True):
        watcher.start()
        uploader.start()
        _wait_for_ranks(spool, merge_wait)
        watcher.stop()
        uploader.stop()
        try:
            store_unless_frozen(store, spool, destination, merge_wait)
        finally:
            leave_blocked_work(1)


def _wait_for_ranks(spool: Spool, merge_wait: MergeWait) -> None:
    seen_at = time.monotonic()
    while True:
        if goes_on(spool):
            seen_at = time.monotonic()
        elif merge_wait.signalled or not has_processes(spool) or time.monotonic() - seen_at > _RESTART_S:
            return
        time.sleep(_POLL_INTERVAL_S)
