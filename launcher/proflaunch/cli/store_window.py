"""The process that stores one window of an on-demand run while the job goes on."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from proflaunch.cli.console import Warner
from proflaunch.cli.storing import Hurry, store_share, unfinished_run
from proflaunch.launch.children import python_command
from proflaunch.launch.signals import WARNING_SIGNALS, handling
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.spool import Spool

COMMAND = python_command(f"import {__name__} as storer; sys.exit(storer.main(sys.argv[1]))")


def main(path: str) -> int:
    os.nice(19)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, we are killed and not a rank
    window, warn = Spool(Path(path)), Warner()
    hurry = Hurry(window.destination().merge_wait_s)
    try:
        with handling((signal.SIGTERM, *WARNING_SIGNALS), hurry.on_signal), window.held():
            store_share(window, JobEnd(0), hurry, warn)
    except Exception as error:
        warn([unfinished_run(error, window)])
        return 1
    return 0
