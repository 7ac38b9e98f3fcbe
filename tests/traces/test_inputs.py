"""The inputs that `analyze` accepts: files, folders, globs and URLs, in the layouts that other tools write."""

import gzip
import json
import zipfile

import pytest

from proflaunch.cli.main import main

from support.kineto import Trace


def trace(rank=None, first_step=1, pid=None, start=1000, world_size=2):
    made = Trace(rank, world_size, pid=pid or 100 + (rank or 0))
    return made.step(first_step, start, 100).kernel("gemm", start + 1, start + 10, 40)


@pytest.fixture
def analyze(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = main(["analyze", *map(str, arguments), "--json", "-"])
        out, err = capsys.readouterr()
        return status, json.loads(out or "null"), err

    return call


def ranks_of(summary):
    return [rank["rank"] for rank in summary["ranks"]]


@pytest.mark.parametrize(
    "layout",
    [
        "rank_{}/host_77.1700000000.pt.trace.json",
        "torch_profile/rank-{}.json",
        "iteration_10/rank{}_trace.json",
        "profile_{}.json",
        "worker{}.1623212756351.pt.trace.json",
    ],
)
def test_the_rank_is_found_in_each_tools_names(tmp_path, analyze, layout):
    for rank in (3, 12):
        trace(pid=rank).save(tmp_path / "out" / layout.format(rank))
    (tmp_path / "out/config.json").write_text('{"hidden_size": 8}')

    status, summary, err = analyze("out")

    assert (status, ranks_of(summary), "config.json" in err) == (0, [3, 12], False)


def test_the_rank_inside_a_trace_overrides_its_file_name(tmp_path, analyze):
    assert ranks_of(analyze(trace(rank=1).save(tmp_path / "rank0.json"))[1]) == [1]


def test_globs_gzip_and_urls(tmp_path, analyze):
    (tmp_path / "a [0].json.gz").write_bytes(gzip.compress(trace(0).text()))
    (tmp_path / "a1.json").write_bytes(gzip.compress(trace(1).text()))
    with zipfile.ZipFile(tmp_path / "traces.zip", "w") as archive:
        archive.write(tmp_path / "a1.json", "inner/a1.json")

    assert ranks_of(analyze("a*")[1]) == ranks_of(analyze("a [0].json.gz", "a1.json", "a1.json")[1]) == [0, 1]
    assert ranks_of(analyze(f"zip://inner::file://{tmp_path}/traces.zip")[1]) == [1]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("members.json.gz", lambda text: gzip.compress(text[:99]) + gzip.compress(text[99:])),
        ("padded.json.gz", lambda text: gzip.compress(text) + bytes(512)),
        ("unpacked.json.gz", bytes),
        ("packed.json", gzip.compress),
        ("WINDOWS.JSON", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n"),
    ],
)
def test_a_trace_saved_again_gives_the_same_result(tmp_path, analyze, name, save):
    (tmp_path / "性能 [1]").mkdir()
    (tmp_path / "性能 [1]" / name).write_bytes(save(trace(0).text(indent=4, sort_keys=True)))

    assert analyze("性能 [1]") == analyze("性能 [1]/*") == analyze(trace(0).save(tmp_path / "clean.json"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(trace(1).text().decode().encode("utf-16"), "UTF-16"), (gzip.compress(gzip.compress(trace(1).text())), "twice")],
    ids=["PowerShell", "gzipped twice"],
)
def test_a_trace_in_an_unsupported_encoding_is_reported(tmp_path, analyze, content, cause):
    trace(0).save(tmp_path / "rank0.json")
    (tmp_path / "rank1.json").write_bytes(content)

    status, _, err = analyze(".", "--strict")

    assert (status, "rank1.json" in err, cause in err) == (3, True, True)


@pytest.mark.parametrize("name", ["layer.1e400", f"call send group=0 seq=1 bytes={'9' * 30} site=0 peer=1"])
def test_a_proflaunch_range_with_a_damaged_number_is_reported(tmp_path, analyze, name):
    status, _, err = analyze(trace(0).annotation(f"proflaunch::{name}", 1001, 5).save(tmp_path / "t.json"))

    assert (status, f"its range 'proflaunch::{name[:9]}" in err) == (1, True)


def test_cycles_of_one_rank_are_more_steps(tmp_path, analyze):
    trace(0).save(tmp_path / "first.json")
    trace(0, first_step=5, start=9000).save(tmp_path / "second.json")

    assert analyze(".")[1]["steps"] == [1, 5]


@pytest.mark.parametrize(
    "other",
    [trace(0, first_step=5, pid=7), trace(0, start=9000), trace(1, world_size=8), trace(1, start=10**9)],
    ids=["another process", "the same step", "another size", "much later"],
)
def test_two_runs_in_one_folder_are_refused_with_the_list(tmp_path, analyze, other):
    trace(0).save(tmp_path / "one.json")
    other.save(tmp_path / "other.json")

    status, _, err = analyze(".")

    assert (status, "one.json" in err, "other.json" in err) == (1, True, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [("rank1.json.gz", gzip.compress(trace(1).text())[:-30]), ("rank1.json.tmp", trace(1).text()[:200])],
    ids=["gzip", "tmp"],
)
def test_one_cut_off_rank_does_not_lose_the_others(tmp_path, analyze, name, content):
    trace(0).save(tmp_path / "rank0.json")
    (tmp_path / name).write_bytes(content)

    status, summary, err = analyze(".")

    assert (status, ranks_of(summary), f"{name}: it is cut off" in err) == (0, [0], True)
    assert analyze(".", "--strict")[0] == 3


def test_dims_are_the_columns_in_their_order(tmp_path, analyze):
    analyze(trace(0).save(tmp_path / "t.json"), "--dims", " tp=1, dp=02,,MP=1", "--csv", "new/real.csv")

    assert (tmp_path / "new/real.csv").read_bytes().startswith(b"MP,DP,time,comp,")


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        (["absent"], 1, "absent: no such file"),
        (["empty"], 1, "no profiler trace was found in empty"),
        (["notes.json"], 1, "notes.json: it is not a profiler trace"),
        (["t.json", "--dims", "DP"], 2, "as in DP=4"),
        (["t.json", "--dims", "XP=2"], 2, "the dimensions are"),
        (["t.json", "--steps", "x"], 2, "neither a number nor a range"),
        (["t.json", "--detial", "d.csv"], 2, "Did you mean --detail?"),
        (["t.json", "--csv", "t.json/x.csv"], 1, "cannot write"),
        (["t.json", "--rules", "rules.yaml"], 2, "the axis xp is not one of"),
    ],
)
def test_bad_input_gets_a_message(tmp_path, analyze, arguments, status, advice):
    trace(0).save(tmp_path / "t.json")
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.json").write_text("{}")
    (tmp_path / "rules.yaml").write_text("groups: {a: xp}")

    found, _, err = analyze(*arguments)

    assert (found, advice in err) == (status, True), err
