"""Tab completion, typed into a real shell."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from support.commands import PROFLAUNCH, environment, proflaunch

SHELLS = {
    "bash": (["bash", "--norc", "-i"], ""),
    "zsh": (["zsh", "-f", "-i"], "autoload compinit; compinit -u -D; "),
}
TYPED_AND_COMPLETED = {
    "ana": "analyze",
    "tra": "train.py",
    "mi\tpro": "mine/profile",
    "analyze --perf": "analyze --perf-parts",
    "analyze trac": "analyze trace.json",
    "--nproc": "--nproc-per-node",
    "train.py +prof\tnpu_level1": "train.py +profile=npu_level1",
    "train.py +profile=on_d": "train.py +profile=on_demand",
    "--config-dir mine train.py +profile=lo": "--config-dir mine train.py +profile=long",
    "train.py profile.with_st\tt": "train.py profile.with_stack=true",
    "wrap profile.ranks=per_s": "wrap profile.ranks=per_stage",
    "train.py -- trac": "train.py -- trace.json",
}


def read_until(terminal, pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096).decode()
    return found


@pytest.mark.parametrize("shell", [name for name in SHELLS if shutil.which(name)])
def test_a_tab_completes(tmp_path, shell):
    (tmp_path / "mine/profile").mkdir(parents=True)
    for name in ("train.py", "trace.json", "mine/profile/long.yaml"):
        (tmp_path / name).touch()
    (tmp_path / "rc").write_text(proflaunch("completion", shell).stdout)
    command, set_up = SHELLS[shell]
    terminal, its_end = pty.openpty()
    env = environment(PATH=f"{Path(PROFLAUNCH).parent}:{os.environ['PATH']}", TERM="xterm", HOME=str(tmp_path))
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdin=its_end, stdout=its_end, stderr=its_end, start_new_session=True
    ) as process:
        try:
            os.write(terminal, f'{set_up}. ./rc; show() {{ echo "<<$*>$((1+1))"; }}; show\n'.encode())
            read_until(terminal, "<<>2")
            for typed, completed in TYPED_AND_COMPLETED.items():
                os.write(terminal, f"proflaunch {typed}\t\x01show \n".encode())  # Ctrl-A goes to the line's start
                assert read_until(terminal, "<<proflaunch (.*)>2")[1].rstrip("/") == completed
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("command", "offered", "not_offered"),
    [
        ("doctor", "--nproc-per-node", "--multirun"),
        ("wrap", "--dry-run", "--master-port"),
        ("trigger", "--wait", "--out"),
    ],
)
def test_each_command_offers_its_own_flags(command, offered, not_offered):
    flags = proflaunch("completion", "--line", f"proflaunch {command} --").stdout.split()

    assert (offered in flags, not_offered in flags) == (True, False)
