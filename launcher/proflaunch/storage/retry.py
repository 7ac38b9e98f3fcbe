"""Deadlines and retries for storage. An upload to a frozen server ignores the client's own timeouts."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from proflaunch.errors import ProflaunchError
from proflaunch.storage.credentials import scrub

T = TypeVar("T")

_FIRST_PAUSE_S = 0.5
_MOST_TRIES = 8  # progress renews the deadline, so an upload that always fails at its end needs another bound
_LASTING_ERRORS = (ValueError, TypeError, NotImplementedError)
# The SDKs' own errors go by name, since we cannot import them.
_LASTING_NAME = "ParamValidation"
_REFUSAL_NAMES = ("Credential", "Authentication")
_REFUSAL_STATUSES = (401, 403)


class StorageError(ProflaunchError, OSError):
    """The store refused, failed or gave no answer."""


class Deadline:
    """Passes once nothing has moved for `timeout_s`."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.renew()

    def renew(self) -> None:
        self._at = time.monotonic() + self.timeout_s

    @property
    def left_s(self) -> float:
        return self._at - time.monotonic()


def with_retries(action: Callable[[], T], where: object, deadline: Deadline, tries: int = _MOST_TRIES) -> T:
    """Repeats `action` until the deadline. Missing and existing files are answers, and are raised as they are."""
    pause_s = _FIRST_PAUSE_S
    while True:
        outcome = _until(deadline, action)
        if not outcome.done():
            raise StorageError(f"{where}: no answer in {deadline.timeout_s:g} s.")
        error = outcome.exception()
        if error is None or isinstance(error, FileNotFoundError | FileExistsError):
            return outcome.result()
        tries -= 1
        if not tries or _is_lasting(error) or deadline.left_s < 2 * pause_s:
            advice = " Check the credentials, and what they may access." * is_refusal(error)
            raise StorageError(f"{where}: {error_text(error)}.{advice}") from error
        time.sleep(pause_s)
        pause_s *= 2


def error_text(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if hasattr(error, "error_code"):  # Azure's SDK adds the answer's XML, which says the same again
        text = text.partition("\nContent: ")[0]
    return scrub(" ".join(text.split())).rstrip(".")


def is_refusal(error: BaseException) -> bool:
    """Whether the credentials are missing, wrong or not enough. Only s3fs says so with a PermissionError."""
    return (
        isinstance(error, PermissionError)
        or any(name in kind.__name__ for kind in type(error).__mro__ for name in _REFUSAL_NAMES)
        or any(status in _REFUSAL_STATUSES for each in (error, error.__cause__) for status in _statuses(each))
        or (isinstance(error, OSError) and str(error).startswith("Forbidden: "))  # all that gcsfs keeps of a 403
    )


def _statuses(error: BaseException | None) -> list[object]:
    """What is in each place where an SDK keeps the HTTP status."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    # aiohttp has `code` too, and warns when it is read.
    own = getattr(error, "status_code", None) or getattr(error, "status", None) or getattr(error, "code", None)
    return [own, getattr(response, "status_code", None)]


def _is_lasting(error: BaseException) -> bool:
    return is_refusal(error) or isinstance(error, _LASTING_ERRORS) or _LASTING_NAME in type(error).__name__


def _until(deadline: Deadline, action: Callable[[], T]) -> "Future[T]":
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(action())
        except Exception as error:
            outcome.set_exception(error)

    # A daemon of our own: an executor would wait at exit for a call that never returns.
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    while thread.is_alive() and deadline.left_s > 0:
        thread.join(min(deadline.left_s, threading.TIMEOUT_MAX))
    return outcome
