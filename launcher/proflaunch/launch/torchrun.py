"""Builds torchrun's command line."""

import os
import socket
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from proflaunch.config.schema import LaunchConfig

_PACKAGE = Path(__file__).resolve().parent.parent
_KEYS_THAT_CHOOSE_A_RENDEZVOUS = ("standalone", "rdzv_backend", "rdzv_endpoint", "master_port")


@dataclass
class Target:
    """What is trained: a script or a module, with its arguments."""

    name: str
    is_module: bool
    arguments: list[str]

    @property
    def words(self) -> list[str]:
        return [*(["-m"] if self.is_module else []), self.name, *self.arguments]

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2] if self.is_module else Path(self.name).stem


def effective(launch: LaunchConfig, key: str) -> str | None:
    """Returns an option as torchrun will see it: what the user set, or else its PET_ variable."""
    value = launch.given().get(key, os.environ.get(f"PET_{key.upper()}"))
    return None if value is None else str(value)


def is_one_node(launch: LaunchConfig) -> bool:
    return effective(launch, "nnodes") in (None, "1", "1:1")


def torchrun_arguments(launch: LaunchConfig, target: Target, spool: str) -> list[str]:
    flags = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in _with_local_rendezvous(launch).given().items()
    ]
    # Without `--`, torchrun takes a script argument such as --r for an abbreviation of its own.
    return [*flags, "--", str(_PACKAGE / "hook" / "bootstrap.py"), spool, *target.words]


def torchrun_command(launch: LaunchConfig, target: Target, spool: Path) -> list[str]:
    agent = str(_PACKAGE / "launch" / "agent.py")
    return [sys.executable, agent, str(spool), *torchrun_arguments(launch, target, str(spool))]


def _with_local_rendezvous(launch: LaunchConfig) -> LaunchConfig:
    """Gives a job on one node 127.0.0.1 and a free port, so that two jobs can share a machine."""
    if not is_one_node(launch) or any(effective(launch, key) for key in _KEYS_THAT_CHOOSE_A_RENDEZVOUS):
        return launch
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return replace(
            launch,
            master_addr=effective(launch, "master_addr") or "127.0.0.1",
            master_port=probe.getsockname()[1],
        )


def python_command(code: str) -> list[str]:
    """Returns a command that runs `code` with the working folder off the path, so the job's files shadow nothing."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = filter(None, sys.path); {code}"]
