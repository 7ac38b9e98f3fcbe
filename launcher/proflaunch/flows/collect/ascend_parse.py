"""Turns raw Ascend captures into tables, after the job and on the node that made them."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryFile
from typing import IO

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
# torch_npu waits forever when msprof succeeds but exports no table.
_TIMEOUT_S, _TIMEOUT_S_PER_MB = 900, 10


def parse_ascend_captures(ranks: Sequence[SpooledRank], progress: ProgressBar) -> list[Notice]:
    """Parses the captures that need it, and returns a warning per cause of failure. Skips ranks on other devices."""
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
    """Tells whether the device tables exist. A failed parse may also leave analyse.done, a trace and a database."""
    outputs = [KERNELS_FILE, STEPS_FILE, ANALYSIS_DATABASE]
    if any(b"Level_none" in info.read_bytes() for info in capture.glob("profiler_info*.json")):
        outputs = [TRACE_FILE, "*.db"]  # this level records no kernel times
    return any(any(capture.glob(f"{OUTPUT_FOLDER}/{name}")) for name in outputs)


def _parse_all(captures: list[Path], progress: ProgressBar) -> dict[Path, str]:
    """Parses the captures, a few at a time, and returns the cause of each failure."""
    # This thread can get Ctrl-C only while it is awake. Running parsers wake it, as a timer would hide a frozen disk.
    wakeups: SimpleQueue[object] = SimpleQueue()
    cancelled = threading.Event()

    def keep_waiting() -> bool:
        wakeups.put(None)
        return not cancelled.is_set()

    pool = ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // _CORES_PER_PARSE))
    with progress("Parsing Ascend captures", len(captures)) as show:
        try:
            futures = {capture: pool.submit(_parse, capture, keep_waiting) for capture in captures}
            for future in futures.values():
                future.add_done_callback(wakeups.put)
            done = 0
            while done < len(futures):
                wakeups.get()
                show(done := sum(future.done() for future in futures.values()))
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
    return {capture: cause for capture, future in futures.items() if (cause := future.result())}


def _parse(capture: Path, keep_waiting: Callable[[], bool]) -> str | None:
    """Parses one capture, and returns the cause if that fails.

    The parser gets a hard-linked copy, since it deletes earlier output (some releases raw data too) even when it fails.
    """
    try:
        with ExitStack() as cleanup, TemporaryFile() as log:
            beside = capture.with_name(f".parsing-{capture.name}")
            copy = (beside if torch_npu_accepts(capture) else make_accepted_folder()) / capture.name
            shutil.rmtree(copy.parent, ignore_errors=True)  # left by a launcher that was killed
            cleanup.callback(shutil.rmtree, copy.parent, ignore_errors=True)
            shutil.copytree(capture, copy, ignore=shutil.ignore_patterns(f"{OUTPUT_FOLDER}*"), copy_function=_link)
            return_code = _run_parser(copy, log, keep_waiting)
            if return_code != 0 or not _is_parsed(copy):
                return _failure_cause(return_code, log)
            _add_output(copy, capture)
    except OSError as error:
        return str(error)
    return None


def _run_parser(capture: Path, log: IO[bytes], keep_waiting: Callable[[], bool]) -> int | None:
    """Runs torch_npu's parser, and returns its return code, or None if it had to be killed.

    It gets a process group of its own because it forks. A separate process also keeps torch out of the launcher.
    """
    raw_mb = sum(file.stat().st_size for file in capture.rglob("*") if file.is_file()) / 1e6
    deadline = time.monotonic() + _TIMEOUT_S + _TIMEOUT_S_PER_MB * raw_mb
    process = subprocess.Popen(
        [sys.executable, "-c", _PARSE, str(capture.resolve())],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        env=os.environ | {"RANK": "0", "PROF_CONFIG_PATH": ""},  # only rank 0 prints torch_npu's messages
        start_new_session=True,
    )
    while time.monotonic() < deadline and keep_waiting():
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return None


def _failure_cause(return_code: int | None, log: IO[bytes]) -> str:
    if shutil.which("msprof") is None:
        return "CANN's msprof is not on PATH"
    if return_code is None:
        return "the parser hung, as it does when msprof exports nothing, and was stopped"
    if return_code < 0:
        return f"the parser was killed by signal {-return_code}, perhaps for memory"
    log.seek(0)
    lines = log.read().decode(errors="replace").strip().splitlines()
    errors = lines[-1:] if return_code else [line for line in lines if "[ERROR]" in line]
    cause = errors[0].partition("profiler.py: ")[2] or errors[0] if errors else "torch_npu wrote no device times"
    return printable(cause[:300]).rstrip(". ")


def _link(source: str, target: str) -> None:
    if os.path.exists(target):
        return
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copy2(source, target)


def _add_output(parsed: Path, capture: Path) -> None:
    """Adds the parser's output to the capture. The tables come last, in one rename, so a partial copy is never used."""
    staged = parsed.joinpath(OUTPUT_FOLDER).rename(parsed / f"{OUTPUT_FOLDER}.new")
    shutil.rmtree(capture / staged.name, ignore_errors=True)
    shutil.copytree(parsed, capture, copy_function=_link, dirs_exist_ok=True)
    output = capture / OUTPUT_FOLDER
    if output.exists():  # a failed parse, which may still hold the host's trace
        names = (capture / f"{OUTPUT_FOLDER}.earlier{number}" for number in count(1))
        output.rename(next(name for name in names if not name.exists()))
    (capture / staged.name).rename(output)
