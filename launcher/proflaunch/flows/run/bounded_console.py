"""A console whose messages cannot block the launcher, as they would on a full pipe or a frozen log."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, ClassVar

from proflaunch.flows.console import Console
from proflaunch.notices import Notice
from proflaunch.storage.frozen import WatchedThread

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from proflaunch.analysis.summaries import JobSummary

_WAIT_S = 2.0


class BoundedConsole:
    """Waits a short time for each message. Messages that follow a blocked one are printed after it, if it ever is."""

    _blocked: ClassVar[WatchedThread | None] = None  # shared, as all consoles write to one stream

    def __init__(self, console: Console) -> None:
        self._console = console

    def say(self, message: str) -> None:
        self._print(lambda: self._console.say(message))

    def warn(self, notices: Iterable[Notice]) -> None:
        if listed := list(notices):
            self._print(lambda: self._console.warn(listed))

    # These two are called only while a run is stored, which has a limit of its own.
    def progress(self, title: str, total: int) -> "AbstractContextManager[Callable[[int], None]]":
        return self._console.progress(title, total)

    def summary(self, job: "JobSummary", run: str) -> None:
        self._console.summary(job, run)

    @classmethod
    def _print(cls, write: Callable[[], None]) -> None:
        earlier = cls._blocked if cls._blocked and cls._blocked.is_alive() else None

        def in_turn() -> None:
            if earlier:
                earlier.join()
            write()

        thread = WatchedThread(target=in_turn, daemon=True)
        thread.start()
        thread.join(0 if earlier else _WAIT_S)
        if thread.is_alive():
            cls._blocked = thread
