"""Every release must open the stored run of format 1, wherever it has been copied to. Never write that run again."""

import gzip
import json
import os
import shutil
from dataclasses import asdict

import fsspec
import pytest

from proflaunch import api
from proflaunch.analysis.summaries import RankSummary, Step
from proflaunch.cli.main import main
from proflaunch.runs.manifest import Manifest
from proflaunch.runs.nodes import Receipt, RunInfo
from proflaunch.runs.record import Capture, Group, RankRecord, to_json

from support.commands import ROOT, read_csv
from support.stored_run import FORMAT_1, TRACE, contents, copy_run, describe, edit_json

STORED = json.loads((FORMAT_1 / "summary.json").read_bytes())
COMMANDS = ("analyze", "compare", "collect", "timeline")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_run(tmp_path / "run")


def test_the_stored_run_matches_its_manifest():
    files = contents(FORMAT_1)
    manifest = json.loads(files.pop("manifest.json"))

    assert (manifest["format"], manifest["files"]) == (1, {name: describe(content) for name, content in files.items()})


@pytest.mark.parametrize("document", [Manifest, RunInfo, Receipt, RankRecord, Capture, Group, RankSummary, Step])
def test_every_stored_key_is_documented(document):
    page = (ROOT / "docs" / "run-folder.md").read_text()

    assert [key for key in document.__annotations__ if f"`{key}`" not in page] == []


@pytest.mark.parametrize("name", ["run", "my runs [a-z]*?/性能 (1)", os.fsdecode("性能".encode("gbk"))], ids=ascii)
def test_each_command_gives_the_stored_figures_under_any_name(run, capsys, name):
    moved = shutil.copytree(run, run.parent / "moved" / name)
    stored_row = read_csv(FORMAT_1 / "nd_real.csv")

    assert main(["analyze", str(moved), "--out", f"{moved} out", "--strict"]) == 0
    assert main(["compare", str(moved.parent), "--csv", "rows.csv", "--json", "rows.json", "--strict"]) == 0
    assert main(["timeline", str(moved), "--strict"]) == 0
    (moved / "nd_real.csv").unlink()
    assert main(["collect", str(moved), "--strict"]) == 0

    assert read_csv(f"{moved} out/nd_real.csv") == read_csv("rows.csv") == read_csv(moved / "nd_real.csv") == stored_row
    assert (api.analyze(moved).summary["mean"], api.analyze(moved).dims) == (STORED["mean"], STORED["dims"])
    with gzip.open("timeline.json.gz") as file:
        steps = [each["dur"] for each in json.load(file)["traceEvents"] if each.get("name") == "proflaunch::step#5"]
    stored_steps = [float(row["time"]) for row in read_csv(FORMAT_1 / "detail.csv") if row["step"].endswith("#5")]
    assert [us / 1000 for us in steps] == pytest.approx(stored_steps, abs=0.001)


@pytest.mark.parametrize("layout_changed", [False, True])
def test_a_newer_format_is_refused_and_left_as_it_is(run, capsys, layout_changed):
    edit_json(run / "manifest.json", lambda manifest: manifest.update(format=2, files="elsewhere"))
    if layout_changed:
        for file in [run / "run.json", *run.glob("rank_*/record.json")]:
            file.unlink()
    before = contents(run)

    for command in COMMANDS:
        assert main([command, "run"]) == 1
        assert "run has format 2, and this proflaunch reads up to 1. Upgrade it." in capsys.readouterr().err
    with pytest.raises(api.ProflaunchError, match="has format 2"):
        api.analyze(run)
    assert contents(run) == before


@pytest.mark.parametrize("command", [*COMMANDS, "trigger"])
def test_an_unfinished_run_of_a_newer_format_is_refused(run, capsys, command):
    (run / "manifest.json").unlink()
    edit_json(run / "run.json", lambda info: info.update(format=2, token=None))

    assert main([command, "run"]) == 1
    assert "run has format 2" in capsys.readouterr().err


def test_a_run_on_a_store_gives_the_stored_figures_from_its_summaries_and_from_its_traces(tmp_path, capsys):
    folder = f"/{tmp_path.name}/性能 [1]"
    fsspec.filesystem("memory").pipe({f"{folder}/{name}": content for name, content in contents(FORMAT_1).items()})

    for options in ([], ["--from-traces"]):
        assert main(["analyze", f"memory:/{folder}", "--json", "-", "--strict", *options]) == 0
        assert json.loads(capsys.readouterr().out)["mean"] == STORED["mean"]


def test_an_on_demand_run_is_read_through_its_finished_windows(run, capsys):
    edit_json(run / "run.json", lambda info: info["profile"].update(on_demand=True))
    assert main(["analyze", "run"]) == 1
    assert "proflaunch trigger run" in capsys.readouterr().err
    (run / "triggers").mkdir()
    for number in (1, 2, 3):
        copy_run(run / f"window_{number}")
        (run / f"triggers/{number}.accepted").touch()
    (run / "window_3/manifest.json").unlink()

    assert "window_2, of 3 triggered" in api.analyze(run).warnings[0].message
    assert main(["analyze", "run", "--strict"]) == 3
    assert "window_3 is unfinished" in capsys.readouterr().err
    assert main(["compare", "run", "--strict", "--json", "-"]) == 3
    assert [each["name"] for each in json.loads(capsys.readouterr().out)["runs"]] == [
        "window_1",
        "window_2",
        "window_3",
    ]
    assert main(["collect", "run"]) == 0
    assert "window_3, of 3 triggered" in api.analyze(run).warnings[0].message

    shutil.rmtree(run / "triggers")
    shutil.rmtree(run / "window_3")
    (run / "window_1/manifest.json").write_text("{")
    latest, damaged, lost = (each.message for each in api.analyze(run).warnings[:3])
    assert "window_2, of 3" in latest
    assert "window_1 cannot be read" in damaged
    assert "window_3 is not here" in lost


def test_a_trace_that_was_unpacked_is_still_read(run):
    (run / TRACE.format(0)).with_suffix("").write_bytes(gzip.decompress((run / TRACE.format(0)).read_bytes()))
    (run / TRACE.format(0)).unlink()

    assert main(["analyze", "run", "--strict", "--json", "summary.json"]) == 0
    assert json.loads((run.parent / "summary.json").read_text())["mean"] == STORED["mean"]


def test_collecting_from_another_machine_does_not_end_an_on_demand_run(run):
    edit_json(run / "run.json", lambda info: info["profile"].update(on_demand=True))
    shutil.rmtree(run / "nodes")
    (run / "manifest.json").unlink()
    copy_run(run / "window_1")

    assert main(["collect", "run"]) == 0
    assert not (run / "manifest.json").exists()


def test_collect_skips_an_attempt_that_has_no_ranks(run):
    edit_json(run / "nodes/node_0.json", lambda receipt: receipt["warnings"].update({"1": []}))
    (run / "rank_1/summary.json").unlink()

    assert main(["collect", "run", "--strict"]) == 0


def truncate(path):
    path.write_bytes(path.read_bytes()[:300])


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("rank_1", shutil.rmtree),
        ("rank_*/record.json", os.unlink),
        ("rank_1/record.json", truncate),
        (TRACE.format(1), os.unlink),
        (TRACE.format(1), truncate),
    ],
    ids=["a rank", "the records", "a record truncated", "a trace", "a trace truncated"],
)
def test_a_run_copied_in_part_is_never_reported_as_complete(run, capsys, command, pattern, damage):
    for path in list(run.glob(pattern)):
        damage(path)

    assert main([command, "run", "--strict"]) in (1, 3)
    assert "rank_1/" in capsys.readouterr().err


@pytest.mark.parametrize("damage", [os.unlink, truncate])
def test_collect_writes_a_lost_manifest_again(run, capsys, damage):
    damage(run / "manifest.json")

    assert main(["analyze", "run", "--strict"]) in (1, 3)
    assert "manifest.json" in capsys.readouterr().err
    assert main(["collect", "run", "--strict"]) == main(["analyze", "run", "--strict"]) == 0


def test_a_saved_record_reads_back_whole():
    record = RankRecord(3, groups=[Group("0", [0, 1, 2, 3], ['a "b"']), Group("1")], captures=[Capture(9, path="é")])

    assert json.loads(to_json(record)) == asdict(record)
    record.groups[1] = Group("1", [3])
    assert json.loads(to_json(record)) == asdict(record)
