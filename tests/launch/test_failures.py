"""Signals, deadlocks, and disks that are slow or full."""

import os
import signal
import time

import pytest

from support.commands import PROFLAUNCH, is_blocked, is_running, proflaunch, wait_until
from support.nodes import JOB, Node, checked_manifest, processes_naming, read_folder

pytestmark = pytest.mark.slow


def two_ranks(folder, *script_arguments):
    return Node(folder, JOB, "--nproc-per-node=2", "output.name=run", "--", *script_arguments)


def assert_nothing_left(node):
    wait_until(lambda: not any(map(is_running, node.pids)) and not processes_naming(node.folder / "spool"), 20)


@pytest.mark.timing
def test_sigterm_frees_deadlocked_ranks_to_save_their_whole_steps(tmp_path):
    with two_ranks(tmp_path, "--deadlock-at=11", "--child") as node:
        node.wait_until_paused(2)
        node.wait_for(lambda: all(map(is_blocked, node.pids)))
        sent = time.monotonic()
        node.process.send_signal(signal.SIGTERM)
        result = node.finish()

    assert (result.status, time.monotonic() - sent < 20) == (143, True)
    assert ([row["rank"] for row in result.detail()], result.summary["steps"]) == ([0, 0, 1, 1], [9, 10])
    assert "window_incomplete" in result.codes
    children = [int(path.read_text()) for path in tmp_path.glob("child_?.pid")]
    assert list(map(is_running, children)) == [True, True]  # as under torchrun: it might be writing a checkpoint
    for child in children:
        os.kill(child, signal.SIGKILL)
    assert_nothing_left(node)


def test_a_warning_signal_reaches_the_scripts_handler_or_else_saves_the_window(tmp_path):
    with two_ranks(tmp_path, "--pause-at=11", "--handle-usr1") as node:
        node.wait_until_paused(2)
        node.process.send_signal(signal.SIGUSR1)
        node.wait_for(lambda: node.log.count("checkpoints") == 2)
        assert all(map(is_running, node.pids))

        node.process.send_signal(signal.SIGUSR2)
        result = node.finish()

    assert (result.status, node.log.count("checkpoints")) == (128 + signal.SIGUSR2, 2)
    assert [row["rank"] for row in result.detail()] == [0, 0, 1, 1]
    assert_nothing_left(node)


def test_a_script_that_checkpoints_and_raises_the_signal_again_keeps_its_window(tmp_path):
    with Node(tmp_path, JOB, "output.name=run", "--", "--pause-at=11", "--handle-term") as node:
        node.wait_until_paused(1)
        node.process.send_signal(signal.SIGTERM)
        result = node.finish()

    assert (result.status, node.log.count("checkpointed"), result.summary["steps"]) == (143, 1, [9, 10])


def test_a_launcher_killed_in_the_window_ends_the_job_and_collect_saves_it(tmp_path):
    with Node(tmp_path, JOB, "output.name=run", "--", "--pause-at=11") as node:
        node.wait_until_paused(1)
        too_soon = proflaunch("collect", tmp_path / "profiles" / "run")
        node.process.kill()
        result = node.finish()

    assert (too_soon.status, "in use by a running proflaunch" in too_soon.stderr) == (1, True)
    assert_nothing_left(node)
    assert proflaunch("collect", result.folder).status == 0
    assert (result.summary["steps"], node.spools) == ([9, 10], [])
    assert checked_manifest(read_folder(result.folder))["status"] == "partial"


@pytest.mark.timing
def test_an_export_slower_than_the_groups_timeout_waits_for_the_jobs_end(tmp_path):
    with two_ranks(tmp_path, "--slow-profiler") as node:
        result = node.finish()

    assert (result.status, result.manifest["status"]) == (0, "complete")
    assert "export_postponed" in result.codes


def test_a_spool_that_fills_up_costs_the_trace_but_not_the_job(tmp_path):
    (tmp_path / "spool").mkdir()
    small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=400k tmpfs spool && exec "$@"', "sh"]
    job = [JOB, "output.name=run", "output.min_spool_mb=0", "profile.active=30", "--", "--steps=45"]
    with Node(tmp_path, *job, program=[*small_disk, PROFLAUNCH]) as node:
        result = node.finish()

    assert (result.status, "finished" in node.log, "Traceback" in node.log) == (0, True, False), node.log
    assert checked_manifest(read_folder(result.folder))["status"] == "empty"
    assert (result.record()["steps"], result.record()["exit_status"]) == (45, 0)
    assert "[spool_low]" in node.log
    assert "[trace_lost]" in node.log or "[unreadable]" in node.log


@pytest.mark.slow
def test_a_restart_does_not_depend_on_our_files(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, pathlib, sys\n"
        "if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0':\n"
        "    next(pathlib.Path().glob('spool/*/meeting.json')).unlink()\n"
        "    sys.exit(5)\n"
        "print('restarted')"
    )
    with Node(tmp_path / "node", tmp_path / "job.py", "--max-restarts=1") as node:
        assert (node.finish().status, "restarted\n" in node.log) == (0, True), node.log
