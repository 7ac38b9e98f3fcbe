"""Keeps the hook in a script that executes itself again, as scripts that preload an allocator do."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from proflaunch.hook.settings import SITE_FOLDER, SPOOL_VARIABLE, site_variables

# Tells sitecustomize to take its folder off PYTHONPATH again, so that the script sees the environment that it gave.
_BORROWED_PATH_VARIABLE = "PROFLAUNCH_RESTORE_PATH"


def follow_exec(before_exec: Callable[[], Path | None]) -> None:
    """Patches the two functions behind `os.exec*`. `before_exec` saves, and returns the spool to use afterwards."""
    execv, execve = os.execv, os.execve

    def added_variables(program: Any, environment: Mapping[Any, Any]) -> dict[str, str]:
        # os.execvp tries each folder of PATH in turn.
        if not isinstance(program, str | bytes | os.PathLike) or not os.access(program, os.X_OK):
            return {}
        spool = before_exec()
        if not spool or not _is_this_program(os.fsdecode(program)):
            return {}
        path = os.fsdecode(environment.get("PYTHONPATH") or environment.get(b"PYTHONPATH", ""))
        if str(SITE_FOLDER) in path.split(os.pathsep):
            return {SPOOL_VARIABLE: str(spool)}
        return site_variables(spool, path) | {_BORROWED_PATH_VARIABLE: "1"}

    @functools.wraps(execv)
    def execv_with_hook(program: Any, arguments: Any, /) -> None:
        added = added_variables(program, os.environ)
        for name, value in added.items():
            os.putenv(name, value)  # execve with os.environ would lose the variables that native code has set
        try:
            execv(program, arguments)
        finally:
            for name in added:
                os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)

    @functools.wraps(execve)
    def execve_with_hook(path: Any, argv: Any, env: Any) -> None:
        added = added_variables(path, env)
        execve(path, argv, {os.fsdecode(name): env[name] for name in env} | added if added else env)

    vars(os).update(execv=execv_with_hook, execve=execve_with_hook)
    if execve in os.supports_fd:
        os.supports_fd.add(execve_with_hook)


def _is_this_program(program: str) -> bool:
    return os.path.realpath(program) in map(os.path.realpath, [sys.executable, *sys.argv[:1]])
