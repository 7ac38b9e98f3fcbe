"""Runs whose rank summaries are of another version, or whose traces are gone."""

import json
import shutil

import fsspec
import pytest

from proflaunch import api
from proflaunch.analysis.summaries import SUMMARY_VERSIONS, summary_version
from proflaunch.cli.main import main

from support.stored_run import FORMAT_1, TRACE, contents, copy_run, edit_json, reseal

MEAN = json.loads((FORMAT_1 / "summary.json").read_bytes())["mean"]
NEXT = summary_version() + 1
MARK = {"code": "from_the_summary", "message": "only the stored summary has this."}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The stored run, in which a warning shows whether rank 1's stored summary was used."""
    monkeypatch.chdir(tmp_path)
    run = copy_run(tmp_path / "run")
    edit_summary(run, 1, warnings=[MARK])
    return run


@pytest.fixture(params=["local", "remote"])
def place(request, tmp_path):
    """Returns the path of a folder, or of its copy in a store."""

    def upload(folder):
        files = {f"/{tmp_path.name}/run/{name}": content for name, content in contents(folder).items()}
        fsspec.filesystem("memory").pipe(files)
        return f"memory://{tmp_path.name}/run"

    return upload if request.param == "remote" else str


@pytest.fixture
def later_release(monkeypatch):
    monkeypatch.setitem(SUMMARY_VERSIONS, NEXT, "the kernel table")


def edit_summary(run, rank, **changes):
    edit_json(run / f"rank_{rank}/summary.json", lambda summary: summary.update(changes))
    reseal(run, f"rank_{rank}/summary.json")


def remove_traces(run, ranks=(0, 1)):
    for rank in ranks:
        (run / TRACE.format(rank)).unlink()


def read_json(path, name):
    with fsspec.open(f"{path}/{name}") as file:
        return json.load(file)


def by_code(summary):
    return {notice["code"]: notice for notice in summary["warnings"]}


def analyzed(path):
    return api.analyze(path).summary


def collected(path):
    assert main(["collect", path]) == 0
    return read_json(path, "summary.json")


each_reader = pytest.mark.parametrize("read", [analyzed, collected])


def test_the_packages_version_does_not_decide_whether_summaries_are_used(run, place):
    edit_summary(run, 0, version=summary_version())
    edit_summary(run, 1, version=summary_version())
    edit_json(run / "manifest.json", lambda manifest: manifest["versions"].update(proflaunch="0.0.1"))
    path = place(run)

    assert MARK["code"] in by_code(analyzed(path))
    assert MARK["code"] not in by_code(api.analyze(path, from_traces=True).summary)


@each_reader
def test_older_summaries_are_made_again_from_the_traces(run, place, later_release, read):
    summary = read(place(run))

    assert summary["mean"] == MEAN
    assert not by_code(summary).keys() & {MARK["code"], "summary_outdated", "run_incomplete"}


@each_reader
@pytest.mark.parametrize(("ranks", "named"), [((0, 1), "ranks 0"), ((1,), "rank 1:")])
def test_without_traces_the_warning_names_what_older_summaries_lack(run, place, later_release, read, ranks, named):
    remove_traces(run, ranks)

    summary = read(place(run))

    warnings = by_code(summary)
    assert (summary["mean"], warnings["summary_outdated"]["partial"]) == (MEAN, True)
    assert warnings["summary_outdated"]["message"].startswith(named)
    assert "the kernel table" in warnings["summary_outdated"]["message"]
    assert warnings.keys() >= {MARK["code"], "run_incomplete"}


def test_a_version_that_adds_nothing_gives_a_warning_that_is_not_partial(run, monkeypatch):
    monkeypatch.setitem(SUMMARY_VERSIONS, NEXT, "")
    edit_summary(run, 1, version=NEXT - 1)
    remove_traces(run, [1])

    assert by_code(analyzed(run))["summary_outdated"]["partial"] is False


@pytest.mark.parametrize("harm", ["traces removed", "traces zeroed", "records removed"])
def test_current_summaries_replace_lost_traces(run, place, harm):
    for rank in (0, 1):
        edit_summary(run, rank, version=summary_version())
        file = run / (f"rank_{rank}/record.json" if harm == "records removed" else TRACE.format(rank))
        if harm == "traces zeroed":
            file.write_bytes(bytes(file.stat().st_size))
        else:
            file.unlink()

    summary = analyzed(place(run))

    assert (summary["mean"], "summary_outdated" in by_code(summary)) == (MEAN, False)


def test_compare_a_parent_folder_and_a_window_use_stored_summaries(run, later_release, capsys):
    remove_traces(run)
    shutil.copytree(run, "parent/run")
    shutil.copytree(run, "on_demand/window_1")
    shutil.copy(run / "run.json", "on_demand")
    edit_json(run.parent / "on_demand/run.json", lambda info: info["profile"].update(on_demand=True))

    assert analyzed("parent")["mean"] == analyzed("on_demand")["mean"] == MEAN
    assert main(["compare", "run", "--strict"]) == 3
    assert "[summary_outdated]" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["run", "--dims=DP=1,MP=2"], ["run", "--from-traces"], ["run/rank_0"]])
def test_stored_summaries_do_not_replace_traces_that_are_needed(run, arguments):
    remove_traces(run)

    assert main(["analyze", *arguments]) == 1


def test_a_damaged_summary_does_not_cost_the_other_ranks(run):
    edit_summary(run, 1, steps="none")
    remove_traces(run, [1])

    assert [rank["rank"] for rank in analyzed(run)["ranks"]] == [0]


@each_reader
@pytest.mark.parametrize("changes", [{}, {"steps": "in another form"}], ids=["readable", "unreadable"])
@pytest.mark.parametrize("has_trace", [True, False])
def test_a_newer_summary_is_never_used_silently(run, place, read, changes, has_trace):
    edit_summary(run, 1, version=NEXT, **changes)
    if not has_trace:
        remove_traces(run, [1])

    summary = read(place(run))

    warnings = by_code(summary)
    assert len(summary["ranks"]) == (1 if changes and not has_trace else 2)
    if has_trace:
        assert not warnings.keys() & {MARK["code"], "summary_outdated"}
    else:
        assert warnings["summary_outdated"]["partial"]
        assert "Upgrade proflaunch" in warnings["summary_outdated"]["message"]


def test_a_merge_of_mixed_versions_reads_only_the_outdated_ranks_traces(run, later_release):
    edit_summary(run, 1, version=NEXT)
    before = contents(run / "rank_0")

    warnings = by_code(collected("run"))

    assert (MARK["code"] in warnings, "summary_outdated" in warnings) == (True, False)
    assert contents(run / "rank_0") == before


def test_the_manifest_does_not_keep_the_warning(run, later_release):
    remove_traces(run)

    assert "summary_outdated" in by_code(collected("run"))
    assert "summary_outdated" not in by_code(read_json(run, "manifest.json"))


def test_a_new_summary_is_stored_with_its_version(run, later_release):
    (run / "rank_1/summary.json").unlink()

    assert main(["collect", "run", "--strict"]) == 0
    assert read_json(run, "rank_1/summary.json")["version"] == NEXT
