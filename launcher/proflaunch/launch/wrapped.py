"""Runs the command of `proflaunch wrap` as if it had been started directly.

It shares our process group, terminal and descriptors. We pass on only the signals that it has not had, and send none
of our own.
"""

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from proflaunch.errors import UsageError
from proflaunch.hook.settings import SPOOL_VARIABLE, site_variables
from proflaunch.launch.signal_probe import POLL_INTERVAL_S, SignalProbe
from proflaunch.launch.signals import (
    ENDING_SIGNALS,
    WARNING_SIGNALS,
    handling,
    restore_sigchld,
    scheduler_signals_everyone,
)
from proflaunch.launch.torchrun import Target
from proflaunch.runs.ending import JobEnd, process_end
from proflaunch.runs.processes import any_process_has
from proflaunch.runs.record import RECORD_FILE
from proflaunch.runs.spool import Spool
from proflaunch.storage.credentials import scrub_command

# Not passed on: signals that cannot be caught, and those that the kernel sends for what this process itself does.
_NOT_PASSED_ON = ("KILL", "STOP", "CHLD", "PIPE", "XFSZ", "TTIN", "TTOU", "SEGV", "BUS", "FPE", "ILL", "TRAP", "SYS")
_PASSED_ON = tuple(signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _NOT_PASSED_ON})
_SIGNAL_MATTERS_S = 600.0  # a job that has lived on for longer is not about to be killed
_GRACE_S, _GRACE_AFTER_SIGNAL_S = 1.0, 5.0  # for ranks that end just after the command
_NEXT_JOB_S = 300.0  # how long after one training another may begin in the background
_CANNOT_EXECUTE = 126  # as in a shell


def runnable(words: list[str]) -> list[str]:
    """Returns the command as a shell would execute it. Raises UsageError where a shell would fail too."""
    first = words[0]
    if re.match(r"[A-Za-z_]\w*=", first) and not shutil.which(first):
        return ["env", *words]
    if not (program := shutil.which(first)):
        if len(words) == 1 and re.search(r"[\s|;&<>]", first) and not os.path.exists(first):
            advice = f"For a line of shell, write: -- bash -c {shlex.quote(first)}"
        else:
            interpreter = "python" if first.endswith(".py") else "bash"
            advice = f"For a script, name its interpreter too: {interpreter} {shlex.quote(first)}"
        raise UsageError(f"{first}: no such command. {advice}")
    with suppress(OSError), open(program, "rb") as file:  # a program may be executable and not readable
        if shebang := re.match(rb"#![ \t]*(\S*)[^\r\n]*(\r?)", file.readline(256)):
            if shebang[2]:
                raise UsageError(
                    f"{first} has Windows line ends. Fix it with: sed -i 's/\\r$//' {shlex.quote(program)}"
                )
            if shebang[1] and not os.access(shebang[1], os.X_OK):
                raise UsageError(
                    f"{first} starts with #!{os.fsdecode(shebang[1])}, which does not exist. Fix that line."
                )
    return words


def wrap_command(overrides: Sequence[tuple[str, str]], config_dir: Path | None, target: Target) -> str:
    """Returns the line that runs a script of `run` under `wrap`, with those of its keys that apply there."""
    kept, dropped = ("launch.nnodes", "launch.node_rank"), ("launch.", "output.name")
    applying = [(key, value) for key, value in overrides if key in kept or not key.startswith(dropped)]
    keys = [key if key.startswith("~") else f"{key}={value}" for key, value in applying]
    options = ["--config-dir", str(config_dir)] if config_dir else []
    python = "python" if shutil.which("python") == os.path.join(sys.prefix, "bin", "python") else sys.executable
    return shlex.join(scrub_command(["proflaunch", "wrap", *options, *keys, "--", python, *target.words]))


def is_still_running(spool: Spool) -> bool:
    """Tells whether a rank is running, or a process started after the last training, which may start more ranks."""
    ranks = spool.ranks()
    trained_until = max(((each.folder / RECORD_FILE).stat().st_mtime for each in ranks if each.record.steps), default=0)
    may_start_more = not trained_until or time.time() - trained_until < _NEXT_JOB_S
    return any(spool.runs(each.record) for each in ranks) or (may_start_more and has_processes(spool, trained_until))


def has_processes(spool: Spool, started_after: float = 0.0) -> bool:
    return any_process_has(SPOOL_VARIABLE, str(spool.path), started_after)


class WrappedJob:
    def __init__(self, words: list[str], spool: Path) -> None:
        self._words = words
        self._environment = os.environ | site_variables(spool, os.environ.get("PYTHONPATH"))
        if os.environ.get("LC_CTYPE") == "C.UTF-8" and b"LC_CTYPE=" not in Path("/proc/self/environ").read_bytes():
            del self._environment["LC_CTYPE"]  # which our own Python has added

    def run(self) -> JobEnd:
        with closing(SignalProbe()) as probe, handling(_PASSED_ON, probe.note):
            try:
                child = self._start()
            except OSError as error:
                return JobEnd(_CANNOT_EXECUTE, f"{self._words[0]} cannot be executed: {error.strerror}")
            probe.start(self._words, new_session=False)
            # The command inherits the signals that we ignore, as under nohup, but may install a handler of its own.
            ignored = [number for number in _PASSED_ON if signal.getsignal(number) is signal.SIG_IGN]
            with handling(ignored, probe.note, even_if_ignored=True):
                last_signal = _pass_signals_on(child, probe, ignored)
        end = process_end(self._words[0], child.returncode)
        return replace(end, signalled=bool(last_signal), signal_number=last_signal)

    def outcome(self, spool: Spool, end: JobEnd) -> tuple[JobEnd, bool]:
        deadline = time.monotonic() + (_GRACE_AFTER_SIGNAL_S if end.signalled else _GRACE_S)
        # When a container's first process exits, all its others are killed. The scheduler would let them live for now.
        must_stay = end.signalled and os.getpid() == 1
        while (is_running := is_still_running(spool)) and (must_stay or time.monotonic() < deadline):
            time.sleep(POLL_INTERVAL_S)
        return end, is_running

    def _start(self) -> "subprocess.Popen[bytes]":
        ignore_sigchld = (lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)) if restore_sigchld() else None
        options: dict[str, Any] = {"env": self._environment, "close_fds": False, "preexec_fn": ignore_sigchld}
        try:
            return subprocess.Popen(self._words, **options)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        # A script with no #! line, which a shell runs itself.
        return subprocess.Popen([shutil.which("bash") or "sh", "-c", 'exec "$0" "$@"', *self._words], **options)


def _pass_signals_on(child: "subprocess.Popen[bytes]", probe: SignalProbe, ignored: Collection[int]) -> int:
    """Returns when the command has ended, with the last signal if a scheduler's SIGKILL may be near, or else 0."""
    last_signal, signalled_at, is_suspending = 0, 0.0, False
    while child.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            child.wait(POLL_INTERVAL_S)
        for number, reached_group in probe.signals():
            if number in (*ENDING_SIGNALS, *WARNING_SIGNALS) and number not in ignored:
                last_signal, signalled_at = number, time.monotonic()
            is_suspending |= number == signal.SIGTSTP
            if not reached_group:
                child.send_signal(number)
            elif child.poll() is None and _has_left_our_group(child.pid) and not scheduler_signals_everyone():
                os.killpg(child.pid, number)
        if is_suspending and child.poll() is None and _is_stopped(child.pid):
            is_suspending = False
            os.kill(os.getpid(), signal.SIGSTOP)  # so that the shell sees Ctrl-Z take effect
    return last_signal if time.monotonic() - signalled_at < _SIGNAL_MATTERS_S else 0


def _has_left_our_group(pid: int) -> bool:
    """Tells whether the command has made its own group, as `timeout` does. Started directly, it would lead ours."""
    return os.getpgid(pid) == pid and os.getpgrp() == os.getpid()


def _is_stopped(pid: int) -> bool:
    state = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return state is not None and state.si_code == os.CLD_STOPPED
