"""An untrusted run or trace cannot reach outside its folder, and names in it are never executed or interpreted."""

import csv
import gzip
import io
import json
import os
import pty
import re
import stat
import subprocess
import time

import fsspec
import pytest

from proflaunch.analysis.summaries import summary_version
from proflaunch.cli.main import main
from proflaunch.runs.spool import Spool
from proflaunch.storage import drafts

from support.commands import PROFLAUNCH, ROOT, environment
from support.kineto import Trace
from support.stored_run import FORMAT_1, TRACE, contents, copy_run, edit_json, reseal

HOSTILE = "=1+1\x1b[2J[bold]</script><img src=x>"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_run(tmp_path / "run")


@pytest.fixture
def outside(tmp_path):
    """A folder outside the run with a valid trace, which collect would compress and then remove."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "trace.json").write_bytes(gzip.decompress((FORMAT_1 / TRACE.format(1)).read_bytes()))
    before = contents(folder)
    yield folder
    assert contents(folder) == before


@pytest.mark.parametrize("command", ["analyze", "compare", "timeline", "collect"])
@pytest.mark.parametrize("way", ["../../outside", "{}"])
def test_a_record_cannot_name_a_trace_outside_the_run(run, outside, capsys, command, way):
    path = f"{way.format(outside)}/trace.json"
    edit_json(run / "rank_1/record.json", lambda record: record["captures"][0].update(path=path))
    reseal(run, "rank_1/record.json")
    (run / "rank_1/summary.json").unlink()  # so that collect reads the trace again

    assert main([command, "run", "--strict"]) in (1, 3)
    assert "not a file within the run" in capsys.readouterr().err


@pytest.mark.parametrize(("index", "command"), [("manifest.json", "analyze"), ("nodes/node_0.json", "collect")])
@pytest.mark.parametrize("name", ["../outside/trace.json", "{}/trace.json", "a\0b"])
def test_a_list_of_files_cannot_name_one_outside_the_run(run, outside, capsys, index, command, name):
    edit_json(run / index, lambda content: content["files"].update({name.format(outside): {"size": 1, "sha256": ""}}))

    assert main([command, "run"]) == 1
    assert "not a file within the run" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["analyze", "compare", "timeline", "collect"])
@pytest.mark.parametrize(("name", "target"), [(TRACE.format(1), "trace.json"), ("nodes", "."), ("config.yaml", "new")])
def test_a_link_out_of_the_run_is_not_followed(run, outside, capsys, command, name, target):
    (run / name).rename(run.parent / "taken")
    (run / name).symlink_to(outside / target)

    assert main([command, "run"]) == 1
    assert f"{name} is a link that leads out of the run" in capsys.readouterr().err


def test_a_link_to_the_run_or_within_it_is_followed(run):
    (run / TRACE.format(1)).rename(run / "kept")
    (run / TRACE.format(1)).symlink_to("../kept")
    (run.parent / "latest").symlink_to(run)

    assert main(["analyze", "latest", "--strict"]) == 0


def test_a_pipe_in_a_run_is_not_waited_for(run, capsys):
    (run / "run.json").unlink()
    os.mkfifo(run / "run.json")

    assert main(["analyze", "run"]) == 1
    assert "run.json is not an ordinary file" in capsys.readouterr().err


def test_an_objects_name_cannot_lead_out_of_the_folder_that_it_is_fetched_to(tmp_path, outside, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    store, run = fsspec.filesystem("memory"), f"/{tmp_path.name}/run"
    store.pipe({f"{run}/{name}": content for name, content in contents(FORMAT_1).items() if "nodes/" not in name})
    store.pipe(f"{run}/rank_0/../../outside/trace.json", b"overwritten")

    assert main(["collect", f"memory:/{run}"]) == 1
    assert "which is outside it" in capsys.readouterr().err


def test_collect_removes_a_killed_writers_draft_and_no_other(run, monkeypatch):
    live = drafts.draft_name()
    killed = live.replace(f"-{os.getpid()}-", "-999999999-")
    monkeypatch.setattr("socket.gethostname", lambda: "another node")
    elsewhere, stale = (drafts.draft_name().replace(f"-{os.getpid()}-", "-999999999-") for _ in range(2))
    monkeypatch.undo()
    for name in (live, killed, elsewhere, stale):
        (run / "rank_1" / name).touch()
    os.utime(run / "rank_1" / stale, (0, time.time() - 2 * 3600))

    assert main(["collect", str(run), "--strict"]) == 0
    assert {path.name for path in run.rglob(".*")} == {live, elsewhere}


def test_a_spool_is_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        spool = Spool.create(str(tmp_path))
    finally:
        os.umask(before)

    assert stat.S_IMODE(spool.path.stat().st_mode) == 0o700


def test_another_users_spool_is_not_collected(tmp_path, monkeypatch, capsys):
    (tmp_path / "destination.json").write_text("{}")
    monkeypatch.setattr("os.getuid", lambda: tmp_path.stat().st_uid + 1)

    assert main(["collect", str(tmp_path)]) == 1
    assert "another user's spool" in capsys.readouterr().err


def test_nothing_is_unpickled_or_evaluated():
    unsafe = re.compile(
        r"(import|from) +(_?pickle|cloudpickle|dill|marshal|shelve|joblib)\b|pickle\.load|allow_pickle|read_pickle"
        r"|\b(torch|np|numpy)\.load\(|yaml\.(unsafe_load|full_load|load\((?!.*BaseLoader))|(?<![\w.])eval\("
    )

    assert [path.name for path in (ROOT / "launcher").rglob("*.py") if unsafe.search(path.read_text())] == []


def assert_stays_text(folder, printed):
    assert (HOSTILE.replace("\x1b", "?") in printed, "\x1b" in printed) == (True, False)
    tables = (csv.reader(io.StringIO(path.read_text())) for path in folder.glob("*.csv"))
    cells = {cell for table in tables for row in table for cell in row}
    assert any(HOSTILE in cell for cell in cells)
    assert [cell for cell in cells if cell.startswith(("=", "+", "@"))] == []
    page = (folder / "report.html").read_text()
    assert ("&lt;img src=x&gt;" in page, "<img src=x>" in page) == (True, False)


def test_the_names_in_a_trace_stay_text(tmp_path, capsys):
    trace = Trace(world_size=2, groups={"0": (HOSTILE, [0, 1])}).step(1, 1000, 100).kernel(HOSTILE, 1001, 1010, 9)
    trace.collective("allreduce", "0", 1005, 1040, 30).save(tmp_path / "trace.json")
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": {HOSTILE: "dp"}}))

    assert main(["analyze", str(tmp_path), "--rules", str(tmp_path / "rules.yaml"), "--out", str(tmp_path)]) == 0
    assert_stays_text(tmp_path, "".join(capsys.readouterr()))


def test_the_names_in_a_stored_summary_stay_text(run, capsys):
    def rename(summary):
        summary["steps"][0]["label"] = summary["structure"]["operators"][0][3] = HOSTILE
        summary["version"] = summary_version()
        row = ["operator", [HOSTILE, "other"], [summary["steps"][0]["number"]], [1], [1.0]]
        summary["causes"] = {"totals": [row, ["line", [HOSTILE, HOSTILE], *row[2:], [1.0], [1.0]]]}
        summary["warnings"].append({"code": HOSTILE, "message": HOSTILE})

    edit_json(run / "rank_0/summary.json", rename)
    reseal(run, "rank_0/summary.json")

    assert main(["collect", "run"]) == 0
    assert_stays_text(run, "".join(capsys.readouterr()))
    tables = ("detail.csv", "structure.csv", "operators.csv", "kernels.csv")
    assert all(f"'{HOSTILE}" in (run / name).read_text() for name in tables)


def on_a_terminal(*arguments, **settings):
    ours, theirs = pty.openpty()
    settings = environment(TERM="xterm", NO_COLOR="") | settings
    with subprocess.Popen([PROFLAUNCH, *arguments], stdout=theirs, stderr=theirs, env=settings):
        os.close(theirs)
        shown = b""
        try:
            while block := os.read(ours, 1 << 16):
                shown += block
        except OSError:  # the other end has closed
            os.close(ours)
    return shown


def test_output_is_styled_only_on_a_terminal_without_no_color():
    styled, plain = on_a_terminal("analyze", FORMAT_1), on_a_terminal("analyze", FORMAT_1, NO_COLOR="1")

    assert (b"\x1b[1mA profiled step takes" in styled, b"A profiled step takes" in plain, b"\x1b" in plain) == (
        True,
        True,
        False,
    )
