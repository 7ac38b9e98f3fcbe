"""A disk that stops answering holds neither the job nor the launcher. A named pipe stands in for its files."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from proflaunch.runs.watch_files import STEPS
from proflaunch.storage.frozen import FrozenError, unless_frozen

from support.commands import PROFLAUNCH, SHORT_WINDOW, proflaunch, wait_until
from support.nodes import JOB, Node


def freeze(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    pipe.replace(path)


def test_work_is_given_up_only_when_it_does_not_move():
    thawed = threading.Event()
    with pytest.raises(FrozenError, match=r"the disk did not respond in 0\.1 s"):
        unless_frozen(thawed.wait, "the disk", 0.1)
    thawed.set()

    assert len(unless_frozen(lambda: [time.sleep(0.1) for _ in range(20)], "the disk", 0.1)) == 20


@pytest.mark.parametrize("file", ["profiles/run/run.json", "spool/*/meeting.json", "spool/*/end.json.$PPID.tmp"])
def test_the_launcher_ends_at_its_deadline_with_the_jobs_status(tmp_path, file):
    line = f'file="$(echo {os.path.dirname(file)})/{os.path.basename(file)}"; rm -f "$file"; mkfifo "$file"; exit 5'
    keys = ["output.name=run", "output.timeout_s=1", "output.spool_dir=spool"]

    result = proflaunch("wrap", *keys, "--", "bash", "-c", line, cwd=tmp_path)

    assert (result.status, "did not respond in 1 s" in result.stderr) == (5, True), result.stderr
    assert ("[collection_failed]" in result.stderr, len(list(tmp_path.glob("spool/*")))) == (True, 1)


@pytest.mark.slow
def test_sigterm_reaches_the_job_and_ends_the_launcher(tmp_path):
    keys = ["output.name=run", "output.timeout_s=500"]
    with Node(tmp_path, *keys, "--", "bash", "-c", "touch ready; exec sleep 500", command="wrap") as node:
        node.wait_for((tmp_path / "ready").exists)
        (rank := node.spools[0] / "attempt_0/rank_0").mkdir(parents=True)
        freeze(rank / "record.json")
        writer = os.open(rank / "record.json", os.O_WRONLY)  # returns once the launcher has begun to read it

        node.process.terminate()

        assert node.process.wait(60) == 128 + signal.SIGTERM
        os.close(writer)


@pytest.mark.slow
def test_a_frozen_spool_postpones_the_export_and_the_job_trains_on(tmp_path):
    job = [JOB, *SHORT_WINDOW, "output.name=run", "--", "--pause-at=1"]
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, os, time\n"
        "def wait_for_the_disk():\n"
        "    open('trained', 'w').close()\n"
        "    while not os.path.exists('thawed'): time.sleep(0.05)\n"
        "if 'LOCAL_RANK' in os.environ:\n"
        "    import torch.distributed as dist\n"
        "    dist.barrier = wait_for_the_disk\n"
    )
    with Node(tmp_path, *job, env={"PYTHONPATH": str(tmp_path)}) as node:
        node.wait_until_paused(1)
        draft = node.spools[0] / f"attempt_0/rank_0/record.json.{node.pids[0]}.tmp"
        freeze(draft)
        node.resume()
        node.wait_for((tmp_path / "trained").exists)
        reader = os.open(draft.rename(tmp_path / "pipe"), os.O_RDONLY | os.O_NONBLOCK)
        (tmp_path / "thawed").touch()
        result = node.finish()
        os.close(reader)

    assert (result.status, result.summary["steps"], "export_postponed" in result.codes) == (0, [3, 4], True)


@pytest.mark.slow
def test_a_frozen_log_of_steps_holds_neither_the_training_nor_the_exit(tmp_path):
    with Node(tmp_path, JOB, "+profile=watch", "output.name=run", "--", "--pause-at=1") as node:
        node.wait_until_paused(1)
        home = node.spools[0] / "attempt_0/rank_0"
        node.wait_for((home / "steps.bin").exists)
        freeze(home / "samples.bin")  # the watcher writes it before steps.bin
        time.sleep(3)  # so that it has a sample to write, and blocks
        node.resume()
        node.wait_for(lambda: not os.path.exists(f"/proc/{node.pids[0]}"))
        written = (home / "steps.bin").stat().st_size // STEPS.row.size
        os.close(os.open((home / "samples.bin").rename(tmp_path / "pipe"), os.O_RDWR))
        result = node.finish()

    assert (written, result.status, "finished\n" in node.log) == (1, 0, True), node.log


@pytest.mark.slow
def test_a_rank_that_finds_the_spool_frozen_trains_without_profiling(tmp_path):
    rank = f"LOCAL_RANK=0 RANK=0 TORCHELASTIC_RUN_ID=none {sys.executable} -c 'print(\"trained\")'"
    line = f'rm "$PROFLAUNCH_SPOOL/plan.json"; mkfifo "$PROFLAUNCH_SPOOL/plan.json"; {rank}'
    with Node(tmp_path, "--", "bash", "-c", line, command="wrap") as node:
        wait_until(lambda: node.process.poll() is not None)

    assert (node.process.returncode, "trained\n" in node.log, "without profiling" in node.log) == (0, True, True)


@pytest.mark.slow
def test_a_log_that_nobody_reads_does_not_hold_the_launcher(tmp_path):
    reader, writer = os.pipe()
    command = [PROFLAUNCH, "wrap", "output.timeout_s=1", "--", "bash", "-c", "timeout 1 cat /dev/zero >&2; exit 5"]

    status = subprocess.run(command, cwd=tmp_path, stderr=writer, timeout=60).returncode

    os.close(reader)
    os.close(writer)
    assert status == 5
