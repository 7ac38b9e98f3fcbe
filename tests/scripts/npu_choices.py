"""Prints what torch_npu makes of each level and metric."""

import json
from types import SimpleNamespace

import torch_npu

from proflaunch.config.npu import NPU_CHOICES, NpuConfig
from proflaunch.config.schema import ProfileConfig
from proflaunch.hook.capture.npu_options import NpuOptions
from proflaunch.hook.settings import HookSettings


def handed_on(choice):
    settings = HookSettings(ProfileConfig(npu=NpuConfig(*choice.split())), {})
    codes = []
    session = SimpleNamespace(settings=settings, warn=lambda code, _message: codes.append(code))
    compiled = NpuOptions(session, torch_npu.profiler).experimental_config()()
    return compiled["trace_level"], compiled["metrics"].removeprefix("ACL_AICORE_"), *codes


choices = [*NPU_CHOICES["profile.npu.level"], *(f"level1 {each}" for each in NPU_CHOICES["profile.npu.aic_metrics"])]
print(json.dumps({choice: handed_on(choice) for choice in choices}))
