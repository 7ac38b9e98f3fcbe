"""Reads and summarizes many traces, in parallel, into one summary for each rank."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import RankSummary
from proflaunch.errors import ProflaunchError
from proflaunch.flows.analyze.gather import Outcome, gather, summarize_trace
from proflaunch.notices import Notice
from proflaunch.storage.frozen import WatchedThread
from proflaunch.traces.sources import TraceSource

_PROGRESS_INTERVAL_S = 0.1
_WORTH_A_PROCESS_BYTES = 1 << 20

_bytes_read: Any = None  # in a worker: the counter that it shares with the parent


def summarize_sources(
    sources: Sequence[TraceSource],
    options: Options,
    show_progress: Callable[[int], None] = lambda _bytes: None,
    dask_address: str | None = None,
) -> tuple[list[RankSummary], list[Notice]]:
    """Returns a summary per rank, and a warning per unreadable trace. `show_progress` gets the bytes read so far."""
    workers = min(len(sources), len(os.sched_getaffinity(0)))
    if dask_address:
        from proflaunch.flows.analyze.dask_cluster import summarize_on_cluster

        outcomes = summarize_on_cluster(dask_address, sources, options, show_progress)
    elif workers > 1 and sum(source.size for source in sources) > _WORTH_A_PROCESS_BYTES and _start_method():
        outcomes = _in_processes(sources, options, workers, show_progress)
    else:
        count = running_total(show_progress)
        outcomes = [summarize_trace(source, options, count) for source in sources]
    return gather(outcomes)


def running_total(show_progress: Callable[[int], None]) -> Callable[[int], None]:
    """Returns a function that adds up the bytes passed to it, and shows the total."""
    done = 0

    def count(nbytes: int) -> None:
        nonlocal done
        show_progress(done := done + nbytes)

    return count


def _start_method() -> Literal["fork", "spawn"] | None:
    """Returns how to start worker processes, or None if neither way is safe."""
    # Forking saves each worker its imports, but fsspec's remote file systems have threads that it would break.
    if threading.active_count() == 1 + isinstance(threading.current_thread(), WatchedThread):
        return "fork"
    # A spawned worker runs the main file again, which is known to be safe only for proflaunch's own.
    main = getattr(sys.modules["__main__"], "__file__", None)
    return "spawn" if not main or main.endswith(("/proflaunch", "/proflaunch/__main__.py")) else None


def _in_processes(
    sources: Sequence[TraceSource], options: Options, workers: int, show_progress: Callable[[int], None]
) -> list[Outcome]:
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait

    context = multiprocessing.get_context(_start_method())
    counter = context.Value("q", 0)
    with ProcessPoolExecutor(workers, context, _start_worker, (counter,)) as pool:
        futures = [pool.submit(_summarize_in_worker, source, options) for source in sources]
        try:
            interval_s, shown = _PROGRESS_INTERVAL_S, 0
            while wait(futures, interval_s).not_done:
                # Back off while nothing is read, or the CPU time of this polling would hide a frozen disk.
                interval_s = _PROGRESS_INTERVAL_S if counter.value != shown else interval_s * 1.5
                show_progress(shown := counter.value)
            return [future.result() for future in futures]
        except BrokenExecutor as error:
            if workers == 1:
                raise ProflaunchError("the process reading the traces was killed, most likely for memory.") from error
        finally:
            pool.shutdown(cancel_futures=True)
    # A worker was killed, for memory or by a scheduler's signal to every process. Try again with one worker.
    return _in_processes(sources, options, 1, show_progress)


def _start_worker(counter: Any) -> None:
    global _bytes_read
    _bytes_read = counter
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a broken pool ends its workers with SIGTERM
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Exits this worker when its parent is killed, as it would otherwise wait for work forever."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _summarize_in_worker(source: TraceSource, options: Options) -> Outcome:
    def count(nbytes: int) -> None:
        with _bytes_read.get_lock():
            _bytes_read.value += nbytes

    return summarize_trace(source, options, count)
