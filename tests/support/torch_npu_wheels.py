"""Real torch_npu releases, unpacked but not installed: `import torch` would load an installed one."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from filelock import FileLock

from support.commands import ROOT

OLDEST, MIDDLE, NEWEST = RELEASES = ("2.1.0.post8", "2.7.1", "2.14.0")
STAND_IN = Path(__file__).with_name("npu_stand_in")
_CACHE = ROOT / ".cache" / "torch_npu"


def npu_environment(release, cann_folder):
    """Variables under which `import torch_npu` gives that release's profiler. With no folder, msprof is missing."""
    path = [*([_install_msprof(cann_folder)] if cann_folder else []), os.environ["PATH"]]
    return {"TORCH_NPU_WHEEL": str(_unpacked(release)), "PYTHONPATH": str(STAND_IN), "PATH": os.pathsep.join(path)}


def _install_msprof(folder):
    """torch_npu checks that it lies in a CANN installation."""
    scripts = folder / "tools/profiler/profiler_tool/analysis/msprof"
    scripts.mkdir(parents=True, exist_ok=True)
    for name in ("msprof", "msprof.py"):
        Path(shutil.copy(STAND_IN / "msprof", scripts / name)).chmod(0o755)
    return str(scripts)


def _unpacked(release):
    folder = _CACHE / release
    _CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(_CACHE / f"{release}.lock"):
        if not folder.exists():
            # Only Python files are used, so any interpreter's wheel serves; every release has one for 3.11.
            download = ["download", "--quiet", "--no-deps", "--python-version=3.11", f"--dest={_CACHE}"]
            subprocess.run([sys.executable, "-m", "pip", *download, f"torch-npu=={release}"], check=True)
            partial = tempfile.mkdtemp(dir=_CACHE)
            with zipfile.ZipFile(next(_CACHE.glob(f"torch_npu-{release}-*.whl"))) as wheel:
                wheel.extractall(partial, [name for name in wheel.namelist() if name.endswith(".py")])
            os.rename(partial, folder)
    return folder
