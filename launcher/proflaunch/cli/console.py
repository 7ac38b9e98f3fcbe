"""Prints messages, warnings, progress and summaries. rich is imported late, to keep the launch fast."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, TextIO

from proflaunch.errors import printable
from proflaunch.notices import Notice
from proflaunch.storage.credentials import scrub

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary

_LOG_INTERVAL_S = 15.0


def say(message: str) -> None:
    # One write, so that the lines of several nodes in one log do not run together.
    _write(f"proflaunch: {printable(scrub(message))}\n", sys.stderr)


def discard(stream: TextIO) -> None:
    """Sends a broken stream to /dev/null. Python would otherwise fail to flush it at exit, and exit with 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _write(text: str, stream: TextIO) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:
        if stream is not sys.stderr:
            raise
        discard(stream)  # a closed terminal or log must cost neither the traces nor the job's status


class Terminal:
    """The Console that commands give to flows. It prints to stderr, and each warning once."""

    def __init__(self) -> None:
        self._printed: set[Notice] = set()
        self.say, self.progress = say, progress_bar

    def warn(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            if notice not in self._printed:
                self._printed.add(notice)
                say(f"warning: {notice.message} [{notice.code}]")

    def summary(self, job: "JobSummary", files: str) -> None:
        show_summary(job, files, sys.stderr)


def show_summary(job: "JobSummary", files: str | None, stream: TextIO) -> None:
    from rich.console import Console

    from proflaunch.reports.terminal import terminal_summary

    # In a log file nothing should be wrapped.
    console = Console(
        file=stream, force_terminal=_is_styled(stream), highlight=False, width=None if stream.isatty() else 4096
    )
    with console.capture() as captured:  # on a closed pipe rich would exit with 1
        console.print(terminal_summary(job, files, console.options.ascii_only))
    _write(captured.get(), stream)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    if not _is_styled(sys.stderr):
        yield _progress_lines(title, total)
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = (title, BarColumn(), DownloadColumn(), TimeRemainingColumn())
    # Refreshed by hand: a thread would rule out forking the readers.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task(title, total=total)
        shown_at = 0.0

        def show(done: int) -> None:
            nonlocal shown_at
            if monotonic() - shown_at > 0.1:
                shown_at = monotonic()
                bar.update(task, completed=done, refresh=True)

        yield show


def _is_styled(stream: TextIO) -> bool:
    """Tells whether to use styles. Under NO_COLOR, rich alone would keep bold text and the moving bar."""
    return stream.isatty() and not os.environ.get("NO_COLOR")


def _progress_lines(title: str, total: int) -> Callable[[int], None]:
    """Returns a function that prints progress now and then, since a long silence in a batch log looks like a hang."""
    said_at = monotonic()

    def show(done: int) -> None:
        nonlocal said_at
        if monotonic() - said_at > _LOG_INTERVAL_S:
            said_at = monotonic()
            say(f"{title.lower()}: {done / max(1, total):.0%}")

    return show
