"""torchtitan's trainer, with the CPU as its accelerator."""

import pytest

from support.commands import SCRIPTS
from support.frameworks import check_split, own_environment, torchrun, wrap_and_compare

TENSOR = "--parallelism.tensor_parallel_degree=2 --training.global_batch_size=6"
PIPELINE = "--parallelism.pipeline_parallel_degree=2 --parallelism.pipeline_parallel_schedule=1F1B"
CASES = {
    "fsdp": ("--training.global_batch_size=12", {"DP": 2, "OP": 2}, {0: "op_wait"}),
    "tensor": (TENSOR, {"MP": 2}, {0: "sp_wait"}),
    "pipeline": (f"{PIPELINE} --training.local_batch_size=6", {"PP": 2, "VPP": 1}, {1: "pp_wait"}),
}


@pytest.mark.parametrize(("options", "dims", "waits"), CASES.values(), ids=CASES)
def test_torchtitan(tmp_path, options, dims, waits):
    command = [*torchrun(2), SCRIPTS / "torchtitan_job.py", *options.split()]

    result = wrap_and_compare(tmp_path, command, own_environment("torchtitan", tmp_path))

    check_split(result, dims, waits, recomputes=True)
