"""What the launcher tells the ranks, through a file in the spool."""

import json
from dataclasses import dataclass
from pathlib import Path

from proflaunch.config.npu import NpuConfig
from proflaunch.config.schema import ProfileConfig, StepConfig

PLAN_FILE = "plan.json"


@dataclass
class Plan:
    profile: ProfileConfig
    dims: dict[str, int]


def read_plan(spool: Path) -> Plan:
    plan = json.loads((spool / PLAN_FILE).read_text(encoding="utf-8"))
    profile = plan["profile"]
    profile.update(step=StepConfig(**profile["step"]), npu=NpuConfig(**profile["npu"]))
    return Plan(**plan | {"profile": ProfileConfig(**profile)})
