"""Nodes that are late, lost, restarted or of another job."""

import json
import shutil

import pytest

from proflaunch.analysis.options import Options
from proflaunch.cli.console import Terminal
from proflaunch.cli.main import main
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.flows.collect.deliver import deliver, merge_if_ours
from proflaunch.flows.collect.upload import claim_run_folder
from proflaunch.flows.console import no_progress
from proflaunch.notices import Notice

from support.kineto import Trace
from support.nodes import add_rank, checked_manifest, made_up_spool, read_folder
from support.stored_run import edit_json


def node(tmp_path, number, nodes=2, output=None, **settings):
    """Returns a node's spool with one rank, whose step takes 10 ms on node 0 and 20 ms on node 1."""
    spool = made_up_spool(tmp_path / "spools", output or tmp_path, number, nodes, **settings)
    add_rank(spool, number, nodes, 10 * (number + 1))
    return spool


def finish(spool):
    """Delivers and merges a spool as the launcher does, but without waiting for other nodes."""
    delivered = deliver(spool, claim_run_folder(spool), no_progress)
    merged = merge_if_ours(delivered, spool.rendezvous().nodes, lambda: 0, Terminal())
    spool.remove()
    return merged


def status(run):
    return checked_manifest(read_folder(run))["status"]


def test_a_node_that_comes_after_the_wait_merges_again(tmp_path):
    early = finish(node(tmp_path, 0))
    assert (early.job.mean["time"], status(tmp_path / "run")) == (10, "partial")
    assert [notice.code for notice in early.warnings if "rank 1" in notice.message] == ["rank_missing"]

    late = finish(node(tmp_path, 1))

    assert (late.job.mean["time"], status(tmp_path / "run")) == (15, "complete")


def test_collect_merges_when_node_0_never_finished(tmp_path, capsys):
    assert finish(node(tmp_path, 1)) is None
    assert main(["analyze", str(tmp_path / "run"), "--strict"]) == 3

    assert main(["collect", str(tmp_path / "run"), "--strict"]) == 3
    assert "no results from rank 0" in capsys.readouterr().err


def test_a_missing_rank_that_was_not_selected_gives_no_warning(tmp_path):
    assert finish(node(tmp_path, 0, ranks="rank0")).complete


def test_two_jobs_of_one_name_get_a_folder_each(tmp_path):
    for number, token in [(1, "job-a"), (1, "job-b"), (0, "job-b"), (0, "job-a")]:
        finish(node(tmp_path, number, token=token))

    for folder, token in (("run", "job-a"), ("run-job-b", "job-b")):
        assert status(tmp_path / folder) == "complete"
        assert {json.loads(path.read_text())["token"] for path in (tmp_path / folder).glob("nodes/*.json")} == {token}


def test_folders_of_two_jobs_copied_together_are_refused(tmp_path, capsys):
    for number, token in enumerate(("job-a", "job-b")):
        finish(node(tmp_path, number, output=tmp_path / token, token=token))
        shutil.copytree(tmp_path / token / "run", tmp_path / "run", dirs_exist_ok=True)

    assert main(["collect", str(tmp_path / "run")]) == 1
    assert "is from another job" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["trace.json.gz", "summary.json"])
def test_a_file_that_did_not_survive_makes_the_run_partial(tmp_path, name):
    finish(node(tmp_path, 1))
    (tmp_path / "run" / "rank_1" / name).write_bytes(b"")

    merged = finish(node(tmp_path, 0))

    assert not merged.complete
    assert any(f"rank_1/{name}" in notice.message for notice in merged.warnings)


@pytest.mark.parametrize(("second_attempt_ms", "ranks", "time"), [(40, [0], 40), (None, [0, 1], 15)])
def test_a_job_that_restarts_with_fewer_nodes(tmp_path, second_attempt_ms, ranks, time):
    finish(node(tmp_path, 1))
    survivor = node(tmp_path, 0)
    add_rank(survivor, 0, 1, second_attempt_ms, attempt=1)

    job = finish(survivor).job

    assert ([rank.rank for rank in job.ranks], job.mean["time"]) == (ranks, time)
    assert analyze_paths([str(tmp_path / "run")], Options()).mean == job.mean
    before = read_folder(tmp_path / "run")
    assert main(["collect", str(tmp_path / "run"), "--strict"]) == 0
    assert (read_folder(tmp_path / "run"), status(tmp_path / "run")) == (before, "complete")


def test_an_output_disk_that_fails_leaves_the_spool_for_another_try(tmp_path, capsys):
    spool = node(tmp_path, 0, nodes=1)
    claim_run_folder(spool)
    (tmp_path / "run" / "rank_0").touch()

    assert main(["collect", str(spool.path)]) == 1
    assert "No trace was lost" in capsys.readouterr().err

    (tmp_path / "run" / "rank_0").unlink()
    assert main(["collect", str(spool.path), "--strict"]) == 0
    assert (status(tmp_path / "run"), spool.path.exists()) == ("complete", False)


@pytest.mark.parametrize("by_collect", [False, True])
def test_the_launchers_warnings_reach_the_results_once(tmp_path, by_collect):
    other, restarted = node(tmp_path, 1), node(tmp_path, 0)
    add_rank(restarted, 0, 1, 40, attempt=1)
    restarted.note_warnings([Notice.of("trigger_failed", "replaced")])
    for spool in (other, restarted):
        spool.note_warnings(iter([Notice.of("spool_low", "1 GB is free.")]))
    finish(other)

    if by_collect:
        assert main(["collect", str(restarted.path)]) == 0
    else:
        finish(restarted)

    for name in ("manifest.json", "summary.json"):
        codes = [notice["code"] for notice in json.loads((tmp_path / "run" / name).read_text())["warnings"]]
        assert (codes.count("spool_low"), codes.count("trigger_failed")) == (1, 0)


def test_the_launchers_warnings_never_stop_a_delivery(tmp_path):
    spool = node(tmp_path, 0, nodes=1)
    (spool.path / "warnings.json").write_text("[{")

    assert finish(spool).complete
    spool.note_warnings([Notice.of("spool_low", "the spool is gone.")])


def test_the_drafts_of_a_killed_writer_are_not_uploaded(tmp_path):
    spool = node(tmp_path, 0, nodes=1)
    for name in ("other.json.gz.proflaunch-draft", "record.json.1.tmp"):
        (spool.ranks()[0].folder / name).touch()

    assert finish(spool).complete
    assert read_folder(tmp_path / "run" / "rank_0").keys() == {"record.json", "summary.json", "trace.json.gz"}


def test_collect_refuses_a_folder_that_is_not_a_run(tmp_path, capsys):
    assert main(["collect", str(tmp_path)]) == 1
    assert "neither a run folder" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("option", "path"),
    [("--json", "copy.json.gz"), ("--csv", "run/detail.csv"), ("--csv", "run/manifest.json"), ("--out", "run/rank_0")],
)
def test_analyze_overwrites_no_trace_and_no_stored_file(tmp_path, capsys, option, path):
    finish(node(tmp_path, 0, nodes=1))
    shutil.copy(tmp_path / "run" / "rank_0" / "trace.json.gz", tmp_path / "copy.json.gz")
    before = read_folder(tmp_path)

    assert main(["analyze", option, str(tmp_path / path), str(tmp_path / "run")]) == 2
    assert ("would overwrite" in capsys.readouterr().err, read_folder(tmp_path)) == (True, before)
    for _ in range(2):
        assert main(["analyze", "--csv", str(tmp_path / "run" / "mine.csv"), str(tmp_path / "run")]) == 0


def test_collect_makes_a_lost_summary_again(tmp_path):
    finish(node(tmp_path, 1))
    finish(node(tmp_path, 0))
    whole = (tmp_path / "run" / "detail.csv").read_bytes()
    (tmp_path / "run" / "rank_1" / "summary.json").unlink()

    assert main(["collect", str(tmp_path / "run"), "--strict"]) == 0
    assert (tmp_path / "run" / "detail.csv").read_bytes() == whole


def test_a_stages_first_profiled_rank_keeps_all_its_operators_though_an_earlier_one_was_not_profiled(tmp_path):
    spool = made_up_spool(tmp_path / "spool", tmp_path, ranks="2-3")
    for rank in (2, 3):
        add_rank(spool, rank, 4)
        folder = spool.path / "attempt_0" / f"rank_{rank}"
        trace = Trace(rank, 4, backend="gloo").annotation("proflaunch::step#9", 0, 10_000).step(9, 0, 10_000)
        for number in range(30):
            trace.span(f"aten::op{number}", 100 * number + 10, 50)
        trace.annotation("proflaunch::call all_reduce group=0 seq=0 bytes=4000000 site=0", 5000, 100)
        trace.save(folder / "trace.json")
        group = {"name": "0", "ranks": [0, 1, 2, 3], "labels": ["mesh_dp"]}
        edit_json(folder / "record.json", lambda record, group=group: record.update(groups=[group]))

    job = finish(spool).job

    assert job.ranks[0].coordinates == {"dp": 2}
    assert sum(row.name.startswith("aten::op") for row in job.explanation.kernels) == 30
