"""The package works once installed, in an environment and a folder that have nothing of the checkout."""

import json
import re
import shutil
import sys

import pytest

from support.commands import EXAMPLES, ROOT, SHORT_WINDOW, run
from support.manual import documented

pytestmark = pytest.mark.slow


def must(*command, cwd=None):
    result = run(command, cwd, {"PYTHONDONTWRITEBYTECODE": ""})  # so that only what is imported is compiled, once
    assert result.status == 0, result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree, since building leaves files behind."""
    folder = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "profiles", "*.egg-info"))
    must("git", "init", "-q", cwd=folder)
    must("git", "add", ".", cwd=folder)
    must("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Source", cwd=folder)
    return folder


@pytest.fixture
def project(tmp_path):
    """A user's folder, with names that are also ours."""
    folder = tmp_path / "project"
    (folder / "conf/profile").mkdir(parents=True)
    (folder / "conf/__init__.py").write_text("WHOSE = 'their conf'\n")
    (folder / "conf/config.yaml").write_text("learning_rate: 0.1\n")
    (folder / "conf/profile/cpu.yaml").write_text("active: 99\n")
    (folder / "launcher.py").write_text("WHOSE = 'their launcher'\n")
    shutil.copy(EXAMPLES / "transformer.py", folder)
    own_imports = "\nimport conf, launcher\nprint(f'{conf.WHOSE} {launcher.WHOSE}')\n"  # one write: ranks interleave
    (folder / "train.py").write_text((EXAMPLES / "ddp.py").read_text() + own_imports)
    return folder


def test_from_a_wheel_and_from_a_git_url(tmp_path, source, project):
    must(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, proflaunch = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/proflaunch"
    (torch,) = re.findall(r"^torch==\S+", (ROOT / "requirements-dev.txt").read_text(), re.MULTILINE)
    (version,) = re.findall(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)

    def install(command):
        must("bash", "-c", f'PATH="{pip.parent}:$PATH"; {command} --no-compile {torch}', cwd=source)
        assert must(proflaunch, "--version") == f"proflaunch {version}\n"

    for name, command in {"wheel": documented("pip wheel"), "git": documented('pip install "git+')}.items():
        install(command)
        assert "complete " in must(proflaunch, "completion", "bash")
        job = ["--nproc-per-node=2", "train.py", "+profile=cpu", *SHORT_WINDOW, f"output.name={name}"]
        assert must(proflaunch, *job, "output.strict=true", cwd=project).count("their conf their launcher") == 2
        summary = json.loads((project / "profiles" / name / "summary.json").read_text())
        assert (summary["dims"]["DP"], summary["steps"]) == (2, [3, 4])
        assert "drawBars" in (project / "profiles" / name / "report.html").read_text()
        must(pip, "uninstall", "--yes", "proflaunch")
        assert not list((tmp_path / "venv").glob("lib/*/site-packages/proflaunch"))
    install(documented("pip install ."))
