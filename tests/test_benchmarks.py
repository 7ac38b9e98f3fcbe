"""Runs each benchmark script at a tiny size, so that none breaks unnoticed. Speed is not checked."""

import sys

import pytest

from support.commands import ROOT, proflaunch, run
from support.nodes import add_rank, made_up_spool
from support.stored_run import FORMAT_1, TRACE

pytestmark = pytest.mark.slow

BENCHMARKS = ROOT / "scripts" / "benchmarks"


def count_figures(script, *arguments):
    """Runs the script, and returns how many figures it compared with a target."""
    result = run([sys.executable, BENCHMARKS / script, *arguments])
    assert result.status == 0, result.stderr
    return result.stdout.count(" target ")


def test_every_script_has_a_test():
    used_by_the_others = {"bare_decode", "big_traces", "large_runs", "measure", "timed_loop", "watched_loop"}
    scripts = {path.stem for path in BENCHMARKS.glob("*.py")} - used_by_the_others

    assert {name for name in scripts if f"test_{name}" not in globals()} == set()


def test_analysis_speed():
    seed = FORMAT_1 / TRACE.format(0)

    assert count_figures("analysis_speed.py", "--megabytes=1", "--repeats=1", "--host-seed", seed) == 11


@pytest.mark.parametrize("columns", [[], ["--narrow"]], ids=["wide", "narrow"])
def test_ascend(columns):
    assert count_figures("ascend.py", "--repeats=1", "rows", "--rows=400", *columns) == 1


def test_cluster_scale(tmp_path):
    """The seed is made up, since recording one on four ranks takes 40 s of CPU. The script starts its own S3 server."""
    spool = made_up_spool(tmp_path / "spool", tmp_path)
    for rank in range(4):
        add_rank(spool, rank, 4)
    assert proflaunch("collect", spool.path).status == 0

    assert count_figures("cluster_scale.py", "--seed", tmp_path / "run", "--ranks=8", "--megabytes=1") == 11


def test_overhead():
    """Runs only one of the measurements, since each pair of jobs takes 20 s of CPU or more."""
    assert count_figures("overhead.py", "--rounds=1", "--steps=200", "--only=outside") == 1


def test_watching():
    sizes = ["--steps=200", "--day=200", "--ranks=16"]

    assert count_figures("watching.py", *sizes, "--only", "memory", "merge") == 3
