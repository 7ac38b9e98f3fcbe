"""Picks the command, and turns our errors into one message and an exit status."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from proflaunch.cli.console import discard, say
from proflaunch.errors import ProflaunchError, UsageError, did_you_mean
from proflaunch.storage.frozen import leave_blocked_work

# Each is a module of this package with `main(arguments) -> status` and, unless it takes keys, `make_parser()`.
COMMANDS = {
    "run": "profile a training script (the default command)",
    "wrap": "profile a command that starts its own ranks, such as a shell script",
    "status": "show a running job's step, speed and findings so far",
    "trigger": "profile a running job now",
    "analyze": "split the steps of a stored run, or of any profiler trace",
    "collect": "finish an interrupted parse, upload or merge",
    "compare": "set runs side by side; gate on a slowdown; write one ND row for each",
    "timeline": "merge chosen ranks into one timeline for Perfetto",
    "doctor": "make the checks that precede a launch, and show what was found",
    "completion": "print the shell code for tab completion",
}
_EXAMPLES = """
examples:
  proflaunch train.py launch.nproc_per_node=4 -- --lr 1e-4
  proflaunch train.py +profile=npu_level1
  proflaunch analyze profiles/my-run

Each command has its own --help."""


def main(argv: Sequence[str] | None = None) -> int:
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115 - closed, as by 2>&-; print would use stdout
    status = _status_of(list(sys.argv[1:] if argv is None else argv))
    # With an argv we were called by another program, whose process is not ours to end.
    return leave_blocked_work(status) if argv is None else status


def _status_of(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name in a trace may be outside the terminal's encoding
    try:
        status = _dispatch(arguments)
        if sys.stdout:
            sys.stdout.flush()  # or else a closed pipe would show only at exit
        return status
    except ProflaunchError as error:
        say(f"error: {error}")
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        discard(sys.stdout)  # as with `| head`
        return 128 + signal.SIGPIPE


def _dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if first in ("", "-h", "--help", "help"):
        print(_help(), file=sys.stdout if first else sys.stderr)
        return 0 if first else UsageError.status
    if first in ("--version", "-V"):
        print("proflaunch", import_module("importlib.metadata").version("proflaunch"))
        return 0
    if first.isalpha() and first not in COMMANDS and not os.path.exists(first):
        hint = did_you_mean(first, [*COMMANDS, *(name for name in os.listdir() if name.endswith(".py"))])
        raise UsageError(f"{first} is neither a command nor a script.{hint}")
    command = arguments.pop(0) if first in (*COMMANDS, "_store") else "run"
    return int(command_module(command).main(arguments))


def command_module(command: str) -> ModuleType:
    return import_module(f"proflaunch.cli.{command.lstrip('_')}")


def _help() -> str:
    commands = "".join(f"\n  {name:<12}{purpose}" for name, purpose in COMMANDS.items())
    return (
        "usage: proflaunch [COMMAND] ...\n\n"
        "Profiles an unmodified PyTorch training script, and shows where each step goes.\n\n"
        f"commands:{commands}\n{_EXAMPLES}"
    )
