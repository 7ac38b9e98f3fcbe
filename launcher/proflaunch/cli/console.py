"""Prints messages, warnings, progress and summaries. rich is imported late, to keep the launch fast."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, TextIO

from proflaunch.errors import printable
from proflaunch.notices import Notice, shown_to_user, warning_text
from proflaunch.storage.credentials import scrub

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary
    from proflaunch.reports.next_steps import Source

_LOG_INTERVAL_S = 15.0
_NARROWEST, _WIDEST = 80, 120  # the columns that a summary is fitted to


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
    """The Console that commands give to flows. It prints to stderr, and each warning once.

    Summaries go to `results` if that is given.
    """

    def __init__(self, results: TextIO | None = None) -> None:
        self._printed: set[Notice] = set()
        self._results = results
        self.say, self.progress = say, progress_bar

    def warn(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            if notice not in self._printed:
                self._printed.add(notice)
                say(warning_text(notice))

    def summary(self, job: "JobSummary", run: str) -> None:
        from proflaunch.reports.next_steps import Source

        self.show(job, Source([run], results=run, uses_nd=job.has_given_dims))

    def show(self, job: "JobSummary", source: "Source", in_full: bool = False) -> None:
        """Prints the summary and then the warnings, together on one screen unless `in_full`."""
        from rich.console import Console

        from proflaunch.reports.screen import fit, render
        from proflaunch.reports.terminal import summary_blocks

        stream = self._results or sys.stderr
        console = Console(file=stream, force_terminal=_is_styled(stream), highlight=False, soft_wrap=True)
        width = _columns(stream)
        warnings = [each for each in shown_to_user(job.warnings, source.uses_nd) if each not in self._printed]
        blocks = summary_blocks(job, source, list(dict.fromkeys(warnings)), console.options.ascii_only, in_full)
        if not in_full:
            all_blocks, blocks = blocks, fit(blocks, source.full_command, max(width, _NARROWEST))
            for block in all_blocks:
                if block.message and block not in blocks:
                    say(block.message)  # before the summary, so that a log has it and the screen still has the answer
        self._printed.update(warnings)
        with console.capture() as captured:  # on a closed pipe rich would exit with 1
            if stream is sys.stderr:
                console.line()  # after the job's own output
            # In a log file nothing is wrapped, so that it can be searched.
            console.print(render(blocks, width if stream.isatty() else None))
        _write(captured.get(), stream)
        for block in blocks:
            if block.message:
                say(block.message)


def _columns(stream: TextIO) -> int:
    given = os.environ.get("COLUMNS", "")
    columns = int(given) if given.isdecimal() else os.get_terminal_size(stream.fileno())[0] if stream.isatty() else 0
    return min(max(columns or _WIDEST, _NARROWEST // 2), _WIDEST)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    if not _is_styled(sys.stderr):
        yield _progress_lines(title, total)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, ProgressColumn, TaskProgressColumn, TimeRemainingColumn

    columns: list[str | ProgressColumn] = [title, BarColumn()]
    columns += [TaskProgressColumn(), TimeRemainingColumn()] if total else []
    # Refreshed by hand: a thread would rule out forking the readers.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task(title, total=total or None)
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
            say(f"{title.lower()}: {done / total:.0%}" if total else title.lower())

    return show
