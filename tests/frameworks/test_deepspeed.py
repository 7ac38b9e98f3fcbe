"""DeepSpeed on its own CPU accelerator, started by its own launcher."""

import pytest

from support.commands import ROOT, SCRIPTS, free_port
from support.frameworks import check_split, own_environment, wrap_and_compare

SHARDED = {"DP": 2, "OP": 2}
CASES = {
    "zero0": ("plain", {"DP": 2}, {0: "dp_wait"}),
    "zero1": ("plain --stage=1", SHARDED, {0: "op_wait"}),
    "zero2": ("plain --stage=2", SHARDED, {0: "op_wait"}),
    "zero2-fp16": ("fp16 --stage=2", SHARDED, {0: "op_wait"}),
    "zero3": ("plain --stage=3", SHARDED, {0: "op_wait"}),
    "experts": ("experts --stage=2", SHARDED | {"EP": 2}, {0: "ep_wait"}),
    "pipeline": ("pipeline", {"PP": 2, "VPP": 1}, {1: "pp_wait"}),
}


@pytest.mark.parametrize(("options", "dims", "waits"), CASES.values(), ids=CASES)
def test_deepspeed(tmp_path, options, dims, waits):
    # With no hostfile it starts its ranks on 127.0.0.1. It compiles an operator once, which takes a minute or two.
    env = {"DS_ACCELERATOR": "cpu", "TORCH_EXTENSIONS_DIR": str(ROOT / ".cache" / "frameworks" / "extensions")}
    launcher = ["deepspeed", f"--hostfile={tmp_path / 'none'}", "--num_gpus=2", f"--master_port={free_port()}"]
    command = [*launcher, SCRIPTS / "deepspeed_job.py", *options.split()]

    result = wrap_and_compare(tmp_path, command, own_environment("deepspeed", tmp_path) | env)

    assert result.losses[0].endswith(f"skipped {int('fp16' in options)}")
    check_split(result, dims, waits)
