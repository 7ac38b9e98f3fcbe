"""Reads and summarizes many traces, in parallel, into one summary for each rank."""

import os
import signal
import threading
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import RankSummary
from proflaunch.flows.analyze.gather import Outcome, gather, summarize_trace
from proflaunch.notices import Notice
from proflaunch.traces.sources import TraceSource
from proflaunch.traces.workers import ONE_CORE, Cores, StartMethod, WorkerKilledError, all_cores

_PROGRESS_INTERVAL_S = 0.1
_WORTH_A_PROCESS_BYTES = 1 << 20

_Task = tuple[TraceSource, Cores]
_bytes_read: Any = None  # in a worker: the counter that it shares with the parent


def summarize_sources(
    sources: Sequence[TraceSource],
    options: Options,
    show_progress: Callable[[int], None] = lambda _bytes: None,
    dask_address: str | None = None,
) -> tuple[list[RankSummary], list[Notice]]:
    """Returns a summary per rank, and a warning per unreadable trace. `show_progress` gets the bytes read so far."""
    if dask_address:  # Dask gives out its workers' cores, so each trace gets one
        from proflaunch.flows.analyze.dask_cluster import summarize_on_cluster

        return gather(summarize_on_cluster(dask_address, sources, options, show_progress))
    cores, method = all_cores()
    sizes = [source.size for source in sources]
    workers, shares = share_cores(sizes, cores)
    tasks = [(source, Cores(share, method)) for source, share in zip(sources, shares, strict=True)]
    try:
        if workers > 1 and sum(sizes) > _WORTH_A_PROCESS_BYTES:
            return gather(_in_processes(tasks, options, workers, method, show_progress))
        return gather(_in_this_process(tasks, options, show_progress))
    except WorkerKilledError:  # for memory, or by a scheduler's signal to every process
        tasks = [(source, ONE_CORE) for source in sources]
    return gather(_in_processes(tasks, options, 1, method, show_progress))


def share_cores(sizes: list[int], cores: int) -> tuple[int, list[int]]:
    """Returns how many traces to read at once, and the cores for each, so that no more than `cores` are ever busy."""
    total = max(1, sum(sizes))
    # Rounded up only slightly, so that a large trace gets every core although a tiny one lies beside it.
    shares = [max(1, int(cores * size / total + 0.1)) for size in sizes]
    in_use = accumulate(sorted(shares, reverse=True))
    return sum(count <= cores for count in in_use), shares


def running_total(show_progress: Callable[[int], None]) -> Callable[[int], None]:
    """Returns a function that adds up the bytes passed to it, and shows the total."""
    done = 0

    def count(nbytes: int) -> None:
        nonlocal done
        show_progress(done := done + nbytes)

    return count


def _in_this_process(tasks: list[_Task], options: Options, show_progress: Callable[[int], None]) -> list[Outcome]:
    count = running_total(show_progress)
    return [summarize_trace(source, options, count, cores) for source, cores in tasks]


def _in_processes(
    tasks: list[_Task], options: Options, workers: int, method: StartMethod, show_progress: Callable[[int], None]
) -> list[Outcome]:
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait

    context = multiprocessing.get_context(method)
    counter = context.Value("q", 0)
    with ProcessPoolExecutor(workers, context, _start_worker, (counter,)) as pool:
        futures = [pool.submit(_summarize_in_worker, source, options, cores) for source, cores in tasks]
        try:
            interval_s, shown = _PROGRESS_INTERVAL_S, 0
            while wait(futures, interval_s).not_done:
                # Back off while nothing is read, or the CPU time of this polling would hide a frozen disk.
                interval_s = _PROGRESS_INTERVAL_S if counter.value != shown else interval_s * 1.5
                show_progress(shown := counter.value)
            return [future.result() for future in futures]
        except BrokenExecutor as error:
            raise WorkerKilledError from error
        finally:
            pool.shutdown(cancel_futures=True)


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


def _summarize_in_worker(source: TraceSource, options: Options, cores: Cores) -> Outcome:
    def count(nbytes: int) -> None:
        with _bytes_read.get_lock():
            _bytes_read.value += nbytes

    return summarize_trace(source, options, count, cores)
