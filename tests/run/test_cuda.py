"""Capture on a CUDA device. Skipped where there is none."""

import pytest

from proflaunch.launch.devices import visible_accelerators

from support.commands import EXAMPLES, profile

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


def needs(gpus):
    return pytest.mark.skipif(visible_accelerators() < gpus, reason=f"needs {gpus} CUDA devices")


@needs(1)
@pytest.mark.parametrize("example", ["ddp.py", "fsdp.py"])
def test_steps_are_split_on_the_devices_clock(tmp_path, example):
    result = profile(tmp_path, EXAMPLES / example, "+profile=cuda")

    mean = result.summary["mean"]
    assert (result.summary["clock"], result.summary["steps"]) == ("device", [9, 10, 11])
    assert min(mean["comp_fw"], mean["comp_bw"], mean["comp_opt"]) > 0
    assert (mean["comp_rec"] > 0) == (example == "fsdp.py")


@needs(2)
@pytest.mark.timing
@pytest.mark.parametrize(("example", "column"), [("ddp.py", "dp_wait"), ("pipeline.py", "pp_wait")])
def test_a_late_peer_is_exposed_communication(tmp_path, example, column):
    result = profile(tmp_path, EXAMPLES / example, "+profile=cuda", ranks=2, args=["--slow-rank=0"])

    assert result.detail(1)[-1][column] == pytest.approx(300, rel=0.2)
