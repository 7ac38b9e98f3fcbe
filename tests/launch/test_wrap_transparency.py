"""`proflaunch wrap -- COMMAND` behaves as COMMAND does: its signals, status, descriptors and terminal."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.commands import PROFLAUNCH, SCRIPTS, SHORT_WINDOW, environment, proflaunch, run, wait_until, wrap

WRAP = f"{PROFLAUNCH} wrap output.name=run --"
# Logs each signal, for itself and for a child, and exits with 99 once the file `stop` exists.
LISTENER = """
import os, signal, sys, time
who = "parent" if os.fork() else "child"
for name in ("TERM", "INT", "HUP", "USR1", "ALRM", "RTMIN"):
    signal.signal(signal.Signals["SIG" + name], lambda *_, name=name: os.write(log, f"{who} {name}\\n".encode()))
log = os.open("signals", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
open(f"{who}.pid", "w").write(str(os.getpid()))
while not os.path.exists("stop"):
    time.sleep(0.02)
who == "parent" and os.wait()
sys.exit(99)
"""
LISTEN = [sys.executable, "-c", LISTENER]


def descendants(pid):
    children = [
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]
    return [each for child in children for each in (child, *descendants(child))]


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def wait_for_listener(folder):
    wait_until(lambda: [bool(path.read_text()) for path in folder.glob("*.pid")] == [True, True])


@contextmanager
def listening(folder, *front, before=(), **options):
    command = [*before, *WRAP.split(), *front, *LISTEN]
    job = subprocess.Popen(command, cwd=folder, env=environment(), **options or {"start_new_session": True})
    try:
        wait_for_listener(folder)
        yield job
    finally:
        (folder / "stop").touch()
        job.wait(60)


def received(folder, launcher):
    """Sends one more signal. They are passed on in order, so all earlier ones have come once that has."""
    os.kill(launcher, signal.SIGRTMIN)
    wait_until(lambda: "parent RTMIN" in (folder / "signals").read_text())
    return sorted(line for line in (folder / "signals").read_text().splitlines() if "RTMIN" not in line)


def test_each_signal_to_the_launcher_reaches_the_command_alone_and_the_status_is_the_commands(tmp_path):
    with listening(tmp_path) as job:
        for count, number in enumerate(["SIGHUP", "SIGTERM", "SIGTERM", "SIGINT", "SIGINT", "SIGALRM"], 1):
            job.send_signal(signal.Signals[number])
            wait_until(lambda count=count: len((tmp_path / "signals").read_text().splitlines()) == count)

        assert received(tmp_path, job.pid) == [
            f"parent {name}" for name in ("ALRM", "HUP", "INT", "INT", "TERM", "TERM")
        ]
    assert job.returncode == 99


@pytest.mark.parametrize("how", ["to the group", "to each process", "to each process that names the command"])
def test_a_signal_that_has_reached_the_command_is_not_passed_on(tmp_path, how):
    with listening(tmp_path) as job:
        everyone = [job.pid, *descendants(job.pid)]
        if how == "to the group":
            os.killpg(job.pid, signal.SIGUSR1)
        for pid in everyone if how != "to the group" else ():
            if how == "to each process" or LISTENER in Path(f"/proc/{pid}/cmdline").read_text():
                os.kill(pid, signal.SIGUSR1)

        assert received(tmp_path, job.pid) == ["child USR1", "parent USR1"]


def test_a_command_that_makes_a_group_of_its_own_gets_the_groups_signal(tmp_path):
    lead_a_group = [sys.executable, "-c", "import os, sys; os.setpgid(0, 0); os.execv(sys.argv[1], sys.argv[1:])"]
    with listening(tmp_path, *lead_a_group) as job:
        os.killpg(job.pid, signal.SIGINT)

        assert received(tmp_path, job.pid) == ["child INT", "parent INT"]


def test_under_nohup_a_command_with_a_handler_of_its_own_hears_the_hangup(tmp_path):
    with listening(tmp_path, before=["nohup"]) as job:
        job.send_signal(signal.SIGHUP)

        assert received(tmp_path, job.pid) == ["parent HUP"]


def test_the_job_can_be_suspended_and_continued(tmp_path):
    with listening(tmp_path, preexec_fn=os.setpgrp) as job:
        command = int((tmp_path / "parent.pid").read_text())
        job.send_signal(signal.SIGTSTP)
        wait_until(lambda: state(job.pid) == state(command) == "T")
        job.send_signal(signal.SIGCONT)

        assert received(tmp_path, job.pid) == []


def test_the_command_has_the_terminal_and_gets_ctrl_c_once(tmp_path):
    ask = ["bash", "-c", 'read answer </dev/tty; echo "$answer" >answer; exec "$@"', "bash"]
    launcher, terminal = pty.fork()
    if not launcher:
        os.chdir(tmp_path)
        os.execv(PROFLAUNCH, [*WRAP.split(), *ask, *LISTEN])
    try:
        os.write(terminal, b"yes\n")
        wait_for_listener(tmp_path)
        os.write(terminal, b"\x03")
        wait_until(lambda: "child INT" in (tmp_path / "signals").read_text())

        assert received(tmp_path, launcher) == ["child INT", "parent INT"]
    finally:
        (tmp_path / "stop").touch()
        with suppress(OSError):
            while os.read(terminal, 1024):
                pass
        status = os.waitstatus_to_exitcode(os.waitpid(launcher, 0)[1])
    assert (status, (tmp_path / "answer").read_text()) == (99, "yes\n")


@pytest.mark.parametrize(
    "line",
    [
        "WRAP cat <(echo fine)",
        "WRAP bash -c 'echo fine >&3' 3>&1",
        "WRAP ./no_first_line.sh fine",
        "WRAP WORD=fine printenv WORD",
        "WRAP echo fine 2>&-",
        "WRAP echo fine <&-",
        "trap '' CHLD; WRAP sh -c 'exit 7' 2>&1 | grep -q 'status 7' && echo fine",
        "env -u LANG -u LC_ALL -u LC_CTYPE WRAP sh -c 'echo ${LC_CTYPE:-fine}'",
        "WRAP true >&- && echo fine",
        "{ WRAP bash -c 'until [ -e gone ]; do sleep 0.05; done' && echo fine >&3; } 3>&1 2> >(exec <&-; touch gone)",
    ],
)
def test_shell_habits(tmp_path, line):
    (tmp_path / "no_first_line.sh").write_text('[[ -n $1 ]] && echo "$1"\n')
    (tmp_path / "no_first_line.sh").chmod(0o755)

    result = run(["bash", "-c", line.replace("WRAP", WRAP)], tmp_path)

    assert (result.status, result.stdout) == (0, "fine\n"), result.stderr
    assert (tmp_path / "profiles/run/manifest.json").exists()


@pytest.mark.parametrize(
    ("command", "content", "advice"),
    [
        ("./job.sh", "#!/bin/bash\r\necho fine\r\n", "Windows line ends"),
        ("./job.sh", "#!/usr/bin/env bash\r\necho fine\r\n", "Windows line ends"),
        ("./job.sh", "#!/absent/bash\necho fine\n", "/absent/bash, which does not exist"),
        ("echo fine | cat", "", "-- bash -c 'echo fine | cat'"),
        ("train.py", "", "python train.py"),
    ],
)
def test_a_command_that_cannot_run_is_refused_in_one_line(tmp_path, command, content, advice):
    (tmp_path / "job.sh").write_text(content, newline="")
    (tmp_path / "job.sh").chmod(0o755)

    result = wrap(tmp_path, command)

    assert (result.status, result.stderr.count("\n"), advice in result.stderr) == (2, 1, True), result.stderr
    assert not result.folder.exists()


@pytest.mark.slow
def test_ranks_left_in_the_background_are_profiled_and_stored(tmp_path):
    """The command returns before its rank has even started."""
    job = f"RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=0 {sys.executable} {SCRIPTS / 'loops.py'}"
    line = f"(until [ -e go ]; do sleep 0.05; done; {job}) >log 2>&1 &"

    result = wrap(tmp_path, "bash", "-c", line, window=(*SHORT_WINDOW, "output.spool_dir=spool"))
    (tmp_path / "go").touch()
    wait_until(lambda: "finished" in (tmp_path / "log").read_text())
    wait_until(lambda: (result.folder / "manifest.json").exists())

    assert (result.status, "[ranks_in_background]" in result.stderr) == (0, True)
    assert (result.summary["steps"], result.manifest["status"]) == ([3, 4], "complete")
    assert (proflaunch("collect", result.folder, "--strict").status, list(tmp_path.glob("spool/*"))) == (0, [])


@pytest.mark.slow
def test_a_job_left_in_the_background_is_told_from_a_daemon(tmp_path):
    job = f"RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=0 {sys.executable} {SCRIPTS / 'loops.py'}"
    linger = f"bash -c 'until [ -e {tmp_path}/stop ]; do sleep 0.1; done' >/dev/null 2>&1 &"
    logs = []
    for name, line in (("daemon", f"{linger} {job}"), ("second job", f"{job}; {linger}")):
        (tmp_path / name).mkdir()
        logs.append(wrap(tmp_path / name, "bash", "-c", line).stderr)
    (tmp_path / "stop").touch()

    assert ["[ranks_in_background]" in log for log in logs] == [False, True]


@pytest.mark.slow
def test_as_a_containers_first_process_we_outlast_a_rank_that_is_saving(tmp_path):
    """When that process exits, the kernel kills all the others."""
    rank = "import os, time\nopen('ready', 'w').close()\ntime.sleep(7)\nopen('saved', 'w').close()"
    line = f'LOCAL_RANK=0 RANK=0 TORCHELASTIC_RUN_ID=none {sys.executable} -c "$0"; echo after'
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    job = subprocess.Popen([*container, *WRAP.split(), "bash", "-c", line, rank], cwd=tmp_path)
    wait_until((tmp_path / "ready").exists)

    os.kill(descendants(job.pid)[0], signal.SIGTERM)

    assert (job.wait(60), (tmp_path / "saved").exists()) == (143, True)


@pytest.mark.slow
def test_a_trainer_with_workers_saves_its_checkpoint_on_sigterm(tmp_path):
    keys = [*SHORT_WINDOW, "output.name=run"]
    command = [PROFLAUNCH, "wrap", *keys, "--", sys.executable, SCRIPTS / "preempted_trainer.py"]
    job = subprocess.Popen(command, cwd=tmp_path, env=environment(HF_HUB_OFFLINE="1"))
    wait_until(lambda: (tmp_path / "paused").exists() or job.poll() is not None)

    job.terminate()

    assert job.wait(120) == 0
    assert json.loads((tmp_path / "out/checkpoint-8/trainer_state.json").read_text())["global_step"] == 8
    summary = json.loads((tmp_path / "profiles/run/summary.json").read_text())
    assert (summary["steps"], summary["dims"]["MB"], summary["dims"]["MBS"]) == ([3, 4], 2, 3)
