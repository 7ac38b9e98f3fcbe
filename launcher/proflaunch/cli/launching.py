"""One launch of a composed configuration, from the checks to the stored run."""

import os
import secrets
import shlex
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from proflaunch.analysis.options import Options
from proflaunch.cli import store_window
from proflaunch.cli.console import Warner, say
from proflaunch.cli.storing import Stored, store_run, unfinished_run
from proflaunch.config.compose import to_yaml
from proflaunch.config.schedule import describe_kept_steps
from proflaunch.config.schema import Config
from proflaunch.errors import STRICT_STATUS, Notice, ProflaunchError, UsageError
from proflaunch.flows.on_demand import WindowKeeper
from proflaunch.flows.rules_file import with_rules_file
from proflaunch.flows.upload import Uploader
from proflaunch.hook.plan import PLAN_FILE, Plan
from proflaunch.launch.checks import check_ranks, check_target
from proflaunch.launch.devices import check_back_end
from proflaunch.launch.space import check_spool, check_storage
from proflaunch.launch.supervisor import Command, supervise
from proflaunch.launch.topology import Topology, find_topology
from proflaunch.launch.topology_checks import check_topology
from proflaunch.launch.torchrun import Target, torchrun_command
from proflaunch.runs.credentials import scrub, scrub_command
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.manifest import MANIFEST_FILE
from proflaunch.runs.meeting import MEETING_FILE, Meeting
from proflaunch.runs.naming import already_used, claim, fresh_name, is_used, name_of_job
from proflaunch.runs.nodes import RunInfo
from proflaunch.runs.patience import describe
from proflaunch.runs.record import write_json
from proflaunch.runs.spool import DESTINATION_FILE, Destination, Spool
from proflaunch.runs.storage import Location

if TYPE_CHECKING:
    from proflaunch.analysis.summaries import JobSummary


@dataclass
class Prepared:
    """A launch that has passed its checks."""

    config: Config  # with the scheduler's facts, and the name that this node proposes
    topology: Topology
    options: Options
    folder: Location
    token: str
    warn: Warner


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


def prepare(config: Config, script: str, dry_run: bool = False, starts_ranks: bool = True) -> Prepared:
    """Makes the checks, cheapest first, and leaves `config` as it was. Under `wrap` we do not start the ranks."""
    config, warn = deepcopy(config), Warner()
    options = Options(dims=config.dims.given(), steps=config.analysis.steps)
    if config.analysis.rules:
        options = with_rules_file(options, config.analysis.rules)
    topology = find_topology(config.launch)
    config.launch = topology.launch
    if starts_ranks:
        check_topology(topology)
        check_ranks(config)
    parent = Location.of(config.output.dir, config.output.timeout_s)
    token = secrets.token_hex(8)
    if config.profile.enabled:
        check_storage(config.output, may_write=not dry_run)
        warn(check_spool(config.output))
        if starts_ranks or topology.nodes == 1:
            config.output.name, token = _choose_name(config, topology, parent, script, token)
        else:
            config.output.name, token = _name_without_meeting(config, topology, parent, script)
    if starts_ranks:  # another's command may use another Python
        warn(check_back_end(config))
    return Prepared(config, topology, options, parent / (config.output.name or fresh_name(script)), token, warn)


def show_plan(prepared: Prepared, command: list[str]) -> None:
    """What --dry-run prints."""
    config = prepared.config
    kept = describe_kept_steps(config.profile) if config.profile.enabled else "none, as profile.enabled is false"
    notes = [*prepared.topology.describe(), f"Steps kept: {kept}", f"Run folder: {prepared.folder}"]
    notes.append(f"Command: {shlex.join(scrub_command(command))}")
    print(scrub(to_yaml(config)), *(f"# {note}" for note in notes), sep="\n")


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


def _choose_name(config: Config, topology: Topology, parent: Location, script: str, token: str) -> tuple[str, str]:
    """This node's proposal. With a job id every node makes the same, even if they never meet through torchrun."""
    if topology.job_id:
        token = name_of_job("job", topology.job_id)
    if name := config.output.name:
        # A node that joins a running job finds its run begun, and the claim then tells whose it is.
        if (parent / name / MANIFEST_FILE).exists() if topology.nodes_may_join else is_used(parent / name):
            raise already_used(parent / name)
        return name, token
    if topology.job_id and not is_used(parent / (derived := name_of_job(script, topology.job_id))):
        return derived, token
    return fresh_name(script), secrets.token_hex(8)


def _name_without_meeting(config: Config, topology: Topology, parent: Location, script: str) -> tuple[str, str]:
    """Wrapped nodes never meet through us, and one may start after another has begun the folder."""
    name = config.output.name or (topology.job_id and name_of_job(script, topology.job_id))
    if not name or topology.get("node_rank") is None:
        raise UsageError(
            "on several nodes wrap needs a scheduler, or else output.name and each node's launch.node_rank."
        )
    if (parent / name / MANIFEST_FILE).exists():
        raise already_used(parent / name)
    return name, name_of_job("job", topology.job_id or name)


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
