"""scripts/gpu-bundle and scripts/gpu-check, rehearsed on the CPU. tests/hook/test_devices.py runs the faults' jobs."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest
from filelock import FileLock

from support.commands import ROOT, is_running, run, wait_until
from support.manual import arguments_of, documented
from support.stand_ins import NPU
from support.torch_npu_wheels import NEWEST, npu_environment

# isort: split
from gpu_check import Failure, bundle, examples, faults, main
from gpu_check.archive import pack
from gpu_check.machine import Machine
from gpu_check.processes import execute
from gpu_check.running import Job

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
NO_INDEX = {"PIP_INDEX_URL": "file:///no-such-index", "PIP_EXTRA_INDEX_URL": "", "PIP_FIND_LINKS": ""}


def gpu_check(folder, *arguments, python=sys.executable, env=None):
    variables = NO_INDEX | {"CUDA_VISIBLE_DEVICES": ""} | (env or {})
    return run([python, ROOT / "scripts/gpu-check", *arguments], folder, variables)


def labelled(folder, **changes):
    """A bundle with no wheels, which is enough for what is refused before the install."""
    label = {"python": PYTHON, "arch": platform.machine(), "dependencies": bundle.dependencies(), "wheels": []}
    (folder / "bundle.json").write_text(json.dumps(label | changes))
    return f"--bundle={folder}"


def verdicts(result):
    lines = [line.split() for line in result.stdout.splitlines()]
    return {words[1]: words[0] for words in lines if words[0] in ("PASS", "FAIL", "SKIP", "REHEARSED")}


def archived(path):
    with tarfile.open(path) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read() for each in archive}


@pytest.fixture
def wheels(tmp_path_factory, worker_id):
    """One bundle for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "bundle"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            made = run([sys.executable, ROOT / "scripts/gpu-bundle", f"--arch={platform.machine()}", f"--out={folder}"])
            assert made.status == 0, made.stderr
    return folder


@pytest.fixture
def python_with_torch_alone(tmp_path):
    """A virtual environment with no pip, and of proflaunch's dependencies only NumPy and those that torch needs."""
    venv.create(tmp_path / "machine", symlinks=True)
    (packages,) = tmp_path.glob("machine/lib/*/site-packages")
    names = ("torch", "torchgen", "functorch", "numpy", "sympy", "mpmath", "networkx", "filelock", "typing_extensions")
    for path in Path(pytest.__file__).parents[1].iterdir():
        if path.name.replace("-", ".").partition(".")[0] in names:
            (packages / path.name).symlink_to(path)
    return tmp_path / "machine/bin/python"


@pytest.mark.slow
@pytest.mark.timing
@pytest.mark.variant
def test_a_rehearsal_installs_offline_beside_torch_and_runs_the_examples(tmp_path, wheels, python_with_torch_alone):
    chosen = ["fsdp_1_rank", "ddp_2_ranks"]
    before = sorted(tmp_path.glob("machine/lib/*/site-packages/*"))
    rehearse = arguments_of(documented("scripts/gpu-check --rehearse"))

    result = gpu_check(tmp_path, f"--bundle={wheels}", *rehearse, "--only", *chosen, python=python_with_torch_alone)

    assert (result.status, verdicts(result)) == (3, dict.fromkeys(chosen, "REHEARSED")), result.stdout + result.stderr
    assert (result.stdout.count("REHEARSAL"), "PASS" in result.stdout) == (2, False)
    assert "Not listed on this machine: second_gpu, which needs two GPUs." in result.stdout
    assert sorted(tmp_path.glob("machine/lib/*/site-packages/*")) == before
    files = archived(tmp_path / "gpu-check-rehearsal.tar.gz")
    assert {"ddp_2_ranks/output.log", "ddp_2_ranks/run/rank_1/rank1.step3.pt.trace.json.gz"} <= files.keys()
    assert result.stdout.startswith(files["report.txt"].decode())
    installed = files["install-dependencies.log"].decode().partition("Successfully installed")[2]
    assert ("hydra-core" in installed, "numpy" in installed) == (True, False)


@pytest.mark.slow
@pytest.mark.variant
def test_a_rehearsal_of_the_ascend_form(tmp_path, wheels):
    options = ["--ascend", f"--bundle={wheels}", f"--rehearse={NPU}", "--archive=chosen.tgz"]

    result = gpu_check(tmp_path, *options, env=npu_environment(NEWEST, tmp_path / "cann"))

    assert (result.status, list(verdicts(result).values())) == (3, ["REHEARSED"] * 5), result.stdout + result.stderr
    assert "ascend/run/summary.json" in archived(tmp_path / "chosen.tgz")


@pytest.mark.slow
def test_a_bundle_for_another_machine_replaces_the_last_and_is_small(tmp_path, wheels):
    folder = shutil.copytree(wheels, tmp_path / "bundle")
    options = arguments_of(documented("scripts/gpu-bundle"))

    result = run([sys.executable, ROOT / "scripts/gpu-bundle", *options, f"--out={folder}"])

    assert result.status == 0, result.stderr
    compiled = [path.name for path in folder.glob("*.whl") if not path.name.endswith("-none-any.whl")]
    assert compiled and all("aarch64" in name and ("cp312" in name or "abi3" in name) for name in compiled)
    assert not list(folder.glob("torch*"))
    assert sum(path.stat().st_size for path in folder.iterdir()) < 40 << 20


def test_a_folder_of_other_files_is_not_made_a_bundle(tmp_path):
    (tmp_path / "mine.whl").touch()

    result = run([sys.executable, ROOT / "scripts/gpu-bundle", f"--out={tmp_path}"])

    assert (result.status, "is not a bundle" in result.stderr, os.listdir(tmp_path)) == (1, True, ["mine.whl"])


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (None, "there is no bundle in"),
        ({"python": "3.9"}, f"is for Python 3.9 on {platform.machine()}, and this is Python {PYTHON}"),
        ({"arch": "riscv64"}, "on riscv64"),
        ({"dependencies": []}, "another release of proflaunch"),
        ({"wheels": ["lost.whl"]}, "lacks lost.whl"),
    ],
)
def test_an_unfit_bundle_is_refused_with_the_command_that_makes_one(tmp_path, label, message):
    result = gpu_check(tmp_path, labelled(tmp_path, **label) if label else f"--bundle={tmp_path}")

    assert (result.status, message in result.stdout) == (2, True), result.stdout + result.stderr
    assert f"scripts/gpu-bundle --python {PYTHON} --arch {platform.machine()}" in result.stdout


def test_a_python_without_torch_is_named(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)

    result = gpu_check(tmp_path, labelled(tmp_path), python=tmp_path / "bare/bin/python")

    assert (result.status, "bare/bin/python has no torch." in result.stdout) == (2, True)


@pytest.mark.slow
def test_without_a_gpu_nothing_passes(tmp_path):
    result = gpu_check(tmp_path, labelled(tmp_path))

    assert (result.status, "finds no GPU" in result.stdout, verdicts(result)) == (2, True, {})


@pytest.mark.parametrize(
    ("limit_s", "note", "status", "words"),
    [
        (100, "fine", 0, ["PASS", "PASSED:"]),
        (100, None, 1, ["FAIL", "FAILED:"]),
        (0, "fine", 1, ["SKIP", "FAILED:"]),
    ],
)
def test_a_failure_or_a_skip_fails_the_whole(tmp_path, monkeypatch, capsys, limit_s, note, status, words):
    job = Job("job", Path("job.py"), {"check": lambda _run: note.lower()})
    monkeypatch.setattr(main, "examine", lambda *_: Machine("2.13", 2, "GPU"))
    monkeypatch.setattr(examples, "jobs", lambda _machine: [job])
    monkeypatch.setattr(faults, "jobs", lambda _machine: [])
    for name in ("install", "launch"):
        monkeypatch.setattr(main, name, lambda *_: None)
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["gpu-check", labelled(tmp_path), f"--limit={limit_s}"])
    monkeypatch.chdir(tmp_path)

    assert main.main() == status
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:3]] == words


def test_a_command_past_its_limit_is_ended_with_ranks_in_other_sessions(tmp_path, monkeypatch):
    rank = "import os, pathlib, signal; pathlib.Path(f'{os.getpid()}.pid').touch(); signal.pause()"
    launcher = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {rank!r}], start_new_session=True)"
    started = subprocess.Popen

    def start_and_await_the_rank(*args, **kwargs):
        process = started(*args, **kwargs)
        wait_until(lambda: any(tmp_path.glob("*.pid")))
        return process

    monkeypatch.setattr(subprocess, "Popen", start_and_await_the_rank)

    with pytest.raises(Failure, match="did not end within"):
        execute([sys.executable, "-c", launcher], tmp_path / "log", 0, os.environ)

    (pid,) = (int(path.stem) for path in tmp_path.glob("*.pid"))
    wait_until(lambda: not is_running(pid), 10)


def test_the_largest_files_are_left_out_of_a_full_archive(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    for name, size in {"report.txt": 100, "small": 40_000, "large": 70_000}.items():
        (folder / name).write_bytes(os.urandom(size))

    assert pack(folder, tmp_path / "archive", 100_000) == ["large"]
    assert archived(tmp_path / "archive").keys() == {"report.txt", "small", "left-out.txt"}
    assert (tmp_path / "archive").stat().st_size < 100_000


def test_examples_that_this_torch_cannot_run_are_named_and_not_listed():
    old = Machine("2.1.2+cu121", 1, "GPU")

    assert [job.name for job in examples.jobs(old)] == ["ddp_1_rank", "ddp_2_ranks"]
    assert "fsdp, which needs torch 2.6" in examples.unlisted(old)
