"""Stores this node's part of the run once the job has ended, and shows the result."""

import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from proflaunch.errors import ProflaunchError
from proflaunch.flows.collect.upload import claim_run_folder
from proflaunch.flows.collect.windows import address_window
from proflaunch.flows.console import Console
from proflaunch.flows.run.on_demand import OnDemandCollector
from proflaunch.launch.signals import WARNING_SIGNALS
from proflaunch.notices import Notice, is_partial
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.nodes import collect_command
from proflaunch.runs.spool import Destination, Spool
from proflaunch.storage.frozen import unless_frozen
from proflaunch.storage.location import Location
from proflaunch.storage.retry import error_text

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary

# A scheduler's SIGKILL follows its SIGTERM by 30 s, and the ranks have used part of that.
_WAIT_AFTER_SIGNAL_S = 8.0
SIGNALS_WHILE_STORING = (signal.SIGTERM, signal.SIGHUP, *WARNING_SIGNALS)

T = TypeVar("T")


@dataclass
class Stored:
    end: JobEnd  # on the merging node, that of the whole job
    complete: bool
    job: "JobSummary | None" = None
    folder: Location | None = None


class Storer:
    """Stores a spool. A signal shortens its waits but does not stop it, since that would lose the traces."""

    def __init__(self, spool: Spool, destination: Destination, console: Console) -> None:
        self._spool = spool
        self._destination = destination
        self._console = console
        self.signalled = False
        self.signal_number = 0

    def on_signal(self, number: int, _frame: object) -> None:
        self.signalled, self.signal_number = True, number

    def unless_frozen(self, work: Callable[[], T]) -> T:
        """Runs `work`, and raises FrozenError if the spool or the output folder stops answering."""
        where = f"{self._destination.output_dir} or {self._spool.path}"
        return unless_frozen(work, where, self._destination.timeout_s, lambda: self.signalled)

    def store_run(self, collector: OnDemandCollector, end: JobEnd) -> Stored:
        """Stores the triggered windows that are left, and then the run itself."""
        spool, console = self._spool, self._console
        if end.signalled and "://" in self._destination.output_dir:
            console.say(f"storing the run. If that is cut short, finish it here with: {collect_command(spool.path)}")
        while collector.is_storing():
            if self.signalled:
                collector.shorten_wait()
            time.sleep(0.1)
        for number in spool.windows():
            window = address_window(spool, number, claim_run_folder(spool))
            try:
                self.store_spool(window, end)
            except ProflaunchError as error:  # the next window may still be stored
                console.warn([unfinished_run(error, window)])
        return self.store_spool(spool, end)

    def store_spool(self, spool: Spool, end: JobEnd) -> Stored:
        """Stores this node's ranks. On the node that merges, also merges the run and shows its summary."""
        from proflaunch.flows.collect.deliver import deliver, merge_if_ours  # NumPy is not needed before launch

        console = self._console
        delivered = deliver(spool, claim_run_folder(spool), console.progress, end)
        merged = merge_if_ours(delivered, spool.rendezvous().nodes, self._merge_wait_s, console)
        if not delivered.keep_spool:
            spool.remove()
        whole = merged.end if merged and merged.end.status and not end.signalled else end
        whole = replace(whole, signalled=self.signalled)
        if merged is None:
            console.warn(delivered.warnings)
            return Stored(whole, not is_partial(delivered.warnings), folder=delivered.run)
        if merged.job:
            console.summary(merged.job, str(delivered.run))
        else:
            console.warn(merged.warnings)
        return Stored(whole, merged.complete, merged.job, delivered.run)

    def _merge_wait_s(self) -> float:
        wait_s = self._destination.merge_wait_s
        return min(wait_s, _WAIT_AFTER_SIGNAL_S) if self.signalled else wait_s


def unfinished_run(error: BaseException, spool: Spool) -> Notice:
    reason = error_text(error) if isinstance(error, ProflaunchError | OSError) else repr(error)
    advice = f"This node's traces are kept. To finish, run on {os.uname().nodename}: {collect_command(spool.path)}"
    return Notice.of("collection_failed", f"the run is unfinished: {reason}. {advice}")
