"""The process that stores one window of an on-demand run while the job goes on."""

import os
from contextlib import suppress
from pathlib import Path

from proflaunch.cli.console import Warner
from proflaunch.flows.run.store import (
    SIGNALS_WHILE_STORING,
    MergeWait,
    store_share,
    store_unless_frozen,
    unfinished_run,
)
from proflaunch.launch.children import python_command
from proflaunch.launch.signals import handling
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.spool import Spool
from proflaunch.storage.frozen import leave_blocked_work, unless_frozen
from proflaunch.storage.location import DEFAULT_TIMEOUT_S

COMMAND = python_command(f"import {__name__} as storer; sys.exit(storer.main(sys.argv[1]))")


def main(path: str) -> int:
    os.nice(19)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, we are killed and not a rank
    window, warn = Spool(Path(path)), Warner()

    def store() -> None:
        with window.held():
            store_share(window, JobEnd(0), merge_wait, warn)

    try:
        destination = unless_frozen(window.destination, path, DEFAULT_TIMEOUT_S)
        merge_wait = MergeWait(destination.merge_wait_s)
        with handling(SIGNALS_WHILE_STORING, merge_wait.on_signal):
            store_unless_frozen(store, window, destination, merge_wait)
    except Exception as error:
        warn([unfinished_run(error, window)])
        return leave_blocked_work(1)
    return 0
