"""Makes every pending collective of a process that is about to end fail, which frees its host and its device."""

import functools
import os
import socket
from contextlib import suppress

from proflaunch.hook.background import start_thread
from proflaunch.hook.torch_compat import ABORT_GROUPS
from proflaunch.hook.watch import hccl


@functools.cache
def abort_groups() -> None:
    """Starts to abort NCCL's and HCCL's communicators, once. That can block too, so it has a thread of its own."""
    start_thread(_abort)


@functools.cache
def close_connections() -> None:
    """Fails gloo's waits, which cannot be aborted. Abort first: NCCL's watchdog ends a process that loses a socket."""
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                with socket.socket(fileno=os.dup(int(descriptor))) as connection:
                    if connection.family != socket.AF_UNIX and connection.getpeername():
                        connection.shutdown(socket.SHUT_RDWR)


def _abort() -> None:
    with suppress(Exception):
        hccl.communicator_names()  # remembers them, since aborting clears them
        hccl.abort()
    with suppress(Exception):
        ABORT_GROUPS.find()()
