"""Runs a job under proflaunch, and applies its checks to what it left."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpu_check import JOBS, Failure, require
from gpu_check.machine import Machine
from gpu_check.processes import Ending, execute

_CRASH = re.compile(r"SIGSEGV|SIGABRT|Segmentation fault")
_NEVER_EXPECTED = ("hook_fault", "patch_missing", "trace_lost")


@dataclass(frozen=True)
class Job:
    """One launch. Several checks may share it, since starting takes most of the time."""

    name: str
    script: Path
    checks: Mapping[str, Callable[["Run"], str]]  # each raises Failure, or returns what it saw
    arguments: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    ranks: int = 1
    status: int = 0
    is_cancelled: bool = False  # by SIGTERM, once each rank has written a file `ready.RANK`
    uses_stand_in: bool = True  # in a rehearsal; if not, it trains on the CPU
    limit_s: float = 90


@dataclass
class Run:
    folder: Path
    machine: Machine
    ending: Ending

    @property
    def results(self) -> Path:
        return self.folder / "run"

    @property
    def summary(self) -> dict[str, Any]:
        return _read_json(self.results / "summary.json")

    @property
    def facts(self) -> dict[str, Any]:
        """What the job itself observed."""
        return _read_json(self.folder / "facts.json")

    @property
    def warnings(self) -> dict[str, str]:
        return {each["code"]: each["message"] for each in self.summary["warnings"]}

    def record(self, rank: int = 0) -> dict[str, Any]:
        return _read_json(self.results / f"rank_{rank}" / "record.json")

    def detail(self, rank: int = 0) -> dict[int, dict[str, float]]:
        """The parts of each step, in ms."""
        rows = [row for row in read_csv(self.results / "detail.csv") if int(row["rank"]) == rank]
        steps = {int(row.pop("step").rpartition("#")[2]): row for row in rows}
        return {step: {name: float(value) for name, value in row.items()} for step, row in steps.items()}

    def require_steps(self, *steps: int, rank: int = 0) -> str:
        found = tuple(self.detail(rank))
        require(found == steps, f"rank {rank} kept steps {list(found)}, not {list(steps)}")
        return f"steps {', '.join(map(str, steps))} kept on the {self.summary['clock']} clock"

    def require_kernels(self) -> None:
        """The stand-in GPU runs none, so a rehearsal has the host's clock."""
        has_kernels = self.summary["clock"] == "device" and self.summary["mean"]["comp"] > 0
        require(has_kernels or self.machine.stand_in, "the trace has no kernels; torch's profiler may lack CUPTI")

    def require_warning(self, code: str) -> str:
        require(code in self.warnings, f"there is no warning {code}, only {sorted(self.warnings)}")
        return self.warnings[code]


class Verdict(NamedTuple):
    check: str
    has_passed: bool
    note: str


def launch(job: Job, machine: Machine, proflaunch: Path | str, folder: Path, limit_s: float) -> Run:
    """Raises unless the job ends in time, as it would without proflaunch, and with no fault of the hook's."""
    folder.mkdir(parents=True, exist_ok=True)
    scripts = [machine.stand_in] if machine.stand_in and job.uses_stand_in else []
    scripts += [JOBS / "on_one_gpu.py"] * (job.ranks > machine.devices) + [job.script]
    command = [proflaunch, "--nnodes=1", f"--nproc-per-node={job.ranks}", scripts[0], *job.overrides]
    command += ["output.dir=.", "output.name=run", "output.spool_dir=spool", "--", *scripts[1:], *job.arguments]

    def is_due() -> bool:
        return job.is_cancelled and len(list(folder.glob("ready.*"))) == job.ranks

    ending = execute(command, folder / "output.log", limit_s, _variables(machine), is_due)
    errors = re.findall(r"\b\w+Error: .*", ending.output)
    cause = f" ({errors[0][:200]})" if errors else ""
    require(ending.status == job.status, f"the status is {ending.status}, not {job.status}{cause}")
    if crash := _CRASH.search(ending.output):
        raise Failure(f"a process crashed ({crash[0]})")
    run = Run(folder, machine, ending)
    for warning in (each for rank in range(job.ranks) for each in run.record(rank)["warnings"]):
        require(warning["code"] not in _NEVER_EXPECTED, f"{warning['message']} [{warning['code']}]")
    return run


def judge(job: Job, run: Run) -> Iterator[Verdict]:
    for name, check in job.checks.items():
        try:
            yield Verdict(name, True, check(run))
        except Failure as failure:
            yield Verdict(name, False, str(failure))
        except Exception as error:  # one odd file must not cost the other checks
            yield Verdict(name, False, f"the run's files are not as expected: {error!r}")


def read_csv(path: Path) -> list[dict[str, str]]:
    require(path.exists(), f"the run left no {path.name}")
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _read_json(path: Path) -> dict[str, Any]:
    require(path.exists(), f"the run left no {path.parent.name}/{path.name}")
    return json.loads(path.read_text(encoding="utf-8"))


def _variables(machine: Machine) -> dict[str, str]:
    """Keeps the job on this machine's loopback address, whatever a scheduler has set for torchrun."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PET_")}
    variables |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    variables.setdefault("NCCL_DEBUG", "WARN")
    if machine.stand_in:
        variables |= {"CUDA_VISIBLE_DEVICES": "", "STAND_IN_GPUS": str(machine.devices)}
    return variables
