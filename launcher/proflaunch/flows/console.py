"""How a flow speaks to the user. The command passes in an implementation, so flows never print."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Protocol

from proflaunch.notices import Notice

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary

ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Given a title and a total, or 0 if that is unknown, gives a function to call with the amount done."""


class Console(Protocol):
    def say(self, message: str) -> None: ...

    def warn(self, notices: Iterable[Notice]) -> None:
        """Shows those that have not been shown yet."""

    def progress(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]: ...

    def summary(self, job: "JobSummary", run: str) -> None:
        """Shows the results and the warnings of the run that is stored in the folder `run`."""


def no_progress(_title: str, _total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda _done: None)
