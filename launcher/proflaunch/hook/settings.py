"""The settings that the launcher gives the ranks, through a file in the spool."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from proflaunch.config.npu import NpuConfig
from proflaunch.config.schema import ProfileConfig, StepConfig, WatchConfig

SETTINGS_FILE = "plan.json"
SPOOL_VARIABLE = "PROFLAUNCH_SPOOL"
SITE_FOLDER = Path(os.path.abspath(__file__)).with_name("site")


@dataclass
class HookSettings:
    profile: ProfileConfig
    dims: dict[str, int]
    wrap_command: str | None = None  # under `run`: the line that also profiles ranks that the script starts
    watch: WatchConfig = field(default_factory=WatchConfig)

    @property
    def takes_triggers(self) -> bool:
        return self.profile.on_demand or self.watch.auto_capture


@dataclass
class Missed:
    """What happened in a wrapped process before it became a rank."""

    optimizer: bool = False
    backward: bool = False


def read_settings(spool: Path) -> HookSettings:
    settings = json.loads((spool / SETTINGS_FILE).read_text(encoding="utf-8"))
    profile = settings["profile"]
    profile.update(step=StepConfig(**profile["step"]), npu=NpuConfig(**profile["npu"]))
    return HookSettings(
        **settings | {"profile": ProfileConfig(**profile), "watch": WatchConfig(**settings.get("watch", {}))}
    )


def site_variables(spool: Path, python_path: str | None) -> dict[str, str]:
    """Returns the variables that load the hook into a Python process through our sitecustomize."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(SITE_FOLDER), python_path))), SPOOL_VARIABLE: str(spool)}
