"""The signals that end a job or warn of its end. Standard library only."""

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
# With these the launcher asks torchrun to pass a warning on to the ranks. The warning itself may have reached them too.
PASS_ON_REQUESTS = {signal.SIGUSR1: signal.SIGRTMIN + 1, signal.SIGUSR2: signal.SIGRTMIN + 2}


def scheduler_signals_everyone() -> bool:
    """Tells whether the scheduler signals each process, as Slurm does. A signal passed on would then come twice."""
    return "SLURM_STEP_ID" in os.environ


@cache
def restore_sigchld() -> bool:
    """Gives SIGCHLD its default action, and returns whether it was ignored, which would hide every child's status."""
    return signal.signal(signal.SIGCHLD, signal.SIG_DFL) is signal.SIG_IGN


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
