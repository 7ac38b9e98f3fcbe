"""Installs this checkout in a temporary environment that also sees the machine's own packages."""

import os
import shutil
import site
import sys
import time
import venv
from pathlib import Path

from gpu_check import ROOT, require
from gpu_check.bundle import dependencies
from gpu_check.processes import execute

_LIMIT_S = 120
_SOURCES = ("launcher", "conf", "pyproject.toml", "README.md")


def install(bundle: Path, scratch: Path, logs: Path, deadline: float) -> Path:
    """Returns the `proflaunch` command. pip takes from the bundle only what the machine lacks in a fitting release."""
    deadline = min(deadline, time.monotonic() + _LIMIT_S)
    environment = scratch / "environment"
    venv.create(environment, symlinks=True)
    _add_own_packages(next(environment.glob("lib/python*/site-packages")))
    pip = [environment / "bin" / "python", next(bundle.glob("pip-*.whl")) / "pip", "install"]
    pip += ["--no-index", f"--find-links={bundle.as_uri()}", "--no-cache-dir", "--no-compile"]
    # A site's settings for pip may name a constraint, an index or another place to install to.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    variables["PIP_CONFIG_FILE"] = os.devnull
    # proflaunch comes with --no-deps, or pip would also try to satisfy whatever torch declares.
    stages = {"dependencies": dependencies(), "proflaunch": ["--no-deps", _copy_sources(scratch / "source")]}
    for name, arguments in stages.items():
        ending = execute([*pip, *arguments], logs / f"install-{name}.log", deadline - time.monotonic(), variables)
        require(ending.status == 0, f"pip could not install {name}: {ending.last_line}")
    return environment / "bin" / "proflaunch"


def _add_own_packages(site_packages: Path) -> None:
    """Puts this Python's packages after the new ones. --system-site-packages would miss a torch that is in a venv."""
    own = {*site.getsitepackages(), site.getusersitepackages()}
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in sys.path if folder in own]
    (site_packages / "machine.pth").write_text("".join(lines))


def _copy_sources(folder: Path) -> Path:
    """Building leaves files behind, and the checkout may be read-only."""
    folder.mkdir()
    for name in _SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
        else:
            shutil.copy(ROOT / name, folder)
    for path in folder.rglob("*"):
        path.chmod(0o700)
    return folder
