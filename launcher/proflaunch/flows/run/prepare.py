"""The checks that precede a launch. `proflaunch doctor` makes the same ones."""

import secrets
import shlex
from collections.abc import Callable
from copy import deepcopy

from proflaunch.analysis.options import Options, checked_peak
from proflaunch.config.compose import to_yaml
from proflaunch.config.schedule import describe_kept_steps
from proflaunch.config.schema import Config
from proflaunch.flows.analyze.rules_file import with_rules_file
from proflaunch.launch.checks import check_against_world_size, check_target
from proflaunch.launch.devices import check_back_end
from proflaunch.launch.run_names import choose_name, name_without_rendezvous
from proflaunch.launch.space import before_launch, check_spool, check_storage
from proflaunch.launch.topology import Topology, find_topology
from proflaunch.launch.topology_checks import check_topology
from proflaunch.launch.torchrun import Target
from proflaunch.notices import Notice
from proflaunch.runs.naming import fresh_name
from proflaunch.storage.credentials import scrub, scrub_command
from proflaunch.storage.location import Location


class Preparation:
    """The checks of one launch, and what they find out. Each check raises UsageError if no rank may start."""

    def __init__(
        self, config: Config, name: str, target: Target | None = None, dry_run: bool = False, wraps: bool = False
    ) -> None:
        """`name` starts the run's name. With `wraps`, another command starts the ranks, perhaps on another Python."""
        self.config = deepcopy(config)  # gains the scheduler's values, and the name that this node proposes
        self.topology = Topology(self.config.launch)
        self.options = Options(
            dims=config.dims.given(),
            steps=config.analysis.steps,
            stall_s=config.watch.stall_s,
            slowdown=config.watch.slowdown,
        )
        if config.analysis.peak_tflops is not None:
            self.options.peak_tflops = checked_peak("analysis.peak_tflops=", config.analysis.peak_tflops)
        self.token = secrets.token_hex(8)
        self.warnings: list[Notice] = []
        self._name, self._dry_run, self._wraps = name, dry_run, wraps
        checks: list[tuple[str, Callable[[], object], object]] = [  # the cheapest first; the last says if it applies
            ("script", lambda: check_target(target) if target else None, target),
            ("rules", self._read_rules, config.analysis.rules),
            ("topology", self._find_topology, True),
            ("storage", self._choose_folder, True),
            ("spool", lambda: self.warnings.extend(check_spool(config.output)), config.profile.enabled),
            ("back end", lambda: self.warnings.extend(check_back_end(self.config)), not wraps),
        ]
        self.checks = {subject: check for subject, check, applies in checks if applies}

    def check_all(self) -> "Preparation":
        for check in self.checks.values():
            check()
        return self

    def plan(self, command: list[str]) -> str:
        """Returns what --dry-run prints."""
        profile = self.config.profile
        kept = describe_kept_steps(profile) if profile.enabled else "none, as profile.enabled is false"
        notes = [*self.topology.describe(), f"Steps kept: {kept}", f"Run folder: {self.folder}"]
        notes.append(f"Command: {shlex.join(scrub_command(command))}")
        return "\n".join([scrub(to_yaml(self.config)), *(f"# {note}" for note in notes)])

    def _read_rules(self) -> None:
        self.options = with_rules_file(self.options, str(self.config.analysis.rules))

    def _find_topology(self) -> None:
        self.topology = find_topology(self.config.launch)
        self.config.launch = self.topology.launch
        if not self._wraps:
            check_topology(self.topology)
            check_against_world_size(self.config)

    def _choose_folder(self) -> None:
        output = self.config.output
        parent = Location.of(output.dir, output.timeout_s)
        if self.config.profile.enabled:
            check_storage(output, may_write=not self._dry_run)
            choose = name_without_rendezvous if self._wraps and self.topology.nodes > 1 else choose_name
            output.name, self.token = before_launch(
                lambda: choose(output.name, self.topology, parent, self._name), output
            )
        self.folder = parent / (output.name or fresh_name(self._name))
