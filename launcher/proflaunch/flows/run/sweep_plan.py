"""Plans a sweep: names its runs, finds its folder and what is left to do there, and checks every run."""

import glob
import hashlib
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count

from proflaunch.config.sweep import Point
from proflaunch.errors import ProflaunchError, UsageError, first_few
from proflaunch.flows.run.launch import Run, WrappedRun
from proflaunch.flows.run.sweep_inputs import inputs_sha256
from proflaunch.launch.checks import layout_problem
from proflaunch.launch.run_names import has_had_ranks
from proflaunch.launch.space import before_launch, check_storage
from proflaunch.launch.topology import Topology, find_topology
from proflaunch.notices import Notice
from proflaunch.runs.manifest import MANIFEST_FILE
from proflaunch.runs.naming import already_used, fresh_name, is_used, name_of_job, requeued_name
from proflaunch.runs.nodes import encode
from proflaunch.runs.processes import start_time
from proflaunch.runs.sweep_folder import SWEEP_FILE, PlannedRun, SweepPlan, finished_start, is_sweep, read_plan
from proflaunch.storage.credentials import scrub, scrub_command
from proflaunch.storage.drafts import DRAFT_SUFFIX
from proflaunch.storage.location import Location
from proflaunch.storage.retry import error_text


@dataclass
class Sweep:
    folder: Location
    plan: SweepPlan
    runs: Sequence[Run | WrappedRun]  # in the plan's order
    topology: Topology
    only: int | None  # the one run that --point names
    filled: list[list[str]]  # each run's own overrides, script and arguments
    left: list[int] = field(default_factory=list)  # the runs that this launcher is to start
    done: list[int] = field(default_factory=list)  # those of its runs that an earlier start has finished
    warnings: list[Notice] = field(default_factory=list)
    kept_age_s: float | None = None  # of the oldest run in `done`

    @property
    def resumption(self) -> str:
        """Says which runs of an earlier start are kept. Is empty if none is."""
        if not self.done:
            return ""
        age = "" if self.kept_age_s is None else f", up to {_age_text(self.kept_age_s)} ago"
        names = first_few([self.plan.runs[index].name for index in self.done])
        return (
            f"going on with {self.folder}, with {len(self.left)} to run. Done{age}: {names}. "
            "To start afresh, give a new output.name."
        )

    @property
    def is_first_node(self) -> bool:
        """Is true on every node if a rendezvous chooses their ranks later."""
        return not (self.topology.is_static and self.topology.node_rank)

    @property
    def is_stored(self) -> bool:
        return any(run.config.profile.enabled for run in self.runs)


def plan_sweep(points: list[Point], runs: Sequence[Run | WrappedRun], only: int | None, of_file: bool) -> Sweep:
    """Checks all runs now, so that a mistake in the last wastes no time. Writes nothing.

    With `of_file` the runs are rows of a file, and one whose layout does not fit the job is listed as impossible.
    """
    output, topology = replace(runs[0].config.output), find_topology(runs[0].config.launch)
    if only is not None and only >= len(runs):
        raise UsageError(f"--point {only}: this sweep's runs are 0 to {len(runs) - 1}.")
    if not output.name and (only is not None or (topology.nodes > 1 and not topology.job_id)):
        who = (
            "a sweep on several nodes needs a name that they" if only is None else "--point needs a name that all runs"
        )
        raise UsageError(f"{who} share. Give output.name.")
    plan = _new_plan(points, runs, of_file)
    filled = [[*map("=".join, point.overrides), *run.words] for point, run in zip(points, runs, strict=True)]
    sweep = Sweep(Location.of(output.dir, output.timeout_s), plan, runs, topology, only, filled)
    if sweep.is_stored:
        check_storage(output, may_write=False)
    try:
        before_launch(lambda: _find_folder_and_runs(sweep, output.name), output)
    except OSError as error:
        raise UsageError(f"{sweep.folder} cannot be read: {error_text(error)}. Choose another output.dir.") from error
    for index in sweep.left:
        runs[index].config.output.dir = f"{output.dir.rstrip('/')}/{sweep.folder.name}"
        runs[index].prepare(dry_run=True)
    return sweep


def store_plan(sweep: Sweep) -> None:
    """Writes `sweep.json`. Of several nodes or array tasks, the first does."""
    file = sweep.folder / SWEEP_FILE
    is_alone = sweep.only is None and sweep.topology.nodes == 1
    if is_alone:
        sweep.plan.launcher = (os.uname().nodename, os.getpid(), start_time(os.getpid()))
    if not sweep.is_first_node:
        sweep.plan.settings_sha256 = ""  # a node's arguments may hold its rank, so only node 0's are compared

    def write() -> None:
        is_from_other_node = sweep.is_first_node and file.exists() and not read_plan(sweep.folder).settings_sha256
        (file.publish if is_alone or is_from_other_node else file.create)(encode(sweep.plan))

    try:
        before_launch(write, sweep.runs[0].config.output)
    except OSError as error:
        raise UsageError(f"cannot begin {sweep.folder}: {error_text(error)}. Choose another output.dir.") from error


def _new_plan(points: list[Point], runs: Sequence[Run | WrappedRun], of_file: bool) -> SweepPlan:
    planned, settings = [], []
    for index, (point, run) in enumerate(zip(points, runs, strict=True)):
        label = "".join(f"_{key.rpartition('.')[2]}-{value}" for key, value in _without_secrets(point.swept).items())
        name = re.sub(r"[^\w.-]+", "-", f"{index:0{len(str(len(points) - 1))}}{label}")[:100]
        launch = find_topology(run.config.launch).launch
        problem = layout_problem(replace(run.config, launch=launch)) if of_file and isinstance(run, Run) else ""
        planned.append(PlannedRun(name, _without_secrets(point.values), problem))
        # Where the ranks meet, and where the results go, may differ from start to start.
        keys = asdict(run.config) | {"launch": (launch.nproc_per_node, launch.nnodes), "output": None}
        settings.append(repr((keys, scrub_command(run.words))))
    if all(each.impossible for each in planned):
        raise UsageError(f"no row fits the job. In the first, {planned[0].impossible}")
    return SweepPlan(planned, _sha256(ascii(settings).encode()), inputs_sha256(run.words for run in runs))


def _without_secrets(values: dict[str, str]) -> dict[str, str]:
    words = scrub_command([f"{key}={scrub(text)}" for key, text in values.items()])
    return {
        key: word.partition("=")[2].encode(errors="replace").decode() for key, word in zip(values, words, strict=True)
    }


def _age_text(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    return next((f"{seconds / size:.0f} {unit}" for unit, size in units if seconds >= 2 * size), f"{seconds:.0f} s")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _find_folder_and_runs(sweep: Sweep, name: str | None) -> None:
    parent, topology, stem = sweep.folder, sweep.topology, f"{sweep.runs[0].short_name}-sweep"
    name = name or (topology.job_id and name_of_job(stem, topology.job_id))
    if not sweep.is_stored:
        sweep.folder = parent / (name or fresh_name(stem))
    elif name:
        sweep.folder = parent / name
        _check_earlier_start(sweep)
    else:
        sweep.folder = _interrupted_sweep(parent, stem, sweep.plan) or parent / fresh_name(stem)
    # Wrapped nodes have no rendezvous of ours, so one may find the folder that another has just begun.
    is_taken = has_had_ranks if topology.nodes > 1 and isinstance(sweep.runs[0], WrappedRun) else is_used
    for index, planned in enumerate(sweep.plan.runs):
        if planned.impossible or sweep.only not in (None, index):
            continue
        # Nodes that share no folder each see one receipt, so all of them repeat the run and stay in step.
        nodes = find_topology(sweep.runs[index].config.launch).node_range[0]
        if sweep.is_stored and (ended := finished_start(sweep.folder, planned.name, nodes)):
            sweep.done.append(index)
            with suppress(OSError, NotImplementedError, AttributeError):  # not every store gives the time
                file = ended.folder / MANIFEST_FILE
                written = os.path.getmtime(file.path) if file.is_local else file.fs.modified(file.path).timestamp()
                sweep.kept_age_s = max(sweep.kept_age_s or 0, time.time() - written)
            continue
        names = (requeued_name(planned.name, number) if number else planned.name for number in count())
        free = (each for each in names if not (sweep.is_stored and is_taken(sweep.folder / each)))
        sweep.runs[index].config.output.name = next(free)
        sweep.left.append(index)


def _check_earlier_start(sweep: Sweep) -> None:
    """Refuses a folder that holds anything but an earlier start of this same sweep."""
    folder, plan = sweep.folder, sweep.plan
    if not is_sweep(folder):
        names = list(folder.files()) if folder.is_folder() else [folder.name] * folder.exists()
        # Another node or task may be writing the plan just now.
        if any(not name.endswith(DRAFT_SUFFIX) for name in names) and not is_sweep(folder):
            raise already_used(folder)
        return
    try:
        earlier = read_plan(folder)
    except ProflaunchError as error:
        raise UsageError(f"{error} Or choose another output.name.") from error
    differs = sweep.is_first_node and earlier.settings_sha256 not in ("", plan.settings_sha256)
    # On several nodes the arguments may hold what changes with each start, such as the master's address.
    if [run.name for run in earlier.runs] != [run.name for run in plan.runs] or (differs and sweep.topology.nodes == 1):
        raise UsageError(
            f"{folder} holds a sweep with other values, keys or arguments, and a run is never overwritten. "
            "Repeat that sweep's command to go on with it, or choose another output.name."
        )
    if _is_running(earlier):
        raise UsageError(f"{folder} is being written by a sweep that still runs. Wait, or choose another output.name.")
    has_results = any(finished_start(folder, run.name) for run in plan.runs)
    if has_results and (differs or earlier.script_sha256 != plan.script_sha256):
        message = (
            f"the script, its arguments or a file that they name has changed since {folder} began, and its finished "
            "runs are kept. If that affects their speed, choose another output.name."
        )
        sweep.warnings.append(Notice.of("sweep_changed", message))
        plan.script_sha256 = earlier.script_sha256  # so that the next start warns too


def _interrupted_sweep(parent: Location, stem: str, plan: SweepPlan) -> Location | None:
    """Returns the latest sweep of the same command and script, if this machine left it unfinished."""
    pattern = replace(parent, path=f"{glob.escape((parent / stem).path)}-*/{SWEEP_FILE}")
    for folder in (file.parent for file in reversed(pattern.matches())):
        with suppress(ProflaunchError):
            earlier = read_plan(folder)
            if replace(earlier, launcher=None) == plan:
                # A launcher on another machine may still be running.
                has_ended = earlier.launcher and earlier.launcher[0] == os.uname().nodename and not _is_running(earlier)
                is_done = all(run.impossible or finished_start(folder, run.name) for run in plan.runs)
                return folder if has_ended and not is_done else None
    return None


def _is_running(plan: SweepPlan) -> bool:
    host, pid, started = plan.launcher or ("", 0, None)
    return host == os.uname().nodename and pid != os.getpid() and started is not None and start_time(pid) == started
