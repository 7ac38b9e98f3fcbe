"""One launch of a composed configuration, from its spool to the stored run."""

import os
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from proflaunch.cli import store_window
from proflaunch.cli.console import say
from proflaunch.cli.preparing import Prepared, prepare
from proflaunch.cli.storing import Stored, store_run, unfinished_run
from proflaunch.config.compose import to_yaml
from proflaunch.config.schedule import describe_kept_steps
from proflaunch.config.schema import Config
from proflaunch.errors import STRICT_STATUS, Notice, ProflaunchError, UsageError
from proflaunch.flows.on_demand import WindowKeeper
from proflaunch.flows.upload import Uploader
from proflaunch.hook.plan import PLAN_FILE, Plan
from proflaunch.launch.checks import check_target
from proflaunch.launch.supervisor import Command, supervise
from proflaunch.launch.topology import Topology
from proflaunch.launch.torchrun import Target, torchrun_command
from proflaunch.runs.credentials import scrub, scrub_command
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.meeting import MEETING_FILE, Meeting
from proflaunch.runs.naming import already_used, claim
from proflaunch.runs.nodes import RunInfo
from proflaunch.runs.patience import describe
from proflaunch.runs.record import write_json
from proflaunch.runs.spool import DESTINATION_FILE, Destination, Spool
from proflaunch.runs.storage import Location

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
    return run_job(prepared, lambda spool: Command(torchrun_command(prepared.config.launch, target, spool)), command)


def run_job(prepared: Prepared, starter: Callable[[Path], Command], command: list[str]) -> Launched:
    """`starter` gives what is to be supervised, for a spool."""
    config, topology = prepared.config, prepared.topology
    spool = _new_spool(prepared, command)

    keeper = WindowKeeper(spool, store_window.COMMAND)

    @cache
    def announce(folder: str) -> None:
        say(f"will keep {describe_kept_steps(config.profile)} (ranks: {config.profile.ranks}) in {folder}")
        if config.profile.on_demand:
            say(f"to profile now: {shlex.join(['proflaunch', 'trigger', folder])}")

    def on_look(folder: Location) -> None:
        announce(str(folder))
        try:
            if config.profile.on_demand:
                keeper.look(folder)
        except (OSError, ProflaunchError) as error:
            message = f"triggers cannot be served for now: {describe(error)}. The job goes on, and we keep trying."
            prepared.warn([Notice("trigger_failed", message)])

    def show_warnings() -> None:
        prepared.warn(notice for rank in spool.ranks() for notice in rank.record.warnings)

    if topology.nodes > 1:  # their run's name is not known until they have met
        say(_place_among_nodes(topology))
    elif config.profile.enabled:
        announce(str(prepared.folder))
    uploader = Uploader(spool, on_look)
    with spool.held():
        if config.profile.enabled:
            uploader.start()
        end = supervise(starter(spool.path), spool, show_warnings)
        spool.note_end(end)
        return _finish(prepared, spool, uploader, keeper, end)


def _place_among_nodes(topology: Topology) -> str:
    place = f"node {topology.node_rank}" if topology.is_static else "one"
    is_known = topology.get("master_addr") or topology.get("rdzv_endpoint")
    meeting = f", which meet at {topology.meeting_point}" if is_known else ""
    return f"this is {place} of {topology.get('nnodes')} nodes{meeting}"


def _new_spool(prepared: Prepared, command: list[str]) -> Spool:
    config, topology, folder = prepared.config, prepared.topology, prepared.folder
    spool = Spool.create(config.output.spool_dir)
    try:
        write_json(spool.path / PLAN_FILE, Plan(config.profile, config.dims.given()))
        write_json(spool.path / MEETING_FILE, Meeting(folder.name, prepared.token, topology.node_rank, topology.nodes))
        info = RunInfo(
            token=prepared.token,
            command=scrub_command(command),
            config_yaml=scrub(to_yaml(config)),
            profile=asdict(config.profile),
            analysis=msgspec.to_builtins(prepared.options),
            spool_dir=os.fspath(spool.path.parent),
        )
        output_dir = folder.parent.path if folder.is_local else config.output.dir
        destination = Destination(output_dir, config.output.timeout_s, info, config.output.merge_wait_s)
        write_json(spool.path / DESTINATION_FILE, destination)
        if config.profile.enabled and topology.nodes == 1 and not claim(folder, info):
            raise already_used(folder)
    except (OSError, UsageError) as error:
        spool.remove()
        raise error if isinstance(error, UsageError) else UsageError(f"cannot begin {folder}: {error}") from None
    return spool


def _finish(prepared: Prepared, spool: Spool, uploader: Uploader, keeper: WindowKeeper, end: JobEnd) -> Launched:
    """Nothing that goes wrong here may change the job's status."""
    config = prepared.config
    stored = Stored(end, complete=not config.profile.enabled)
    try:
        # Nodes that never met have no run.
        if config.profile.enabled and (prepared.topology.nodes == 1 or spool.ranks()):
            stored = store_run(spool, uploader, keeper, end, prepared.warn)
        else:
            uploader.finish()
            spool.remove()
    except (Exception, KeyboardInterrupt) as error:
        prepared.warn([unfinished_run(error, spool)])
    if stored.end.status:
        say(stored.end.reason)
    status = stored.end.status or (STRICT_STATUS if config.output.strict and not stored.complete else 0)
    return Launched(status, stored.job, stored.folder, stored.end.signalled)
