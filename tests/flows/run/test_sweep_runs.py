"""Sweeps that really run. All but the manual's example wrap a shell, which starts no torch."""

import csv
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from proflaunch.cli.main import main
from proflaunch.flows.analyze.compare import find_runs
from proflaunch.flows.run.sweep_inputs import inputs_sha256
from proflaunch.runs.error_text import describe_error

from support.commands import PROFLAUNCH, environment, proflaunch, read_csv, wait_until
from support.manual import arguments_of, documented
from support.servers import BUCKET
from support.stored_run import FORMAT_1, edit_json

# Run 2 waits, the first time, and ends with 0 on a signal. Run 3 fails.
SHELL = (
    "echo {sweep.n} >> ran; trap 'exit 0' TERM; "
    "if [ {sweep.n} = 2 ] && [ ! -e paused ]; then touch paused; while :; do sleep 0.1; done; fi; [ {sweep.n} != 3 ]"
)


def sweep_of(*words):
    return ["wrap", "--multirun", "sweep.n=1,2,3", *words, "--", "sh", "-c", SHELL]


def statuses(folder):
    return {row["n"]: row["status"] for row in read_csv(folder / "sweep.csv")}


@pytest.mark.slow
def test_the_manuals_example_names_the_fastest_layout_at_one_batch(tmp_path):
    """On two ranks in place of four, which saves nine torch processes and makes tp=4 impossible too."""
    words = arguments_of(documented("proflaunch --nproc-per-node 4 --points"))
    words[words.index("--nproc-per-node") + 1] = "2"

    result = proflaunch(*words, "--length=8", "--layers=1", cwd=tmp_path)

    folder = tmp_path / "profiles" / "layouts"
    *ranked, third, fourth = read_csv(folder / "sweep.csv")
    assert (result.status, third["tp"], third["status"], fourth["status"]) == (1, "3", "impossible", "impossible")
    assert sorted((row["tp"], row["global_batch"]) for row in ranked) == [("1", "4"), ("2", "4")], result.stderr
    for row in ranked:
        unprofiled = [float(step["ms"]) for step in read_csv(folder / row["run"] / "steps.csv")[2:8]]
        assert float(row["samples_per_s"]) == pytest.approx(4 * len(unprofiled) / sum(unprofiled) * 1000, rel=0.01)
    assert ranked == sorted(ranked, key=lambda row: float(row["step_ms"]))
    assert f"the fastest is {ranked[0]['run']}," in result.stderr
    assert "2 of 4 runs have a row" in result.stderr and " -d 2 -b 4 --recompute off " in result.stderr
    assert "[batch_differs]" not in result.stderr
    written = (folder / "sweep.csv").read_bytes()
    assert (main(["collect", str(folder), "--strict"]), (folder / "sweep.csv").read_bytes()) == (0, written)


@pytest.mark.parametrize(
    ("number", "status", "name"),
    [(signal.SIGKILL, -9, []), (signal.SIGTERM, 143, ["output.name=s"])],
    ids=["killed", "terminated"],
)
def test_an_interrupted_sweep_fails_and_then_runs_only_what_is_left(tmp_path, number, status, name):
    command = [PROFLAUNCH, *sweep_of(*name, f"output.spool_dir={tmp_path}")]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), start_new_session=True) as first:
        try:
            wait_until((tmp_path / "paused").exists)
            if number == signal.SIGTERM:
                assert "still runs" in proflaunch(*command[1:], cwd=tmp_path).stderr
        finally:
            (os.killpg if number == signal.SIGKILL else os.kill)(first.pid, number)
    (folder,) = (tmp_path / "profiles").iterdir()
    assert (first.returncode, statuses(folder)["3"]) == (status, "not_run")

    again = proflaunch(*command[1:], cwd=tmp_path)

    assert (again.status, (tmp_path / "ran").read_text().split()) == (1, ["1", "2", "2", "3"]), again.stderr
    assert " s ago: 0_n-1. To start afresh" in again.stderr
    assert json.loads((folder / "2_n-3/run.json").read_bytes())["sweep_arguments"][-1].startswith("echo 3 ")
    assert statuses(folder) == {"1": "unmeasured", "2": "unmeasured", "3": "failed"}
    assert [os.path.basename(path) for path in find_runs([str(folder)])] == ["0_n-1", "1_n-2.r1", "2_n-3"]


def test_points_run_apart_and_another_command_cannot_join_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "profiles" / "s"

    assert [main(sweep_of("output.name=s", "--point", point)) for point in "2003"] == [1, 0, 0, 2]
    assert main(sweep_of("--point=0")) == main(sweep_of("output.name=s", "profile.active=1")) == 2
    assert "other values, keys or arguments" in capsys.readouterr().err
    main(["collect", str(folder)])

    assert (tmp_path / "ran").read_text().split() == ["3", "1"]
    assert statuses(folder) == {"1": "unmeasured", "3": "failed", "2": "not_run"}
    assert "[sweep_unfinished]" in capsys.readouterr().err


def test_a_log_that_nobody_reads_does_not_block_the_end_of_a_sweep(tmp_path):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    os.write(writing, b"x" * 4096)
    command = [
        PROFLAUNCH,
        "wrap",
        "--multirun",
        "sweep.n=0,7",
        "profile.enabled=false",
        "--",
        "sh",
        "-c",
        "exit {sweep.n}",
    ]
    try:
        assert subprocess.run(command, cwd=tmp_path, stderr=writing, timeout=60).returncode == 7
    finally:
        os.close(reading)
        os.close(writing)


@pytest.mark.parametrize(
    ("status", "errors", "expected", "cause"),
    [
        (
            1,
            [RuntimeError("Connection closed by peer"), RuntimeError("NPU out of memory. Tried")],
            "out_of_memory",
            "NPU",
        ),
        (1, [MemoryError(), None], "out_of_memory", "MemoryError"),
        (1, [None, ValueError("bad mesh\nmore")], "failed", "it ended; ValueError: bad mesh"),
        (137, [None, None], "failed", "the host is out of memory"),
    ],
)
def test_collect_ranks_stored_runs_and_gives_the_cause_of_a_failure(tmp_path, capsys, status, errors, expected, cause):
    def fail(receipt):
        receipt["end"].update(status=status, reason="it ended")
        for record, error in zip(receipt["records"], errors, strict=True):
            record["error"] = describe_error(error)

    runs = [{"name": name, "values": {"sweep.n": name}} for name in "01"]
    (tmp_path / "sweep.json").write_text(json.dumps({"runs": runs, "settings_sha256": "", "script_sha256": ""}))
    for name in "01":
        shutil.copytree(FORMAT_1, tmp_path / name)
    edit_json(tmp_path / "0/nodes/node_0.json", fail)

    assert main(["collect", str(tmp_path)]) == 0

    first, last = read_csv(tmp_path / "sweep.csv")
    assert float(first["step_ms"]) == json.loads((FORMAT_1 / "summary.json").read_bytes())["unprofiled_step_ms"]
    assert (last["n"], last["status"], cause in last["cause"]) == ("0", expected, True)
    assert (len(read_csv(tmp_path / "nd_real.csv")), "ND" in capsys.readouterr().err) == (1, False)


@pytest.mark.slow
def test_two_nodes_go_on_together_with_a_sweep_in_s3(tmp_path, s3):
    # A rank that waits for its peer, as one of a real job does.
    (tmp_path / "rank.py").write_text(
        "import pathlib, sys, time\n"
        "with open('ran', 'a') as file: file.write(sys.argv[1] + ' ')\n"
        "while pathlib.Path('ran').read_text().count(sys.argv[1]) % 2: time.sleep(0.05)\n"
        "sys.exit(sys.argv[1] == '3')"
    )

    def on_node(node, *words):
        keys = ["sweep.n=2,3", f"output.dir=s3://{BUCKET}/sweeps", "output.name=s", "--nnodes=2"]
        rank = [f"RANK={node}", "LOCAL_RANK=0", "WORLD_SIZE=2", "TORCHELASTIC_RUN_ID=x", sys.executable, "rank.py"]
        wrap = ["wrap", "--multirun", *keys, f"--node-rank={node}", *words, "--", *rank, "{sweep.n}"]
        return proflaunch(*wrap, cwd=tmp_path, env=s3.env)

    def on_both_nodes(*words):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda node: on_node(node, *words), (0, 1)))

    on_both_nodes("--point=0")

    first, second = on_both_nodes()

    assert sorted((tmp_path / "ran").read_text().split()) == ["2", "2", "3", "3"], first.stderr
    assert "[sweep_changed]" not in first.stderr + second.stderr
    assert (first.status, second.status, "the ranking is in" in second.stderr) == (1, 1, False)
    rows = csv.DictReader(s3.fs.cat_file(f"{BUCKET}/sweeps/s/sweep.csv").decode().splitlines())
    assert [row["status"] for row in rows] == ["unmeasured", "failed"]


def test_a_rank_that_runs_out_of_memory_is_ranked_with_that_cause(tmp_path):
    rank = ["RANK=0", "LOCAL_RANK=0", "TORCHELASTIC_RUN_ID=x", sys.executable, "-c", "bytearray({sweep.n})"]

    result = proflaunch("wrap", "--multirun", f"sweep.n={2**62}", "output.name=s", "--", *rank, cwd=tmp_path)

    (row,) = read_csv(tmp_path / "profiles/s/sweep.csv")
    assert (result.status, row["status"], row["cause"]) == (1, "out_of_memory", "MemoryError")


@pytest.mark.parametrize(
    "words", [["-m", "pkg.train"], ["--cfg=pkg/c"], ["--cfg", "pkg/c"], ["sh", "-c", "python pkg/train.py; true"]]
)
def test_an_edit_of_what_any_run_names_makes_another_sweep(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pkg").mkdir()
    sums = []
    for text in "112":
        for name in ("train.py", "c"):
            (tmp_path / "pkg" / name).write_text(text)
        sums.append(inputs_sha256([["first"], words]))

    assert sums[0] == sums[1] != sums[2]


def test_compare_gives_the_arguments_in_which_a_sweeps_runs_differ(tmp_path, capsys):
    for name in "01":
        shutil.copytree(FORMAT_1, tmp_path / name)
        edit_json(tmp_path / name / "run.json", lambda info, n=name: info.update(sweep_arguments=["t.py", "--tp", n]))

    main(["compare", str(tmp_path / "0"), str(tmp_path / "1")])

    assert "--tp 1 in place of --tp 0" in capsys.readouterr().out
