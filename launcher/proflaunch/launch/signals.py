"""The signals that end a job or warn of its end. Standard library only."""

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


def scheduler_signals_everyone() -> bool:
    """Slurm signals each process of a step. Passing its warning on would make a script checkpoint twice."""
    return "SLURM_STEP_ID" in os.environ


@contextmanager
def handling(signals: Iterable[int], handler: Any, even_if_ignored: bool = False) -> Iterator[None]:
    """Signals that we were started ignoring, as under nohup, stay ignored."""
    wanted = [number for number in signals if even_if_ignored or signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
