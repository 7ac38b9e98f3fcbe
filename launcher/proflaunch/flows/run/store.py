"""What a launcher does once its job has ended: it stores its node's share of the run, and shows the result."""

import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from proflaunch.cli.console import Warner, progress_bar, say, show_summary
from proflaunch.errors import ProflaunchError
from proflaunch.flows.collect.upload import claim_run_folder
from proflaunch.flows.collect.windows import address_window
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

# A scheduler's SIGKILL follows its SIGTERM by 30 s, and the ranks have had their share of that.
_WAIT_AFTER_SIGNAL_S = 8.0
SIGNALS_WHILE_STORING = (signal.SIGTERM, signal.SIGHUP, *WARNING_SIGNALS)

T = TypeVar("T")


@dataclass
class Stored:
    end: JobEnd  # the merging node learns of failures on the others
    complete: bool
    job: "JobSummary | None" = None
    folder: Location | None = None


@dataclass
class MergeWait:
    """While storing, a scheduler's signal only shortens our waits: the traces are worth the moment that they take."""

    merge_wait_s: float
    signalled: bool = False

    def on_signal(self, _number: int, _frame: object) -> None:
        self.signalled = True

    def wait_s(self) -> float:
        return min(self.merge_wait_s, _WAIT_AFTER_SIGNAL_S) if self.signalled else self.merge_wait_s


def store_unless_frozen(store: Callable[[], T], spool: Spool, destination: Destination, merge_wait: MergeWait) -> T:
    where = f"{destination.output_dir} or {spool.path}"
    return unless_frozen(store, where, destination.timeout_s, lambda: merge_wait.signalled)


def store_run(spool: Spool, collector: OnDemandCollector, end: JobEnd, merge_wait: MergeWait, warn: Warner) -> Stored:
    if end.signalled and "://" in spool.destination().output_dir:
        say(f"storing the run. If that is cut short, finish it here with: {collect_command(spool.path)}")
    while collector.is_storing():
        if merge_wait.signalled:
            collector.shorten_wait()
        time.sleep(0.1)
    for number in spool.windows():
        window = address_window(spool, number, claim_run_folder(spool))
        try:
            store_share(window, end, merge_wait, warn)
        except ProflaunchError as error:  # unlike a store that fails, this says nothing of the next window
            warn([unfinished_run(error, window)])
    return store_share(spool, end, merge_wait, warn)


def store_share(spool: Spool, end: JobEnd, merge_wait: MergeWait, warn: Warner) -> Stored:
    from proflaunch.flows.collect.deliver import deliver, merge_if_ours  # NumPy is not needed before launch

    delivered = deliver(spool, claim_run_folder(spool), progress_bar, end)
    merged = merge_if_ours(delivered, spool.rendezvous().nodes, merge_wait.wait_s, say)
    if not delivered.keep_spool:
        spool.remove()
    whole = merged.end if merged and merged.end.status and not end.signalled else end
    whole = replace(whole, signalled=merge_wait.signalled)
    if merged is None:
        warn(delivered.warnings)
        return Stored(whole, not is_partial(delivered.warnings), folder=delivered.run)
    warn(merged.warnings)
    if merged.job:
        show_summary(merged.job, f"{delivered.run}/ ({', '.join(merged.files)})", sys.stderr)
    return Stored(whole, merged.complete, merged.job, delivered.run)


def unfinished_run(error: BaseException, spool: Spool) -> Notice:
    reason = error_text(error) if isinstance(error, ProflaunchError | OSError) else repr(error)
    advice = f"This node's traces are kept. To finish, run on {os.uname().nodename}: {collect_command(spool.path)}"
    return Notice.of("collection_failed", f"the run is unfinished: {reason}. {advice}")
