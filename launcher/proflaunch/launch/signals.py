"""The signals that end a job or warn of its end. Standard library only."""

import os
import signal
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
# With these the launcher asks torchrun to pass a warning on to the ranks. The warning itself may have reached them too.
PASS_ON_REQUESTS = {signal.SIGUSR1: signal.SIGRTMIN + 1, signal.SIGUSR2: signal.SIGRTMIN + 2}


def scheduler_signals_everyone() -> bool:
    """Tells whether the scheduler signals each process, as Slurm does. A signal passed on would then come twice."""
    return "SLURM_STEP_ID" in os.environ


def start_child(words: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Starts the job with our descriptors. An ignored SIGCHLD would hide its status, so only the job keeps that."""
    if signal.signal(signal.SIGCHLD, signal.SIG_DFL) is signal.SIG_IGN:
        options["preexec_fn"] = lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    return subprocess.Popen(words, close_fds=False, **options)


@contextmanager
def handling(signals: Iterable[int], handler: Any, even_if_ignored: bool = False) -> Iterator[None]:
    """Installs `handler` for a while. Signals that are ignored, as under nohup, stay so unless `even_if_ignored`."""
    wanted = [number for number in signals if even_if_ignored or signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
