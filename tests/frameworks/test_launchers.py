"""Commands whose ranks lack RANK or LOCAL_RANK."""

import sys
from pathlib import Path

from support.commands import SCRIPTS
from support.frameworks import ONE_RANK, STEPS, check_split, wrap_and_compare


def test_lightning_starts_the_other_ranks_from_rank_0(tmp_path):
    result = wrap_and_compare(tmp_path, [sys.executable, SCRIPTS / "trainers.py", "lightning"])

    check_split(result, {"DP": 2}, {0: "dp_wait"})


def test_accelerate_launch_with_one_process(tmp_path):
    launcher = [Path(sys.executable).with_name("accelerate"), "launch", "--num_processes=1"]

    result = wrap_and_compare(tmp_path, [*launcher, SCRIPTS / "trainers.py", "accelerate"], {"HF_HOME": str(tmp_path)})

    assert (result.record()["steps"], result.summary["dims"]) == (2 * STEPS, ONE_RANK)  # it has two ranks' data
