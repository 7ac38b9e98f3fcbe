"""Tests the findings of real jobs with planted faults."""

import subprocess
import sys

import pytest

from support.commands import EXAMPLES, SCRIPTS, SHORT_WINDOW, profile

pytestmark = pytest.mark.slow
TINY = ("--steps=6", "--width=64", "--length=8", "--layers=1")
STRAGGLER_KINDS = {"slow_rank", "stage_imbalance", "uneven_work"}


@pytest.mark.timing
@pytest.mark.parametrize("late", [pytest.param(0, marks=pytest.mark.variant), 3])
def test_the_late_rank_of_dp_x_tp_is_the_first_finding(tmp_path, late):
    result = profile(
        tmp_path, EXAMPLES / "tensor_parallel.py", *SHORT_WINDOW, ranks=4, args=[*TINY, f"--slow-rank={late}"]
    )

    first = result.summary["findings"][0]
    assert (first["kind"], first["ranks"], first["cost_ms"]) == ("slow_rank", [late], pytest.approx(300, rel=0.2))
    assert f"Rank {late} is slow in host time" in result.stderr


@pytest.mark.timing
def test_a_slow_data_loader_is_found(tmp_path):
    first = profile(tmp_path, SCRIPTS / "loops.py", *SHORT_WINDOW, args=["slow_loader"]).summary["findings"][0]

    assert (first["kind"], first["cost_ms"]) == ("input_bound", pytest.approx(100, rel=0.2))


@pytest.mark.timing
def test_a_heavy_pipeline_stage_is_found(tmp_path):
    args = ["--steps=6", "--layers=6", "--width=192", "--first-stage-layers=1"]

    findings = profile(tmp_path, EXAMPLES / "pipeline.py", *SHORT_WINDOW, ranks=2, args=args).summary["findings"]

    assert [(each["kind"], each["ranks"]) for each in findings if each["kind"] in STRAGGLER_KINDS] == [
        ("stage_imbalance", [1])
    ]


def test_no_straggler_is_reported_on_a_busy_machine(tmp_path):
    neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        result = profile(tmp_path, EXAMPLES / "ddp.py", ranks=2, args=["--steps=12"])
    finally:
        neighbour.kill()
        neighbour.wait()

    assert not STRAGGLER_KINDS & {finding["kind"] for finding in result.summary["findings"]}
