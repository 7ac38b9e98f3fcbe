"""`killed_launcher.py N ARGUMENT ...`: proflaunch, killed at its Nth change to a disk after the job has ended."""

import os
import signal
import sys

from proflaunch.cli.main import main


def main_killed_at(point, arguments):
    left, counting, pid = point, arguments[0] == "collect", os.getpid()

    def count(event, details):
        nonlocal left, counting
        writes = event == "open" and details[2] & os.O_WRONLY
        if counting and os.getpid() == pid and (writes or event in ("os.rename", "os.link", "os.remove", "os.rmdir")):
            left -= 1
            if not left:
                os.kill(pid, signal.SIGKILL)
        counting |= event == "os.rename" and str(details[1]).endswith("end.json")

    sys.addaudithook(count)
    return main(arguments)


if __name__ == "__main__":
    sys.exit(main_killed_at(int(sys.argv[1]), sys.argv[2:]))
