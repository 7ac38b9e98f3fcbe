"""Where the stand-in devices are. Importing this also makes `gpu_check`, which is no installed package, importable."""

import sys
from pathlib import Path

from support.commands import ROOT

GPU = Path(__file__).with_name("devices") / "gpu.py"
NPU = GPU.with_name("npu.py")

sys.path.append(str(ROOT / "scripts"))
