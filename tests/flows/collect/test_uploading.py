"""Traces that are uploaded while the job runs, and what is made of them if they or their node are then lost."""

import json

import pytest

from proflaunch import api
from proflaunch.cli.main import main
from proflaunch.flows.collect import upload
from proflaunch.flows.collect.upload import Uploader

from support.commands import wait_until
from support.nodes import add_rank, made_up_spool


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(upload, "_POLL_INTERVAL_S", 0.01)


def upload_until(spool, condition):
    uploader = Uploader(spool, lambda _run: None)
    uploader.start()
    try:
        wait_until(condition, 20)
    finally:
        uploader.finish()


def test_a_stored_trace_that_is_deleted_during_the_job_costs_only_itself(tmp_path, capsys):
    spool = made_up_spool(tmp_path / "spool", tmp_path, repeat=0)
    add_rank(spool, 0, 2, 10)
    add_rank(spool, 1, 2, 20)
    upload_until(spool, lambda: len(list(spool.path.rglob("*.moved"))) == 2)
    assert not list(spool.path.rglob("trace.json*"))
    (tmp_path / "run/rank_0/trace.json.gz").unlink()

    assert main(["collect", str(spool.path), "--strict"]) == 3

    assert "rank_0/trace.json.gz" in capsys.readouterr().err
    assert json.loads((tmp_path / "run/summary.json").read_bytes())["mean"]["time"] == 20


def test_traces_are_compressed_while_the_store_is_down(tmp_path):
    (tmp_path / "down").write_text("a file, so that no folder can be made in it")
    spool = made_up_spool(tmp_path / "spool", tmp_path / "down", repeat=0)
    for rank in range(2):
        add_rank(spool, rank, 2)

    upload_until(spool, lambda: not list(spool.path.rglob("trace.json")))

    assert len(list(spool.path.rglob("trace.json.gz"))) == 2


def test_analyze_reads_the_traces_of_a_node_that_was_lost_after_uploading_them(tmp_path):
    lost, first = (made_up_spool(tmp_path / f"spool{node}", tmp_path, node, 2) for node in (1, 0))
    add_rank(first, 0, 2, 10)
    assert main(["collect", str(first.path)]) == 0
    add_rank(lost, 1, 2, 20)
    upload_until(lost, (tmp_path / "run/rank_1/record.json").exists)

    assert api.analyze(tmp_path / "run").mean["time"] == 15
