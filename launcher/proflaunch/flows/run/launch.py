"""One launch of a composed configuration, from its spool to the stored run."""

import os
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from proflaunch.cli.console import say
from proflaunch.cli.run_arguments import wrap_command
from proflaunch.config.compose import to_yaml
from proflaunch.config.schedule import describe_kept_steps
from proflaunch.config.schema import Config
from proflaunch.errors import STRICT_STATUS, ProflaunchError, UsageError
from proflaunch.flows.collect.upload import Uploader
from proflaunch.flows.run import store_background, store_window
from proflaunch.flows.run.on_demand import OnDemandCollector
from proflaunch.flows.run.prepare import Prepared, prepare
from proflaunch.flows.run.store import (
    SIGNALS_WHILE_STORING,
    MergeWait,
    Stored,
    store_run,
    store_unless_frozen,
    unfinished_run,
)
from proflaunch.hook.settings import SETTINGS_FILE, HookSettings
from proflaunch.launch.checks import check_target
from proflaunch.launch.requeue import scheduler_job
from proflaunch.launch.signals import handling
from proflaunch.launch.space import before_launch
from proflaunch.launch.spool_watcher import SpoolWatcher
from proflaunch.launch.supervisor import Job, TorchrunJob
from proflaunch.launch.topology import Topology
from proflaunch.launch.torchrun import Target, torchrun_command
from proflaunch.notices import Notice
from proflaunch.runs.naming import already_used, claim
from proflaunch.runs.nodes import RunInfo, collect_command
from proflaunch.runs.record import write_json
from proflaunch.runs.spool import DESTINATION_FILE, Destination, Spool
from proflaunch.runs.spool_files import RENDEZVOUS_FILE, RendezvousInfo
from proflaunch.storage.credentials import scrub, scrub_command
from proflaunch.storage.frozen import FrozenError
from proflaunch.storage.location import Location
from proflaunch.storage.retry import error_text

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary


@dataclass
class Launched:
    status: int  # to exit with
    job: "JobSummary | None" = None  # on the node that merged the run, if anything was profiled
    folder: Location | None = None
    signalled: bool = False  # we were told to stop, or warned of it: start nothing more


def launch(config: Config, target: Target, command: list[str]) -> Launched:
    """Raises UsageError if no rank may start. `command` is the line to record in the manifest."""
    check_target(target)
    prepared = prepare(config, target.short_name)
    prepared.wrap_command = wrap_command(command[1:], target)
    return run_job(
        prepared, lambda spool: TorchrunJob(torchrun_command(prepared.config.launch, target, spool)), command
    )


def run_job(prepared: Prepared, job_of_spool: Callable[[Path], Job], command: list[str]) -> Launched:
    launch = _Launch(prepared, command)
    return launch.run(job_of_spool(launch.spool.path))


class _Launch:
    """Runs one job and stores its run. The main thread touches no disk, so that it always takes signals."""

    def __init__(self, prepared: Prepared, command: list[str]) -> None:
        self._prepared, self._profile = prepared, prepared.config.profile
        self._lock = ExitStack()
        self.spool, self._destination = before_launch(
            lambda: _new_spool(prepared, command, self._lock), prepared.config.output, "output.dir or output.spool_dir"
        )
        self._collector = OnDemandCollector(self.spool, store_window.COMMAND)
        self._uploader = Uploader(self.spool, self._look_at)
        self._watcher = SpoolWatcher(self.spool, prepared.warn)
        self._merge_wait = MergeWait(self._destination.merge_wait_s)
        self._announced: str | None = None

    def run(self, job: Job) -> Launched:
        if self._prepared.topology.nodes > 1:  # their run's name is not known until they have met
            say(_place_among_nodes(self._prepared.topology))
        elif self._profile.enabled:
            self._announce(self._prepared.folder)
        self._watcher.start()
        if self._profile.enabled:
            self._uploader.start()
        with handling(SIGNALS_WHILE_STORING, self._merge_wait.on_signal):
            self._end = job.run(self._watcher)
            stored = self._finish(job)
        # A wrapped command's status is its own, whatever happened on other nodes.
        end = stored.end if isinstance(job, TorchrunJob) else self._end
        if end.status:
            say(end.reason)
        status = end.status or (STRICT_STATUS if self._prepared.config.output.strict and not stored.complete else 0)
        return Launched(status, stored.job, stored.folder, stored.end.signalled)

    def _announce(self, folder: Location) -> None:
        if self._announced != str(folder):
            self._announced = str(folder)
            say(f"will keep {describe_kept_steps(self._profile)} (ranks: {self._profile.ranks}) in {folder}")
            if self._profile.on_demand:
                say(f"to profile now: {shlex.join(['proflaunch', 'trigger', str(folder)])}")

    def _look_at(self, folder: Location) -> None:
        self._announce(folder)
        try:
            if self._profile.on_demand:
                self._collector.look(folder)
        except (OSError, ProflaunchError) as error:
            message = f"triggers cannot be served for now: {error_text(error)}. The job goes on, and we keep trying."
            self._prepared.warn([Notice.of("trigger_failed", message)])

    def _finish(self, job: Job) -> Stored:
        """Stores the run. Nothing that goes wrong here may change the job's status."""
        self._merge_wait.signalled |= self._end.signalled
        self._watcher.stop()
        self._uploader.stop()
        try:
            return store_unless_frozen(lambda: self._store(job), self.spool, self._destination, self._merge_wait)
        except (Exception, KeyboardInterrupt) as error:
            self._prepared.warn([unfinished_run(error, self.spool)])
            must_stop = self._merge_wait.signalled or isinstance(error, FrozenError | KeyboardInterrupt)
            return Stored(replace(self._end, signalled=must_stop), complete=not self._profile.enabled)

    def _store(self, job: Job) -> Stored:
        spool, is_enabled = self.spool, self._profile.enabled
        with self._lock:
            self._end, in_background = job.settle(spool, self._end)
            spool.note_end(self._end)
            self._watcher.finish()
            self._uploader.finish()
            if is_enabled and in_background:
                store_background.start(spool)
                self._prepared.warn([_still_running(self._prepared.folder)])
            elif is_enabled and (self._prepared.topology.nodes == 1 or spool.ranks()):  # or else the nodes never met
                return store_run(spool, self._collector, self._end, self._merge_wait, self._prepared.warn)
            else:
                spool.remove()
        return Stored(self._end, complete=not is_enabled)


def _place_among_nodes(topology: Topology) -> str:
    place = f"node {topology.node_rank}" if topology.is_static else "one"
    is_known = topology.get("master_addr") or topology.get("rdzv_endpoint")
    rendezvous = f", which meet at {topology.rendezvous_address}" if is_known else ""
    return f"this is {place} of {topology.get('nnodes')} nodes{rendezvous}"


def _new_spool(prepared: Prepared, command: list[str], lock: ExitStack) -> tuple[Spool, Destination]:
    """Makes the spool, locks it until `lock` is closed, and on one node claims the run folder."""
    config, topology, folder = prepared.config, prepared.topology, prepared.folder
    spool = Spool.create(config.output.spool_dir)
    try:
        write_json(spool.path / SETTINGS_FILE, HookSettings(config.profile, config.dims.given(), prepared.wrap_command))
        write_json(
            spool.path / RENDEZVOUS_FILE,
            RendezvousInfo(folder.name, prepared.token, topology.node_rank, topology.nodes),
        )
        info = RunInfo(
            token=prepared.token,
            command=scrub_command(command),
            config_yaml=scrub(to_yaml(config)),
            profile=asdict(config.profile),
            analysis=msgspec.to_builtins(prepared.options),
            spool_dir=os.fspath(spool.path.parent),
            wrap_command=prepared.wrap_command,
            scheduler_job=scheduler_job(),
        )
        output_dir = folder.parent.path if folder.is_local else config.output.dir
        destination = Destination(output_dir, config.output.timeout_s, info, config.output.merge_wait_s)
        write_json(spool.path / DESTINATION_FILE, destination)
        if config.profile.enabled and topology.nodes == 1 and not claim(folder, info):
            raise already_used(folder)
        lock.enter_context(spool.held())
    except (OSError, UsageError) as error:
        spool.remove()
        raise error if isinstance(error, UsageError) else UsageError(f"cannot begin {folder}: {error}") from None
    return spool, destination


def _still_running(folder: Location) -> Notice:
    message = (
        "the command has ended, but processes that it started still run. Profiling goes on, and a background "
        f"process stores {folder} when they end. If it does not, run: {collect_command(folder)}"
    )
    return Notice.of("ranks_in_background", message)
