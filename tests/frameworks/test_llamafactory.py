"""`llamafactory-cli train`, fine-tuning a tiny Llama with LoRA."""

import os

import pytest

from support.commands import SCRIPTS, run
from support.frameworks import OFFLINE, STEPS, check_split, own_environment, wrap_and_compare

PARTS = SCRIPTS / "llama_factory"
TWO_RANKS = {"FORCE_TORCHRUN": "1", "NPROC_PER_NODE": "2"}


@pytest.mark.parametrize(
    ("launch", "dims", "waits"), [(TWO_RANKS, {"DP": 2}, {0: "dp_wait"}), ({}, {}, {})], ids=["torchrun", "one-process"]
)
def test_llamafactory(tmp_path, launch, dims, waits):
    env = own_environment("llamafactory", tmp_path) | {"PYTHONPATH": f"{PARTS}{os.pathsep}{SCRIPTS}"}
    prepared = run(["python", PARTS / "prepare.py"], tmp_path, OFFLINE | env)
    assert prepared.status == 0, prepared.stderr

    result = wrap_and_compare(tmp_path, ["llamafactory-cli", "train", "sft.yaml"], env | launch, loss=r"'loss': [^,]*")

    assert len(result.losses) == STEPS
    check_split(result, dims, waits)
