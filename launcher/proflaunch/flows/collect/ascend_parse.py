"""Turns raw Ascend captures into tables, after the job and on the node that made them."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from proflaunch.accelerators import is_parsed_afterwards
from proflaunch.errors import printable
from proflaunch.flows.console import ProgressBar
from proflaunch.notices import Notice
from proflaunch.ranges import name_numbers
from proflaunch.runs.ascend import (
    ANALYSIS_DATABASE,
    KERNELS_FILE,
    OUTPUT_FOLDER,
    STEPS_FILE,
    make_accepted_folder,
    torch_npu_accepts,
)
from proflaunch.runs.spool import SpooledRank
from proflaunch.traces.ascend.folders import TRACE_FILE

_PARSE = (
    "import sys; sys.path = list(filter(None, sys.path)); import torch; "
    "from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"
)
_CORES_PER_PARSE = 8  # each starts several processes of its own
_POLL_S = 0.1
# torch_npu waits for ever when msprof succeeds but exports no table.
_TIMEOUT_S, _TIMEOUT_S_PER_MB = 900, 10


def parse_ascend_captures(ranks: Sequence[SpooledRank], progress: ProgressBar) -> list[Notice]:
    """Safe to repeat, and does nothing for ranks on other devices."""
    captures = {
        rank.folder / capture.path: rank.record.rank
        for rank in ranks
        for capture in rank.record.captures
        if is_parsed_afterwards(rank.record.device) and capture.path and _needs_parsing(rank.folder / capture.path)
    }
    if not captures:
        return []
    failed: dict[str, set[int]] = {}
    for capture, cause in _parse_all(list(captures), progress).items():
        failed.setdefault(cause, set()).add(captures[capture])
    advice = "The raw data is kept. With CANN's set_env.sh sourced, `proflaunch collect` on the run parses it again."
    return [
        Notice.of("ascend_parse_failed", f"{name_numbers('rank', numbers)}: parsing failed: {cause}. {advice}")
        for cause, numbers in failed.items()
    ]


def _needs_parsing(capture: Path) -> bool:
    return (any(capture.glob("PROF_*")) or (capture / "FRAMEWORK").is_dir()) and not _is_parsed(capture)


def _is_parsed(capture: Path) -> bool:
    """A failed parse too may leave analyse.done, the host's trace and the main database."""
    proof = [KERNELS_FILE, STEPS_FILE, ANALYSIS_DATABASE]
    if any(b"Level_none" in info.read_bytes() for info in capture.glob("profiler_info*.json")):
        proof = [TRACE_FILE, "*.db"]  # it times no kernel
    return any(any(capture.glob(f"{OUTPUT_FOLDER}/{name}")) for name in proof)


def _parse_all(waiting: list[Path], progress: ProgressBar) -> dict[Path, str]:
    """The cause of each failure."""
    total, at_once = len(waiting), max(1, len(os.sched_getaffinity(0)) // _CORES_PER_PARSE)
    running: list[_Parse] = []
    failures = {}
    with progress("Parsing Ascend captures", total) as show, ExitStack() as parses:
        while waiting or running:
            while waiting and len(running) < at_once:
                capture = waiting.pop(0)
                try:
                    running.append(_Parse(capture, parses.enter_context(ExitStack())))
                except OSError as error:
                    failures[capture] = str(error)
            time.sleep(_POLL_S)
            for parse in [each for each in running if each.has_ended()]:
                running.remove(parse)
                if cause := parse.finish():
                    failures[parse.capture] = cause
            show(total - len(waiting) - len(running))
    return failures


class _Parse:
    """One capture in a process of its own: torch_npu forks, and torch stays out of the launcher.

    It works on a linked copy, since it deletes the earlier parse, and some releases raw data too, even when it fails.
    """

    def __init__(self, capture: Path, cleanup: ExitStack) -> None:
        self.capture = capture
        self._cleanup = cleanup
        folder = capture.with_name(f".parsing-{capture.name}") if torch_npu_accepts(capture) else make_accepted_folder()
        shutil.rmtree(folder, ignore_errors=True)  # left by a launcher that was killed
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        self._copy = folder / capture.name
        shutil.copytree(capture, self._copy, ignore=shutil.ignore_patterns(f"{OUTPUT_FOLDER}*"), copy_function=_link)
        raw_mb = sum(file.stat().st_size for file in capture.rglob("*") if file.is_file()) / 1e6
        self._timeout_s = _TIMEOUT_S + _TIMEOUT_S_PER_MB * raw_mb
        self._began = time.monotonic()
        self._log = cleanup.enter_context(TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PARSE, str(self._copy.resolve())],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=os.environ | {"RANK": "0", "PROF_CONFIG_PATH": ""},  # only rank 0 prints torch_npu's messages
            start_new_session=True,
        )
        cleanup.callback(self._kill)

    def has_ended(self) -> bool:
        return self._process.poll() is not None or time.monotonic() - self._began > self._timeout_s

    def finish(self) -> str | None:
        """The cause of failure, if it failed."""
        with self._cleanup:
            if self._process.returncode != 0 or not _is_parsed(self._copy):
                return self._cause()
            try:
                _adopt(self._copy, self.capture)
            except OSError as error:
                return str(error)
            return None

    def _cause(self) -> str:
        if shutil.which("msprof") is None:
            return "CANN's msprof is not on PATH"
        if self._process.returncode is None:
            return "the parser hung, as it does when msprof exports nothing, and was stopped"
        if self._process.returncode < 0:
            return f"the parser was killed by signal {-self._process.returncode}, perhaps for memory"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        errors = lines[-1:] if self._process.returncode else [line for line in lines if "[ERROR]" in line]
        said = errors[0].partition("profiler.py: ")[2] or errors[0] if errors else "torch_npu wrote no device times"
        return printable(said[:300]).rstrip(". ")

    def _kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def _link(source: str, target: str) -> None:
    if os.path.exists(target):
        return
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copy2(source, target)


def _adopt(parsed: Path, capture: Path) -> None:
    """Adds what parsing made. The tables come last and at once, so that half of them never pass for a parse."""
    arriving = parsed.joinpath(OUTPUT_FOLDER).rename(parsed / f"{OUTPUT_FOLDER}.new")
    shutil.rmtree(capture / arriving.name, ignore_errors=True)
    shutil.copytree(parsed, capture, copy_function=_link, dirs_exist_ok=True)
    output = capture / OUTPUT_FOLDER
    if output.exists():  # a failed parse, which may still hold the host's trace
        names = (capture / f"{OUTPUT_FOLDER}.earlier{number}" for number in count(1))
        output.rename(next(name for name in names if not name.exists()))
    (capture / arriving.name).rename(output)
