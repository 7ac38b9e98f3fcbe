"""Writes torch's version, and the number and name of its `cuda` or `npu` devices, to machine.json."""

import json
import sys
from pathlib import Path

import torch

if sys.argv[1] == "npu":
    import torch_npu  # noqa: F401

module = getattr(torch, sys.argv[1])
count = module.device_count()
found = {"torch_version": torch.__version__, "devices": count, "device_name": count and module.get_device_name(0)}
Path("machine.json").write_text(json.dumps(found))
