"""`proflaunch compare` on runs whose steps have planted lengths."""

import json
import os
import subprocess

import pytest

from proflaunch.cli.main import main

from support.commands import PROFLAUNCH, read_csv
from support.kineto import Trace


def make_run(folder, *step_ms):
    trace, start = Trace(), 0
    for number, ms in enumerate(step_ms):
        trace.step(number, start, ms * 1000).kernel("gemm", start + 1, start + 10, ms * 1000 - 2000)
        start += ms * 1000
    trace.save(folder / "rank0.json")
    return str(folder)


@pytest.mark.parametrize(
    ("after", "status", "message"),
    [
        ((120, 121, 119), 1, "after is over the limit of 5%"),
        ((103, 104, 102), 0, ""),
        ((80, 81, 79), 0, ""),
        ((90, 135, 105), 0, "[limit_undecided]"),
        ((200, 205, 300), 1, "after is over the limit of 5%"),
        ((120,), 1, "[spread_unknown]"),
    ],
)
def test_the_gate_fails_on_a_slowdown_beyond_both_limit_and_noise(tmp_path, capsys, after, status, message):
    runs = make_run(tmp_path / "before", 100, 101, 99), make_run(tmp_path / "after", *after)

    assert main(["compare", *runs, "--max-slowdown", "5%"]) == status
    assert message in capsys.readouterr().err
    assert main(["compare", *runs]) == 0


def test_the_table_gives_spread_and_change_part_by_part(tmp_path, capsys):
    runs = make_run(tmp_path / "a", 100, 101, 99), make_run(tmp_path / "b", 120, 121, 119)

    main(["compare", *runs])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    main(["compare", *runs, "--json", "-"])
    change = json.loads(capsys.readouterr().out)["runs"][1]["changes"]["time"]

    assert "profiled step 100.0 +-1.0 120.0 +-1.0 +20.0 (+20.0%)" in lines
    assert lines[0] == "A step goes from 100.0 ms to 120.0 ms in the profiled steps: 20.0% more time."
    assert "device idle 2.0 +-0.0 2.0 +-0.0" in lines
    main(["compare", runs[0], make_run(tmp_path / "c", 90, 135, 105)])
    assert "+10.0 (noise)" in capsys.readouterr().out
    assert change["noise_ms"] == pytest.approx(2.776 * (2 / 3) ** 0.5, rel=0.01)  # t at 4 degrees of freedom


def test_an_unreadable_run_is_left_out_and_fails_the_gate(tmp_path, capsys):
    runs = [make_run(tmp_path / "a", 100, 100), str(tmp_path / "gone"), make_run(tmp_path / "c", 50, 50)]
    dims = ["--dims=DP=1,TP=1", "--dims=DP=2,TP=1", "--dims=DP=1,TP=4"]

    assert main(["compare", *runs, *dims, "--csv", str(tmp_path / "nd.csv"), "--strict"]) == 3
    assert "[run_left_out]" in capsys.readouterr().err
    assert [(row["MP"], row["time"]) for row in read_csv(tmp_path / "nd.csv")] == [("1", "100.000"), ("4", "50.000")]
    assert main(["compare", *runs, "--max-slowdown=5%"]) == 1


@pytest.mark.parametrize("option", ["--max-slowdown=1.05", "--recompute", "--dims=DP=1 --dims=DP=2 --dims=DP=4"])
def test_wrong_usage_names_the_option(tmp_path, capsys, option):
    assert main(["compare", str(tmp_path), str(tmp_path), *option.split()]) == 2
    assert option.partition("=")[0] in capsys.readouterr().err


def test_an_output_never_replaces_a_trace(tmp_path):
    runs = make_run(tmp_path / "a", 100, 100), make_run(tmp_path / "b", 100, 100)
    trace = tmp_path / "a" / "rank0.json"
    before = trace.read_bytes()

    assert main(["compare", "--json", str(trace), *runs]) == 2
    assert trace.read_bytes() == before


def test_the_files_are_written_even_if_nothing_reads_the_table(tmp_path):
    runs = make_run(tmp_path / "a", 100, 100), make_run(tmp_path / "b", 50, 50)
    reading, writing = os.pipe()
    os.close(reading)

    subprocess.run([PROFLAUNCH, "compare", *runs, "--json", tmp_path / "c.json"], stdout=writing, check=False)

    os.close(writing)
    assert len(json.loads((tmp_path / "c.json").read_text())["runs"]) == 2
