"""The Python interface."""

import json

import pytest

from proflaunch.analysis.options import Options
from proflaunch.api import Analysis, ProflaunchError, analyze
from proflaunch.cli.main import main
from proflaunch.flows.analyze.paths import analyze_paths

from support.commands import read_csv
from support.kineto import Trace
from support.nodes import add_rank, made_up_spool
from support.stored_run import FORMAT_1


def test_the_summary_and_its_tables(tmp_path, capsys):
    trace = Trace(groups={"0": ("mesh_dp", [0, 1])}, world_size=2).step(1, 1000, 1000).step(2, 2000, 3000)
    trace.kernel("gemm", 1000, 1000, 400).collective("allreduce", "0", 2000, 2000, 500)

    result = analyze(trace.save(tmp_path / "t.json"), dims={"dp": 2, "TP": 1}, steps=[2])
    result.save(tmp_path / "out")

    assert (result.dims, result.mean["time"], result.mean["dp_wait"]) == ({"DP": 2, "MP": 1}, 3, 0.5)
    assert [(row["rank"], row["step"], row["time"]) for row in result.detail] == [
        (0, "ProfilerStep#1", 1.0),
        (0, "ProfilerStep#2", 3.0),
    ]
    assert ([row["column"] for row in result.communication], result.structure) == (["dp_wait"], [])
    assert result.summary == json.loads((tmp_path / "out/summary.json").read_text())
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["=kernel", "+kernel", "-kernel", "@kernel"])
def test_only_the_csv_quotes_a_name_that_starts_like_a_formula(tmp_path, name):
    job = analyze_paths([str(FORMAT_1)], Options())
    job.ranks[0].structure.operators[0].name = name

    result = Analysis(job, [str(FORMAT_1)])
    result.save(tmp_path / "out")

    assert result.operators[0]["name"] == name
    assert read_csv(tmp_path / "out/operators.csv")[0]["name"] == f"'{name}"


def test_a_stored_run_is_not_saved_over(tmp_path):
    add_rank(spool := made_up_spool(tmp_path / "spool", tmp_path), 0, 1)
    main(["collect", str(spool.path)])
    result = analyze(tmp_path / "run", steps="9", dims="MB=2")

    with pytest.raises(ProflaunchError, match="never changed"):
        result.save(tmp_path / "run")


def test_bad_input_raises_our_error(tmp_path):
    with pytest.raises(ProflaunchError, match="no such file"):
        analyze(tmp_path / "absent")
    with pytest.raises(ProflaunchError, match="the dimensions are"):
        analyze(tmp_path, dims={"XP": 1})
