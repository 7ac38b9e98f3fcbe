"""megatron-core on the CPU, with tests/scripts/cuda_as_cpu.py in CUDA's place."""

import pytest

from support.commands import SCRIPTS
from support.frameworks import check_split, own_environment, torchrun, wrap_and_compare

PIPELINE = {"PP": 2, "VPP": 1}
CASES = {
    "ddp": ("", 2, {"DP": 2}, {0: "dp_wait"}),
    "sharded-fp16": ("--distributed-optimizer --fp16 --recompute", 2, {"DP": 2, "OP": 2}, {0: "op_wait"}),
    "tensor": ("--tp=2", 2, {"MP": 2}, {0: "mp_wait"}),
    "interleaved": ("--pp=2 --vpp=2 --late-rank=0", 2, PIPELINE | {"VPP": 2}, {1: "pp_wait"}),
    "experts": ("--ep=2", 2, {"DP": 2, "EP": 2}, {0: "ep_wait"}),
    "tensor-pipeline": ("--tp=2 --pp=2", 4, PIPELINE | {"MP": 2}, {0: "mp_wait", 3: "pp_wait"}),
}


@pytest.mark.parametrize(("options", "ranks", "dims", "waits"), CASES.values(), ids=CASES)
def test_megatron(tmp_path, options, ranks, dims, waits):
    command = [*torchrun(ranks), SCRIPTS / "megatron_job.py", *options.split()]

    result = wrap_and_compare(tmp_path, command, own_environment("megatron", tmp_path))

    assert result.losses[0].endswith(f"skipped {int('--fp16' in options)}")
    check_split(result, dims, waits, recomputes="--recompute" in options)
