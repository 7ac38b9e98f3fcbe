"""Runs the manual's commands. docs/contributing.md has the rules."""

import ast
import glob
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from proflaunch.cli import main as cli
from proflaunch.cli.run_arguments import parse_run_arguments
from proflaunch.config.compose import compose_config

from support.ascend import Kernel, write_capture
from support.commands import ROOT, Result, environment, run, wait_until
from support.manual import COMMANDS, PAGES, blocks, commands_in, documented
from support.stored_run import FORMAT_1

TRAIN = """\
import pathlib, time, torch
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
step = 0
while step < 16 or pathlib.Path("go_on").exists():
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
    time.sleep(0.02)
    step += 1
"""
# Stands in for Python and for all that is installed with it, and logs each call.
TOOL = """\
#!/bin/sh
echo "$(basename "$0") $*" >> "$CALLS"
[ "$1 $2" = "-m venv" ] || exit 0
mkdir -p "$3/bin" "$3/lib/python3/site-packages"
for name in python pytest ruff mypy; do cp "$0" "$3/bin/$name"; done
"""


def fetched_by_tests():
    sources = [text for path in (ROOT / "tests").rglob("test_*.py") if "documented(" in (text := path.read_text())]
    calls = [node for text in sources for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    given = [call.args[0] for call in calls if ast.unparse(call.func) == "documented"]
    return {documented(each.value) for each in given if isinstance(each, ast.Constant)}


FETCHED = fetched_by_tests()
UNTIED = sorted({command.text for command in COMMANDS if not command.is_marked} - FETCHED)
RUN_HERE = [text for text in UNTIED if text.startswith(("proflaunch ", "python scripts/"))]


def test_commands_are_found_in_blocks_and_sentences():
    page = (
        "Run `proflaunch collect\nRUN`, not `proflaunch collect` or `--out DIR`.\n"
        "```sh\n# a remark\nmake \\\n  all  # needs 8 GPUs\nls  # needs luck\n```\n"
        "```text\nproflaunch: sample output\n```\n```\nproflaunch status RUN\nmanifest.json\n```\n"
    )

    assert [(each.text, each.is_marked) for each in commands_in(page)] == [
        ("make all", True),
        ("ls", False),
        ("proflaunch status RUN", False),
        ("proflaunch collect RUN", False),
    ]


def test_every_command_is_run_by_a_test_or_marked():
    assert [text for text in UNTIED if text not in RUN_HERE] == []


def test_the_scripts_and_commands_that_are_named_exist():
    text = "\n".join(page.read_text() for page in PAGES)

    assert [path for path in re.findall(r"\bscripts/[\w/.-]*\w", text) if not (ROOT / path).exists()] == []
    assert set(re.findall(r"`proflaunch ([a-z]+)`", text)) <= set(cli.COMMANDS)


def test_commands_that_need_hardware_have_valid_flags_and_keys():
    for text in {command.text for command in COMMANDS if command.is_marked and command.text.startswith("proflaunch ")}:
        words = shlex.split(text)[1:]
        name = words.pop(0) if words[0] in cli.COMMANDS else "run"
        if name in ("run", "wrap"):
            compose_config(parse_run_arguments(words).overrides, None)
        else:
            cli.command_module(name).make_parser().read(words)


@pytest.mark.parametrize(
    ("command", "called"),
    [
        (documented("scripts/test"), "mypy \npytest -q -n 3 -m not slow and not variant and not timing"),
        (documented("scripts/test --all"), "pytest -q -n 3 -m not variant and not timing"),
        (documented("scripts/test --variants"), "pytest -q -n 3 -m variant and not timing"),
        (documented("scripts/test-frameworks"), "-raP tests/frameworks/test_deepspeed.py"),
        (documented("scripts/test-torch"), "install --quiet torch==2.6.0"),
    ],
    ids=lambda text: text[:24],
)
def test_the_scripts_that_run_the_tests_set_up_a_fresh_clone(tmp_path, command, called):
    """With stand-ins for the tools, since the real ones would run this test again."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("pyproject.toml", "requirements-dev.txt", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tool := tmp_path / "python").write_text(TOOL)
    tool.chmod(0o755)

    result = run(["bash", "-c", command], tmp_path, {"PYTHON": str(tool), "CALLS": str(tmp_path / "calls")})

    calls = (tmp_path / "calls").read_text()
    assert (result.status, "-m pip install" in calls, called in calls) == (0, True, True), result.stderr + calls


def shell_environment(folder):
    return {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(folder)}


def shell(command, folder):
    result = run(["bash", "-c", command], folder, shell_environment(folder))
    assert result.status == 0, result.stderr
    return result


def users_folder(folder):
    (folder / "scripts").symlink_to(ROOT / "scripts")
    (folder / "train.py").write_text(TRAIN)
    (folder / "pretrain.sh").touch()
    return folder


@pytest.fixture
def folder(tmp_path):
    """Has the files and runs that the manual speaks of. The runs are copies of one, so that none has to be recorded."""
    names = ["before", "after", "main", "branch", "main-1", "main-2", "branch-1", "branch-2", "tp1", "tp2", "tp4"]
    for name in [*names, "RUN", "my-run", "top5/0", "top5/1", "../RUN", "../SWEEP/0"]:
        shutil.copytree(FORMAT_1, tmp_path / "profiles" / name)
    (tmp_path / "traces").mkdir()
    for trace in FORMAT_1.glob("rank_*/*.json.gz"):
        shutil.copy(trace, tmp_path / "traces")
    plan = {"runs": [{"name": "0", "values": {}}], "settings_sha256": "", "script_sha256": ""}
    (tmp_path / "SWEEP/sweep.json").write_text(json.dumps(plan))
    write_capture(tmp_path / "captures", [Kernel(0, 100)])
    (preset,) = blocks((ROOT / "docs/configuration.md").read_text(), "yaml")
    (tmp_path / "conf/profile").mkdir(parents=True)
    (tmp_path / "conf/profile/long.yaml").write_text(preset)
    return users_folder(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("command", RUN_HERE)
def test_a_command_succeeds_as_written(folder, command, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    if re.match(r"proflaunch (analyze|compare|collect|timeline) [^$|<>;&]*$", command):  # in this process, for speed
        words = [name for word in shlex.split(command)[1:] for name in sorted(glob.glob(word)) or [word]]
        result = Result(cli.main(words), *capsys.readouterr())
    else:
        result = shell(command, folder)

    assert result.status == 0, result.stderr
    assert result.stdout or result.stderr or ">" in command


@pytest.mark.slow
def test_the_python_examples(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    for example in (each for page in PAGES for each in blocks(page.read_text(), "python")):
        exec(example, {})

    assert "'DP': 2" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.timing
def test_the_readmes_diagnosis(tmp_path):
    folder = users_folder(tmp_path)
    (place,) = set(re.findall(r"examples/slow_mask.py:\d+", (ROOT / "README.md").read_text()))

    before = shell(documented("proflaunch --nproc-per-node 2 scripts/examples/slow_mask.py output.name=before"), folder)
    after = shell(documented("proflaunch --nproc-per-node 2 scripts/examples/slow_mask.py output.name=after"), folder)
    compared = shell(documented("proflaunch compare profiles/before profiles/after"), folder)

    assert "1. Slow host code" in before.stderr and place in before.stderr and "causal_mask" in before.stderr
    assert (after.stdout, place in after.stderr) == (before.stdout, False)  # the same loss
    assert re.match(r"A step goes from .* over the whole run: [\d.]+% less time", compared.stdout)


@pytest.mark.slow
def test_looking_at_a_running_job(tmp_path):
    folder = users_folder(tmp_path)
    (folder / "go_on").touch()
    command, status = (
        documented("proflaunch train.py +profile=on_demand"),
        documented("proflaunch status profiles/long"),
    )
    env = environment(**shell_environment(folder))
    with subprocess.Popen(["bash", "-c", command], cwd=folder, env=env, start_new_session=True) as job:
        try:
            wait_until(lambda: list(folder.glob("profiles/long-run/watch/*.json")))
            triggered = shell(documented("proflaunch trigger profiles/long-run"), folder)
            assert "running step" in shell(status, folder).stdout
            (folder / "go_on").unlink()
            assert job.wait(120) == 0
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)

    assert "A profiled step takes" in triggered.stdout
    assert "window_1" in shell(documented("proflaunch compare profiles/long-run"), folder).stdout
