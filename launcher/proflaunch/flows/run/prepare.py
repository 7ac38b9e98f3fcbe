"""What precedes a launch: the checks, and the choice of the run's name."""

import secrets
import shlex
from copy import deepcopy
from dataclasses import dataclass

from proflaunch.analysis.options import Options
from proflaunch.cli.console import Warner
from proflaunch.config.compose import to_yaml
from proflaunch.config.schedule import describe_kept_steps
from proflaunch.config.schema import Config
from proflaunch.flows.analyze.rules_file import with_rules_file
from proflaunch.launch.checks import check_fit_to_ranks
from proflaunch.launch.devices import check_back_end
from proflaunch.launch.run_names import choose_name, name_without_rendezvous
from proflaunch.launch.space import before_launch, check_spool, check_storage
from proflaunch.launch.topology import Topology, find_topology
from proflaunch.launch.topology_checks import check_topology
from proflaunch.runs.naming import fresh_name
from proflaunch.storage.credentials import scrub, scrub_command
from proflaunch.storage.location import Location


@dataclass
class Prepared:
    """A launch that has passed its checks."""

    config: Config  # with the scheduler's facts, and the name that this node proposes
    topology: Topology
    options: Options
    folder: Location
    token: str
    warn: Warner
    wrap_command: str | None = None  # under `run`: the line that also profiles ranks that the script starts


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
        check_fit_to_ranks(config)
    parent = Location.of(config.output.dir, config.output.timeout_s)
    token = secrets.token_hex(8)
    if config.profile.enabled:
        check_storage(config.output, may_write=not dry_run)
        warn(check_spool(config.output))
        choose = choose_name if starts_ranks or topology.nodes == 1 else name_without_rendezvous
        name = config.output.name
        config.output.name, token = before_launch(lambda: choose(name, topology, parent, script), config.output)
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
