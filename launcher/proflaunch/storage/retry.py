"""Deadlines and retries for storage calls. The clients' own timeouts do not end an upload to a frozen server."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from proflaunch.errors import ProflaunchError
from proflaunch.storage.credentials import scrub

T = TypeVar("T")

_FIRST_PAUSE_S = 0.5
_MAX_TRIES = 8  # progress renews the deadline, so an upload that always fails at its end needs another bound
_PERMANENT_ERRORS = (ValueError, TypeError, NotImplementedError)
# The SDKs' errors are matched by class name, since the SDKs are optional and cannot be imported here.
_PERMANENT_NAME = "ParamValidation"
_REFUSAL_NAMES = ("Credential", "Authentication")
_REFUSAL_STATUSES = (401, 403)


class StorageError(ProflaunchError, OSError):
    """The store refused a request, failed or did not respond."""


class Deadline:
    """A deadline that expires after `timeout_s` without progress. Call `renew` whenever there is progress."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.renew()

    def renew(self) -> None:
        self._at = time.monotonic() + self.timeout_s

    @property
    def left_s(self) -> float:
        return self._at - time.monotonic()


def with_retries(action: Callable[[], T], where: object, deadline: Deadline, tries: int = _MAX_TRIES) -> T:
    """Retries `action` until the deadline. FileNotFoundError and FileExistsError are raised at once, unchanged."""
    pause_s = _FIRST_PAUSE_S
    while True:
        outcome = _run_until(deadline, action)
        if not outcome.done():
            raise StorageError(f"{where}: no answer in {deadline.timeout_s:g} s.")
        error = outcome.exception()
        if error is None or isinstance(error, FileNotFoundError | FileExistsError):
            return outcome.result()
        tries -= 1
        if not tries or _is_permanent(error) or deadline.left_s < 2 * pause_s:
            advice = " Check the credentials, and what they may access." if is_refusal(error) else ""
            raise StorageError(f"{where}: {error_text(error)}.{advice}") from error
        time.sleep(pause_s)
        pause_s *= 2


def error_text(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if hasattr(error, "error_code"):  # Azure's SDK appends the response's XML, which repeats the message
        text = text.partition("\nContent: ")[0]
    return scrub(" ".join(text.split())).rstrip(".")


def is_refusal(error: BaseException) -> bool:
    """Returns whether the credentials are missing, wrong or insufficient. Only s3fs raises PermissionError for it."""
    return (
        isinstance(error, PermissionError)
        or any(name in kind.__name__ for kind in type(error).__mro__ for name in _REFUSAL_NAMES)
        or any(status in _REFUSAL_STATUSES for each in (error, error.__cause__) for status in _statuses(each))
        or (isinstance(error, OSError) and str(error).startswith("Forbidden: "))  # all that gcsfs keeps of a 403
    )


def _statuses(error: BaseException | None) -> list[object]:
    """Returns the values of the attributes in which the different SDKs keep an HTTP status."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    # `code` comes last, because aiohttp warns when it is read.
    own = getattr(error, "status_code", None) or getattr(error, "status", None) or getattr(error, "code", None)
    return [own, getattr(response, "status_code", None)]


def _is_permanent(error: BaseException) -> bool:
    return is_refusal(error) or isinstance(error, _PERMANENT_ERRORS) or _PERMANENT_NAME in type(error).__name__


def _run_until(deadline: Deadline, action: Callable[[], T]) -> "Future[T]":
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(action())
        except Exception as error:
            outcome.set_exception(error)

    # A daemon thread, because an executor would wait at exit for a call that never returns.
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    while thread.is_alive() and deadline.left_s > 0:
        thread.join(min(deadline.left_s, threading.TIMEOUT_MAX))
    return outcome
