"""Launches one job: makes its spool, runs it, and stores its run."""

import os
import shlex
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from proflaunch.config.compose import compose_config, to_yaml
from proflaunch.config.schedule import describe_kept_steps
from proflaunch.config.schema import Config
from proflaunch.errors import STRICT_STATUS, ProflaunchError, UsageError
from proflaunch.flows.collect.upload import Uploader
from proflaunch.flows.console import Console
from proflaunch.flows.run.live import LiveWatcher
from proflaunch.flows.run.on_demand import STORE_COMMAND, OnDemandCollector, start_storer
from proflaunch.flows.run.prepare import Preparation
from proflaunch.flows.run.store import SIGNALS_WHILE_STORING, Stored, Storer, unfinished_run
from proflaunch.hook.settings import SETTINGS_FILE, HookSettings
from proflaunch.launch.requeue import scheduler_job
from proflaunch.launch.signals import handling
from proflaunch.launch.space import before_launch
from proflaunch.launch.spool_watcher import SpoolWatcher
from proflaunch.launch.supervisor import Job, TorchrunJob
from proflaunch.launch.topology import Topology
from proflaunch.launch.torchrun import Target, torchrun_arguments, torchrun_command
from proflaunch.launch.wrapped import WrappedJob, runnable, wrap_command
from proflaunch.notices import Notice
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.naming import already_used, claim
from proflaunch.runs.nodes import RunInfo, collect_command
from proflaunch.runs.record import write_json
from proflaunch.runs.spool import DESTINATION_FILE, Destination, Spool
from proflaunch.runs.spool_files import RENDEZVOUS_FILE, RendezvousInfo
from proflaunch.storage.credentials import scrub, scrub_command
from proflaunch.storage.frozen import FrozenError, unless_frozen
from proflaunch.storage.location import Location
from proflaunch.storage.retry import error_text

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary

_LAST_MESSAGE_TIMEOUT_S = 1.0


@dataclass
class Launched:
    status: int  # to exit with
    job: "JobSummary | None" = None  # on the node that merged the run, if anything was profiled
    folder: Location | None = None
    signalled: bool = False  # a signal came, or a disk is frozen, so a sweep must start no more runs
    signal_number: int = 0  # of that signal, if known
    was_cut_short: bool = False  # the signal came while the job ran
    in_background: bool = False  # a wrapped command has left ranks running


class Run(NamedTuple):
    """A script with its configuration."""

    config: Config
    target: Target
    wrap_command: str  # advised if the script turns out to start its own ranks

    @classmethod
    def of(cls, overrides: Sequence[tuple[str, str]], config_dir: Path | None, target: Target) -> "Run":
        return cls(compose_config(overrides, config_dir), target, wrap_command(overrides, config_dir, target))

    @property
    def words(self) -> list[str]:
        return self.target.words

    @property
    def short_name(self) -> str:
        return self.target.short_name

    def prepare(self, dry_run: bool = False) -> Preparation:
        return Preparation(self.config, self.short_name, self.target, dry_run).check_all()

    def planned_command(self, prepared: Preparation) -> list[str]:
        return ["torchrun", *torchrun_arguments(prepared.config.launch, self.target, "SPOOL")]

    def launch(self, command: list[str], console: Console, filled: list[str] | None = None) -> Launched:
        """Runs the script under torchrun. `command` is the line to record. Raises UsageError if no rank may start."""
        prepared = self.prepare()
        launch = _Launch(prepared, command, filled, console, self.wrap_command)
        return launch.run(TorchrunJob(torchrun_command(prepared.config.launch, self.target, launch.spool.path)))


class WrappedRun(NamedTuple):
    """A command that starts its own ranks, with its configuration."""

    config: Config
    words: list[str]

    @classmethod
    def of(cls, overrides: Sequence[tuple[str, str]], config_dir: Path | None, words: list[str]) -> "WrappedRun":
        runnable(words or [""])
        config = compose_config(overrides, config_dir)
        if unused := min(config.launch.given().keys() - {"nnodes", "node_rank"}, default=None):
            raise UsageError(
                f"launch.{unused} would have no effect, since the command starts the ranks. Tell it instead."
            )
        return cls(config, words)

    @property
    def short_name(self) -> str:
        return Path(next((word for word in self.words if word.endswith((".py", ".sh"))), self.words[0])).stem

    def prepare(self, dry_run: bool = False) -> Preparation:
        return Preparation(self.config, self.short_name, dry_run=dry_run, wraps=True).check_all()

    def planned_command(self, _prepared: Preparation) -> list[str]:
        return self.words

    def launch(self, command: list[str], console: Console, filled: list[str] | None = None) -> Launched:
        words = runnable(self.words)
        launch = _Launch(self.prepare(), command, filled, console)
        return launch.run(WrappedJob(words, launch.spool.path))


class _Launch:
    """Runs one job and stores its run. The main thread touches no disk, so that it always takes signals."""

    def __init__(
        self,
        prepared: Preparation,
        command: list[str],
        filled: list[str] | None,
        console: Console,
        wrap: str | None = None,
    ) -> None:
        self._prepared, self._profile, self._console = prepared, prepared.config.profile, console
        console.warn(prepared.warnings)
        self._lock = ExitStack()
        self.spool, destination = before_launch(
            lambda: _new_spool(prepared, command, filled, wrap, self._lock),
            prepared.config.output,
            "output.dir or output.spool_dir",
        )
        self._collector = OnDemandCollector(self.spool)
        self._uploader = Uploader(self.spool, self._look_at)
        self._watcher = SpoolWatcher(self.spool, console.warn)
        self._live = LiveWatcher(self.spool, prepared.config.watch, self._collector, console.say)
        self._takes_triggers = destination.info.has_windows
        self._storer = Storer(self.spool, destination, console)
        self._failures: list[Notice] = []
        self._announced: str | None = None
        self._in_background = False

    def run(self, job: Job) -> Launched:
        if self._prepared.topology.nodes > 1:  # the run's name is not known before the rendezvous
            self._console.say(_place_among_nodes(self._prepared.topology))
        elif self._profile.enabled:
            self._announce(self._prepared.folder)
        self._watcher.start()
        if self._profile.enabled:
            self._uploader.start()
            self._live.start()
        with handling(SIGNALS_WHILE_STORING, self._storer.on_signal):
            self._end = job.run()
            stored = self._finish(job)
        # A wrapped command's status is its own, whatever happened on other nodes.
        end = stored.end if isinstance(job, TorchrunJob) else self._end
        with suppress(FrozenError):  # a log that nobody reads, or that is on the frozen disk
            unless_frozen(lambda: self._report(end, stored), "stderr", _LAST_MESSAGE_TIMEOUT_S)
        status = end.status or (STRICT_STATUS if self._prepared.config.output.strict and not stored.complete else 0)
        signal_number = self._end.signal_number or self._storer.signal_number
        return Launched(
            status,
            stored.job,
            stored.folder,
            stored.end.signalled,
            signal_number,
            self._end.signalled,
            self._in_background,
        )

    def _report(self, end: JobEnd, stored: Stored) -> None:
        self._console.warn(self._failures)
        if end.status:
            # The rank that times out first is seldom the one at fault.
            self._console.say(end.reason + (", after the hang above" if stored.job and stored.job.hang else ""))

    def _announce(self, folder: Location) -> None:
        if self._announced != str(folder):
            self._announced = str(folder)
            if self._profile.window or self._profile.on_demand:
                kept = f"{describe_kept_steps(self._profile)} (ranks: {self._profile.ranks})"
                self._console.say(f"will keep {kept} in {folder}")
            else:
                self._console.say(f"watching every step. To look: {shlex.join(['proflaunch', 'status', str(folder)])}")
            if self._profile.on_demand:
                self._console.say(f"to profile now: {shlex.join(['proflaunch', 'trigger', str(folder)])}")

    def _look_at(self, folder: Location) -> None:
        self._announce(folder)
        self._live.run = folder
        try:
            if self._takes_triggers:
                self._collector.look(folder)
        except (OSError, ProflaunchError) as error:
            message = f"triggers cannot be served for now: {error_text(error)}. The job goes on, and we keep trying."
            if (notice := Notice.of("trigger_failed", message)) not in self._prepared.warnings:
                self._prepared.warnings.append(notice)
                self._console.warn([notice])

    def _finish(self, job: Job) -> Stored:
        """Stores the run. Nothing that goes wrong here may change the job's status."""
        self._storer.signalled |= self._end.signalled
        self._watcher.stop()
        self._uploader.stop()
        self._live.stop()
        try:
            return self._storer.unless_frozen(lambda: self._store(job))
        except (Exception, KeyboardInterrupt) as error:
            self._failures.append(unfinished_run(error, self.spool))
            if isinstance(error, KeyboardInterrupt):
                self._storer.signal_number = signal.SIGINT
            must_stop = self._storer.signalled or isinstance(error, FrozenError | KeyboardInterrupt)
            return Stored(replace(self._end, signalled=must_stop), complete=not self._profile.enabled)

    def _store(self, job: Job) -> Stored:
        spool, is_enabled = self.spool, self._profile.enabled
        with self._lock:
            self._end, self._in_background = job.outcome(spool, self._end)
            spool.note_end(self._end)
            self._watcher.finish()
            self._uploader.finish()
            self._live.finish()
            spool.note_warnings(self._prepared.warnings)
            if is_enabled and self._in_background:
                # Without our stdout and stderr, so that whoever reads those sees their end.
                start_storer([*STORE_COMMAND, "run"], spool, subprocess.DEVNULL)
                self._console.warn([_still_running(self._prepared.folder)])
            elif is_enabled and (self._prepared.topology.nodes == 1 or spool.ranks()):  # or else no rendezvous happened
                return self._storer.store_run(self._collector, self._end)
            else:
                spool.remove()
        return Stored(self._end, complete=not is_enabled)


def _place_among_nodes(topology: Topology) -> str:
    place = f"node {topology.node_rank}" if topology.is_static else "one"
    is_known = topology.get("master_addr") or topology.get("rdzv_endpoint")
    rendezvous = f", which meet at {topology.rendezvous_address}" if is_known else ""
    return f"this is {place} of {topology.get('nnodes')} nodes{rendezvous}"


def _new_spool(
    prepared: Preparation, command: list[str], filled: list[str] | None, wrap: str | None, lock: ExitStack
) -> tuple[Spool, Destination]:
    """Makes the spool and locks it until `lock` is closed. A job on one node also creates its run folder here."""
    config, topology, folder = prepared.config, prepared.topology, prepared.folder
    spool = Spool.create(config.output.spool_dir)
    try:
        write_json(spool.path / SETTINGS_FILE, HookSettings(config.profile, config.dims.given(), wrap, config.watch))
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
            wrap_command=wrap,
            scheduler_job=scheduler_job(),
            is_watched=config.watch.enabled,
            auto_capture=config.watch.auto_capture,
            sweep_arguments=scrub_command(filled) if filled else None,
        )
        output_dir = folder.parent.path if folder.is_local else config.output.dir
        destination = Destination(output_dir, config.output.timeout_s, info, config.output.merge_wait_s)
        write_json(spool.path / DESTINATION_FILE, destination)
        if config.profile.enabled and topology.nodes == 1 and not claim(folder, info):
            raise already_used(folder)
        spool.note_warnings(prepared.warnings)  # for `collect`, should the launcher be killed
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
