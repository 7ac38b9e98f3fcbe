"""What a launcher does once its job has ended: it stores its node's share of the run, and shows the result."""

import signal
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from proflaunch.cli.console import Warner, progress_bar, say, show_summary
from proflaunch.errors import is_partial
from proflaunch.flows.upload import Uploader, claim_run_folder
from proflaunch.launch.signals import WARNING_SIGNALS, handling
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.nodes import collect_command
from proflaunch.runs.spool import Spool
from proflaunch.runs.storage import Location

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary

# A scheduler's SIGKILL follows its SIGTERM by 30 s, and the ranks have had their share of that.
_HURRIED_WAIT_S = 8.0


@dataclass
class Stored:
    end: JobEnd  # the merging node learns of failures on the others
    complete: bool
    job: "JobSummary | None" = None
    folder: Location | None = None


def store_run(spool: Spool, uploader: Uploader, end: JobEnd, merge_wait_s: float, warn: Warner) -> Stored:
    signals: list[int] = []

    def is_hurried() -> bool:
        return end.signalled or bool(signals)

    def wait_s() -> float:
        return min(merge_wait_s, _HURRIED_WAIT_S) if is_hurried() else merge_wait_s

    if end.signalled and "://" in spool.destination().output_dir:
        say(f"storing the run. If that is cut short, finish it here with: {collect_command(spool.path)}")
    # From here on a scheduler's signal only hurries us: the traces are worth the moment that they take.
    with handling((signal.SIGTERM, signal.SIGHUP, *WARNING_SIGNALS), lambda number, _frame: signals.append(number)):
        from proflaunch.flows.collect import deliver, merge_if_ours  # NumPy is not needed before launch

        uploader.finish()
        delivered = deliver(spool, claim_run_folder(spool), progress_bar, end)
        merged = merge_if_ours(delivered, spool.meeting().nodes, wait_s, say)
        if not delivered.keep_spool:
            spool.remove()
    whole = replace(merged.end if merged and merged.end.status and not end.signalled else end, signalled=is_hurried())
    if merged is None:
        warn(delivered.warnings)
        return Stored(whole, not is_partial(delivered.warnings), folder=delivered.run)
    warn(merged.warnings)
    if merged.job:
        show_summary(merged.job, f"{delivered.run}/ ({', '.join(merged.files)})", sys.stderr)
    return Stored(whole, merged.complete, merged.job, delivered.run)
