"""Makes the folder of wheels from which proflaunch is installed on a machine with no network."""

import argparse
import ast
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_check import ROOT, Failure, require

DEFAULT_FOLDER = ROOT / ".gpu-bundle"
_LABEL = "bundle.json"
_OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PLATFORMS = ("manylinux_2_28", "manylinux_2_27", "manylinux_2_17", "manylinux2014")
_WITHOUT_A_WHEEL = "antlr4-python3-runtime==4.9.*"  # Hydra's; pure Python, so one built here serves anywhere


def dependencies() -> list[str]:
    """All of proflaunch's but torch."""
    return [each for each in _listed("dependencies") if not re.match(r"torch\b", each)]


def require_fitting(folder: Path) -> None:
    """Raises unless the folder holds a bundle for this Python, this processor and this checkout."""
    remedy = (
        f"On a machine with a network, run `scripts/gpu-bundle --python {_OWN_PYTHON} --arch {platform.machine()}`, "
        f"and copy its {DEFAULT_FOLDER.name} to {folder}."
    )
    require((folder / _LABEL).is_file(), f"there is no bundle in {folder}. {remedy}")
    label = json.loads((folder / _LABEL).read_text())
    require(
        (label["python"], label["arch"]) == (_OWN_PYTHON, platform.machine()),
        f"the bundle is for Python {label['python']} on {label['arch']}, "
        f"and this is Python {_OWN_PYTHON} on {platform.machine()}. {remedy}",
    )
    require(label["dependencies"] == dependencies(), f"the bundle is for another release of proflaunch. {remedy}")
    lost = [name for name in label["wheels"] if not (folder / name).is_file()]
    require(not lost, f"the bundle lacks {', '.join(lost)}. {remedy}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-bundle", description=__doc__)
    parser.add_argument("--python", default=_OWN_PYTHON, metavar="3.N", help="that machine's (default: %(default)s)")
    parser.add_argument(
        "--arch", default="x86_64", choices=("x86_64", "aarch64"), help="that machine's (default: %(default)s)"
    )
    parser.add_argument("--out", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER", help="default: .gpu-bundle")
    args = parser.parse_args()
    if not re.fullmatch(r"3\.[1-9]\d", args.python):
        parser.error(f"--python takes a version from 3.10 on, such as 3.12, not {args.python}")
    try:
        _make(args.out, args.python, args.arch)
    except (Failure, OSError) as error:
        print(f"gpu-bundle: {error}", file=sys.stderr)
        return 1
    size = sum(path.stat().st_size for path in args.out.iterdir())
    print(f"{args.out}: {size / 2**20:.0f} MiB, for Python {args.python} on {args.arch}")
    return 0


def _make(folder: Path, python: str, arch: str) -> None:
    """Replaces an earlier bundle only once the new one is whole."""
    is_free = not folder.exists() or (folder / _LABEL).is_file() or not any(folder.iterdir())
    require(is_free, f"{folder} holds files and is not a bundle. Choose another folder.")
    with tempfile.TemporaryDirectory() as draft:
        _pip("wheel", "--no-deps", f"--wheel-dir={draft}", _WITHOUT_A_WHEEL)
        target = [f"--python-version={python}", *(f"--platform={each}_{arch}" for each in _PLATFORMS)]
        # pip too, since an environment that uv made has none.
        wanted = [*dependencies(), *_listed("requires"), "pip"]
        _pip("download", "--only-binary=:all:", *target, f"--find-links={draft}", f"--dest={draft}", *wanted)
        wheels = sorted(Path(draft).glob("*.whl"))
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob("*.whl"):
            old.unlink()
        for wheel in wheels:
            shutil.copy(wheel, folder)
    label = {"python": python, "arch": arch, "dependencies": dependencies(), "wheels": [each.name for each in wheels]}
    (folder / _LABEL).write_text(json.dumps(label, indent=1))


def _pip(*arguments: str) -> None:
    status = subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments]).returncode
    require(status == 0, f"`pip {arguments[0]}` failed; its message is above. It needs a package index.")


def _listed(key: str) -> list[str]:
    """A list in pyproject.toml. Python 3.10 has no tomllib."""
    text = (ROOT / "pyproject.toml").read_text()
    return ast.literal_eval(re.findall(rf"^{key} = (\[.*?\])$", text, re.MULTILINE | re.DOTALL)[0])
