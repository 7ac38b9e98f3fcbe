"""What must hold of every framework's job. The jobs' schedule and delay are in tests/scripts/lateness.py."""

import os
import re
from statistics import median

import pytest

from support.commands import ROOT, free_port, run, wrap

STEPS, DELAY_MS = 13, 300
WINDOW = ("profile.skip_first=2", "profile.active=10")  # five steps on time, then five late ones
ONE_RANK = {"DP": 1, "MP": 1, "PP": 1, "CP": 1, "EP": 1, "MB": 2, "MBS": 3, "OP": 1}
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
    "MASTER_ADDR": "127.0.0.1",
    "CUDA_VISIBLE_DEVICES": "",
}


def own_environment(name, folder):
    """Variables that select the environment which scripts/test-frameworks built. proflaunch is not installed in it."""
    commands = ROOT / ".cache" / "frameworks" / name / "bin"
    assert commands.exists(), f"run scripts/test-frameworks {name}"
    return {"PATH": f"{commands}{os.pathsep}{os.environ['PATH']}", "HF_HOME": str(folder / "hub")}


def torchrun(ranks):
    return ["torchrun", "--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nproc-per-node={ranks}"]


def wrap_and_compare(folder, command, env=None, loss=r"(?m)^loss .*"):
    """Runs the command under `wrap`, and checks that it prints the losses that it prints alone."""
    env = OFFLINE | (env or {})
    result = wrap(folder, *command, window=WINDOW, env=env)
    assert result.status == 0, result.stderr
    alone = run(command, folder, env)
    result.losses = re.findall(loss, result.stdout)
    assert result.losses == re.findall(loss, alone.stdout) != [], alone.stderr
    return result


def check_split(result, dims, waits, recomputes=False):
    """`waits` gives, for some ranks, the column in which the delay must show."""
    dims = ONE_RANK | dims
    ranks = dims["DP"] * dims["MP"] * dims["PP"] * dims["CP"]
    assert result.summary["dims"] == dims
    assert [result.record(rank)["steps"] for rank in range(ranks)] == [STEPS] * ranks
    assert result.codes <= {"odd_step"}
    for row in result.detail():
        assert min(row["comp_fw"], row["comp_bw"], row["comp_opt"]) > 0
        assert (row["comp_rec"] > 0, row["unclassified"]) == (recomputes, 0)
    columns = {rank: [row[column] for row in result.detail(rank)] for rank, column in waits.items()}
    grown = {rank: median(column[5:]) - median(column[:5]) for rank, column in columns.items()}
    print(f"planted {DELAY_MS} ms; measured", {waits[rank]: round(each) for rank, each in grown.items()})
    assert grown == pytest.approx(dict.fromkeys(waits, DELAY_MS), rel=0.1)
