"""The job's true status is ours, and no process is left."""

import os
import shutil
import signal
import subprocess

import pytest

from proflaunch.runs.ending import first_failure
from proflaunch.runs.record import RankRecord

from support.commands import SCRIPTS, Result, environment, is_running, profile, profile_command, wait_until
from support.nodes import Node, processes_naming

LOOPS = SCRIPTS / "loops.py"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("how", "status", "reason"),
    [
        ("42", 42, "rank 1 exited with status 42"),
        pytest.param("raise", 1, "rank 1 exited with status 1", marks=slow),
        pytest.param("kill", 137, "rank 1 was killed by SIGKILL", marks=slow),
        pytest.param("hard-exit", 9, "rank 1 exited with status 9", marks=slow),
    ],
)
def test_the_first_failing_ranks_status_is_ours(tmp_path, how, status, reason):
    result = profile(tmp_path, LOOPS, "output.strict=true", ranks=2, args=["--steps=20", f"--fail=1:11:{how}"])

    assert result.status == status
    assert reason in result.stderr
    assert result.summary["steps"] == [9, 10]
    assert ("trace_lost" in result.codes) == (how in ("kill", "hard-exit"))
    assert "bootstrap.py" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=slow)])
def test_a_signal_ends_every_process_and_keeps_the_whole_steps(tmp_path, number):
    command = profile_command(tmp_path, LOOPS, ranks=2, args=["--steps=20", "--hang-at=11"])
    launcher = subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment(),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )
    wait_until(lambda: (tmp_path / "pid_0").exists() and (tmp_path / "pid_1").exists())

    os.killpg(launcher.pid, number)  # as a terminal does

    assert launcher.wait(60) == 128 + number
    assert not any(is_running(int(path.read_text())) for path in tmp_path.glob("pid_?"))
    assert [row["rank"] for row in Result(0, "", "", tmp_path / "run").detail()] == [0, 0, 1, 1]


def test_a_peer_that_loses_its_connection_and_exits_sooner_is_not_blamed():
    culprit = RankRecord(rank=1, exit_status=1, exit_time_ns=100)
    peer = RankRecord(rank=0, exit_status=1, exit_time_ns=200)

    assert first_failure([(0, 1), (1, -signal.SIGTERM)], [peer, culprit]).reason == "rank 1 exited with status 1"


@slow
def test_each_warning_reaches_a_rank_once_and_a_checkpoint_needs_no_spool(tmp_path):
    (tmp_path / "job.py").write_text(
        "import signal, time\n"
        "for name in ('SIGUSR1', 'SIGUSR2'):\n"
        "    signal.signal(signal.Signals[name], lambda *_, name=name: print(name))\n"
        "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(6), print('saved'), exit()))\n"
        "print('ready')\n"
        "time.sleep(200)"
    )
    with Node(tmp_path, "job.py", env={"SLURM_STEP_ID": "0"}) as node:
        node.wait_for(lambda: "ready" in node.log)
        for pid in (node.process.pid, *processes_naming(node.spools[0])):
            os.kill(pid, signal.SIGUSR1)
        node.process.send_signal(signal.SIGUSR2)
        node.wait_for(lambda: "SIGUSR2" in node.log)
        shutil.rmtree(node.spools[0])
        node.process.terminate()
        result = node.finish()

    assert (result.status, [result.stderr.count(text) for text in ("SIGUSR1", "SIGUSR2", "saved\n")]) == (
        143,
        [1, 1, 1],
    )
