"""Trainers that people use, unmodified. Those that need an environment of their own are in tests/frameworks."""

import sys
from pathlib import Path

import pytest

from support.commands import SCRIPTS, bare_torchrun, free_port, profile
from support.frameworks import OFFLINE, WINDOW, check_split, wrap_and_compare

TRAINERS = SCRIPTS / "trainers.py"
pytestmark = [pytest.mark.slow, pytest.mark.timing]


@pytest.mark.parametrize(
    ("name", "shards", "column"),
    [
        ("trainer", 1, "dp_wait"),
        pytest.param("lightning", 1, "dp_wait", marks=pytest.mark.variant),
        pytest.param("fsdp1", 2, "op_wait", marks=pytest.mark.variant),
    ],
)
def test_the_same_loss_the_true_layout_and_the_planted_delay(tmp_path, name, shards, column):
    result = profile(tmp_path, TRAINERS, *WINDOW, ranks=2, args=[name], env=OFFLINE)

    assert result.stdout.startswith("loss "), result.stderr
    assert result.stdout == bare_torchrun(tmp_path, TRAINERS, 2, [name], OFFLINE).stdout
    check_split(result, {"DP": 2, "OP": shards}, {0: column})


@pytest.mark.variant
def test_accelerate_launch(tmp_path):
    # --multi_gpu only makes it start several ranks. The script chooses the CPU.
    ranks = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    command = [Path(sys.executable).with_name("accelerate"), "launch", *ranks, TRAINERS, "accelerate"]

    result = wrap_and_compare(tmp_path, command, {"HF_HOME": str(tmp_path)})

    check_split(result, {"DP": 2}, {0: "dp_wait"})
