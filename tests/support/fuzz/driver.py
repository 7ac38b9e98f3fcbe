"""Runs a target on one seed after another. A case may only return, or raise ProflaunchError."""

import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field
from importlib import import_module
from itertools import count

from proflaunch.errors import ProflaunchError

from support.commands import ROOT

TARGETS = ("trace", "ascend", "overrides", "ranks", "manifest")
CASE_CPU_S = 5
EXTRA_MEMORY_BYTES = 1 << 30
_NEVER = {"socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.system", "pickle.find_class"}
_FILE_EVENTS = {"open", "os.scandir", "os.listdir", "os.remove", "os.rename", "os.mkdir", "shutil.rmtree"}
_WRITING = os.O_WRONLY | os.O_RDWR


class Hang(BaseException):
    """No `except Exception` of the product can swallow it."""


@dataclass
class Outcome:
    cases: Counter = field(default_factory=Counter)
    faults: dict = field(default_factory=dict)  # the first seed and traceback of each place that failed
    cpu_s: float = 0.0


def cap_memory(extra_bytes=EXTRA_MEMORY_BYTES):
    with open("/proc/self/statm") as statm:
        mapped = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + extra_bytes, mapped + extra_bytes))


def confine(scratch):
    """For good: a case that opens anything but its own files and the code, or starts anything, fails instead."""
    own = (os.path.realpath(scratch), "/proc/self")
    code = (
        *own,
        sys.prefix,
        sys.base_prefix,
        *(path for path in sys.path if path),
        str(ROOT),
        *import_module("proflaunch.conf").__path__,
    )
    tempfile.tempdir = own[0]

    def audit(event, arguments):
        if event in _NEVER:
            raise AssertionError(f"{event} {arguments}")
        if event in _FILE_EVENTS and isinstance(arguments[0], str | os.PathLike):
            reads = event in ("os.scandir", "os.listdir") or (event == "open" and not arguments[2] & _WRITING)
            path = os.path.normpath(arguments[0])  # a bare name is within a folder that was opened before
            if os.sep in path and not path.startswith(code if reads else own):
                raise AssertionError(f"{event} {path}")

    sys.dont_write_bytecode = True
    sys.addaudithook(audit)


def load_target(name, scratch):
    """A function of a random generator, which makes one input under `scratch` and reads it."""
    return import_module(f"support.fuzz.{name}").prepare(scratch)


def fuzz(target, first_seed=0, cases=float("inf"), cpu_s=float("inf"), on_fault=lambda _report: None):
    outcome, started = Outcome(), time.process_time()
    signal.signal(signal.SIGPROF, _raise_hang)
    for seed in count(first_seed):
        outcome.cpu_s = time.process_time() - started
        if seed - first_seed >= cases or outcome.cpu_s >= cpu_s:
            break
        try:
            outcome.cases[_run_case(target, seed)] += 1
        except (Exception, Hang) as error:
            outcome.cases["faults"] += 1
            if (place := _place_of(error)) not in outcome.faults:
                outcome.faults[place] = f"seed {seed}: {''.join(traceback.format_exception(error))}"
                on_fault(outcome.faults[place])
    return outcome


def _run_case(target, seed):
    signal.setitimer(signal.ITIMER_PROF, CASE_CPU_S)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)  # NumPy's word for an overflow or a NaN
            target(random.Random(seed))
    except ProflaunchError:
        return "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def _raise_hang(_signal, _frame):
    raise Hang(f"over {CASE_CPU_S} s of CPU time")


def _place_of(error):
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if "/proflaunch/" in each.filename), frames[-1])
    return type(error).__name__, frame.filename, frame.lineno
