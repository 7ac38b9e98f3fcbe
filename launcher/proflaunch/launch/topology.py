"""Finds this node's place in the job: from the user, `PET_*` and the scheduler, in that order."""

from dataclasses import dataclass, field, replace
from typing import Any

from proflaunch.config.schema import LaunchConfig
from proflaunch.errors import UsageError
from proflaunch.launch.schedulers import Scheduler, detect_scheduler
from proflaunch.launch.torchrun import effective

_SHOWN_KEYS = ("nnodes", "node_rank", "master_addr", "master_port", "nproc_per_node")
_RENDEZVOUS_KEYS = ("rdzv_backend", "rdzv_endpoint", "rdzv_id")
_TORCHRUN_PORT = "29500"


@dataclass
class Topology:
    launch: LaunchConfig  # with the scheduler's values filled in
    scheduler: Scheduler | None = None
    job_id: str | None = None
    origins: dict[str, str] = field(default_factory=dict)  # the variable that each of those came from

    def get(self, key: str) -> str | None:
        return effective(self.launch, key)

    @property
    def node_range(self) -> tuple[int, int]:
        minimum, _, maximum = (self.get("nnodes") or "1").partition(":")
        return _number("nnodes", minimum), _number("nnodes", maximum or minimum)

    @property
    def nodes(self) -> int:
        return self.node_range[1]

    @property
    def is_elastic(self) -> bool:
        return self.node_range[0] != self.nodes

    @property
    def nodes_may_join(self) -> bool:
        replaces_nodes = self.nodes > 1 and not self.is_static and self.get("max_restarts") not in (None, "0")
        return self.is_elastic or replaces_nodes

    @property
    def node_rank(self) -> int:
        return _number("node_rank", self.get("node_rank") or "0")

    @property
    def is_static(self) -> bool:
        return self.get("rdzv_backend") in (None, "static") and not self.launch.standalone

    @property
    def rendezvous_address(self) -> str:
        return self.get("rdzv_endpoint") or f"{self.get('master_addr')}:{self.get('master_port') or _TORCHRUN_PORT}"

    def describe(self) -> list[str]:
        """Returns a line for each value, with where it came from."""
        lines = [f"Scheduler: {self.scheduler.name if self.scheduler else 'none found'}"]
        for key in (*_SHOWN_KEYS, *_RENDEZVOUS_KEYS):
            origin = self.origins.get(key, "you" if key in self.launch.given() else f"PET_{key.upper()}")
            if (value := self.get(key)) is not None:
                lines.append(f"launch.{key}={value} (from {origin})")
        return lines + ([f"job id {self.job_id} (from {self.origins['job_id']})"] if self.job_id else [])


def find_topology(launch: LaunchConfig) -> Topology:
    topology = Topology(replace(launch), detect_scheduler())
    _fill(topology, "nproc_per_node")
    if not launch.standalone:
        _fill(topology, "nnodes")
    if topology.nodes == 1:
        return topology
    topology.job_id = _ask_scheduler(topology, "job_id")
    if topology.is_static:
        _fill(topology, "node_rank")
    if not topology.get("rdzv_endpoint"):
        _fill(topology, "master_addr")
        _fill(topology, "master_port")
        if not topology.is_static and topology.get("master_addr"):
            topology.launch.rdzv_endpoint = topology.rendezvous_address
            topology.origins["rdzv_endpoint"] = "the master's address and port"
    if not topology.is_static and not topology.get("rdzv_id") and topology.job_id:
        topology.launch.rdzv_id, topology.origins["rdzv_id"] = topology.job_id, topology.origins["job_id"]
    return topology


def _fill(topology: Topology, key: str) -> None:
    if topology.get(key) is None and (found := _ask_scheduler(topology, key)) is not None:
        value: Any = int(found) if key in ("node_rank", "master_port") else found
        setattr(topology.launch, key, value)


def _ask_scheduler(topology: Topology, fact: str) -> str | None:
    for read in topology.scheduler.facts.get(fact, ()) if topology.scheduler else ():
        if (value := read.value()) is not None:
            topology.origins[fact] = read.variable
            return value
    return None


def _number(key: str, text: str) -> int:
    if not text.isdecimal():
        raise UsageError(f"launch.{key} must be a whole number, and PET_{key.upper()} or the scheduler gives {text}.")
    return int(text)
