"""Checks proflaunch on this machine's GPU or NPU, in under 10 minutes and with no network.

Run it with the Python that has your torch. That environment is left as it is.
"""

import argparse
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpu_check import Failure, ascend, bundle, examples, faults, require
from gpu_check.archive import pack
from gpu_check.install import install
from gpu_check.machine import Machine, examine
from gpu_check.running import Job, Verdict, judge, launch

PASSED, FAILED, NOT_STARTED, REHEARSED = 0, 1, 2, 3
_REHEARSAL = "REHEARSAL on the CPU with a stand-in. It says nothing about a real device."
_STATUSES = "status: 0 all passed; 1 a check failed or was skipped; 2 none could start; 3 a rehearsal went well"


class _Report:
    """Prints lines, and keeps them for the archive."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def say(self, line: str) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            print(line, file=file)
        print(line, flush=True)


def main() -> int:
    args = _parse_arguments()
    deadline = time.monotonic() + args.limit
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the job is ended and the archive written
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as temporary:
        logs = Path(temporary).resolve() / ("gpu-check-rehearsal" if args.rehearse else "gpu-check")
        logs.mkdir()
        report, archive = _Report(logs / "report.txt"), args.archive or Path(f"{logs.name}.tar.gz")
        try:
            status = _check(args, logs, report, deadline)
        except Failure as failure:
            report.say(f"gpu-check cannot start: {failure}")
            status = NOT_STARTED
        except KeyboardInterrupt:
            report.say("FAILED: the check was interrupted.")
            status = FAILED
        finally:
            left_out = pack(logs, archive)
            print(
                f"The logs, and any runs, are in {archive}"
                + (f", less {len(left_out)} large files" if left_out else "")
            )
    return status


def _check(args: argparse.Namespace, logs: Path, report: _Report, deadline: float) -> int:
    if args.rehearse:
        report.say(_REHEARSAL)
    try:
        machine = examine(args.ascend, args.rehearse, logs, deadline)
    except Failure as failure:
        try:
            bundle.require_fitting(args.bundle)
        except Failure as unfit:  # both at once, since each try may need a new allocation
            raise Failure(f"{failure}\nAlso, {unfit}") from None
        raise
    report.say(machine.describe() + "; two ranks share it" * (machine.devices == 1))
    listed = ascend.jobs(machine) if args.ascend else [*examples.jobs(machine), *faults.jobs(machine)]
    for absent in [] if args.ascend else [*examples.unlisted(machine), *faults.unlisted(machine)]:
        report.say(f"Not listed on this machine: {absent}.")
    chosen = _choose(listed, args.only)
    bundle.require_fitting(args.bundle)
    proflaunch = install(args.bundle, logs.parent, logs, deadline)

    failed = []
    for word, verdict in _run_all(chosen, machine, proflaunch, logs, deadline):
        report.say(f"{word:<9} {verdict.check:<24} {verdict.note}")
        failed += [verdict.check] * (not verdict.has_passed)
    count, whole = (sum(len(job.checks) for job in jobs) for jobs in (chosen, listed))
    scope = f"{count} checks" + f" (--only left out {whole - count})" * (count < whole)
    if failed:
        report.say(f"FAILED: {len(failed)} of {scope}: {' '.join(failed)}")
    if args.rehearse:
        report.say(_REHEARSAL)
    elif not failed:
        report.say(f"PASSED: {scope}")
    return FAILED if failed else REHEARSED if args.rehearse else PASSED


def _choose(jobs: list[Job], names: list[str] | None) -> list[Job]:
    known = [name for job in jobs for name in job.checks]
    for name in names or ():
        require(name in known, f"there is no check {name} on this machine. There are: {' '.join(known)}")
    wanted = names or known
    trimmed = [replace(job, checks={name: job.checks[name] for name in job.checks if name in wanted}) for job in jobs]
    return [job for job in trimmed if job.checks]


def _run_all(
    jobs: list[Job], machine: Machine, proflaunch: Path, logs: Path, deadline: float
) -> Iterator[tuple[str, Verdict]]:
    good = "REHEARSED" if machine.stand_in else "PASS"
    for job in jobs:
        if (left_s := deadline - time.monotonic()) <= 0:
            yield from (("SKIP", Verdict(name, False, "the time ran out; see --limit")) for name in job.checks)
            continue
        try:
            verdicts = list(judge(job, launch(job, machine, proflaunch, logs / job.name, min(job.limit_s, left_s))))
        except Failure as failure:
            verdicts = [Verdict(name, False, f"{failure}; see {job.name}/output.log") for name in job.checks]
        yield from ((good if verdict.has_passed else "FAIL", verdict) for verdict in verdicts)


def _parse_arguments() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__, epilog=_STATUSES)
    add = parser.add_argument
    add("--ascend", action="store_true", help="check two Ascend NPUs instead of a GPU")
    add("--archive", type=absolute, metavar="FILE", help="where the runs and logs go (default: gpu-check.tar.gz)")
    add("--bundle", type=absolute, default=bundle.DEFAULT_FOLDER, metavar="FOLDER", help="what scripts/gpu-bundle made")
    add("--only", nargs="+", metavar="CHECK", help="run these checks alone")
    add("--limit", type=float, default=540, metavar="SECONDS", help="for the whole (default: %(default)s)")
    add("--rehearse", type=absolute, metavar="STAND_IN", help="for the tests: a script that imitates the device")
    args = parser.parse_args()
    folder = args.archive.parent if args.archive else Path.cwd()
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (args.archive and args.archive.is_dir()):
        parser.error(f"the archive cannot be written to {args.archive or folder}. Name a file with --archive.")
    return args
