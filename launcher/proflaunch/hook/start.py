"""Starts the hook in a rank. `bootstrap`, `sitecustomize` and `late_attach` all call this."""

import os
import sys
from collections.abc import Mapping

from proflaunch.hook.reexec import follow_exec
from proflaunch.hook.session import RankSession, print_error
from proflaunch.hook.settings import Missed


def start_hook(
    spool: str, variables: Mapping[str, str] = os.environ, missed: Missed | None = None
) -> RankSession | None:
    """Returns None, with a message, if the hook cannot start. `variables` gives the rank as torchrun does."""
    try:
        session = RankSession(spool, variables)
    except Exception as error:
        print_error(f"this rank runs without profiling: {type(error).__name__}: {error}")
        return None
    if session.settings.profile.enabled:
        follow_exec(lambda: session.guarded("saving before exec", session.finish_before_exec))
        session.imports.when_imported("torch", lambda: session.guarded("starting the hook", _control, session, missed))
    return session


def _control(session: RankSession, missed: Missed | None) -> None:
    session.record.torch_version = str(getattr(sys.modules["torch"], "__version__", ""))
    session.save()
    from proflaunch.hook.controller import ProfileController  # which imports torch

    session.at_exit = ProfileController(session, missed or Missed()).finish
