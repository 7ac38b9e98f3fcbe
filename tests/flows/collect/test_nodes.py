"""Several launchers with no common disk fill one run folder."""

import json
import os
import shutil
import signal

import pytest
import yaml

from support.commands import ROOT, Result, analyze, free_port, proflaunch, wait_until
from support.nodes import (
    JOB,
    RESULTS,
    Node,
    advised_command,
    checked_manifest,
    processes_naming,
    read_folder,
    static_nodes,
)
from support.servers import BUCKET, SECRET, dask_cluster

pytestmark = pytest.mark.slow


def test_two_nodes_leave_one_run_in_s3_which_any_way_of_analyzing_repeats(tmp_path, s3):
    job = [JOB, "--nproc-per-node=2", f"output.dir=s3://{BUCKET}/two", "--", "--hf-token", "hf_abcdef"]
    first, second = static_nodes(tmp_path, *job, env=s3.env)
    with first, second:
        assert [first.finish().status, second.finish().status] == [0, 0], first.log + second.log

    (run,) = s3.fs.ls(f"{BUCKET}/two")
    files = s3.read_folder(run)
    assert checked_manifest(files)["status"] == "complete"
    assert [rank["rank"] for rank in json.loads(files["summary.json"])["ranks"]] == [0, 1, 2, 3]
    assert first.spools == second.spools == []
    for text in (*files.values(), first.log.encode(), second.log.encode()):
        assert SECRET.encode() not in text
        assert b"hf_abcdef" not in text

    def results(name, *arguments):
        result = proflaunch("analyze", *arguments, "--strict", "--out", tmp_path / name, env=s3.env)
        assert result.status == 0, result.stderr
        return [(tmp_path / name / file).read_bytes() for file in RESULTS]

    stored = [files[name] for name in RESULTS]
    s3.fs.get(run, str(tmp_path / "copy"), recursive=True)
    assert results("local", tmp_path / "copy") == stored
    assert results("remote", f"s3://{run}", "--from-traces") == stored
    with dask_cluster(tmp_path, s3.env) as address:
        assert results("dask-remote", f"s3://{run}", "--from-traces", "--dask", address) == stored
        assert results("dask-local", tmp_path / "copy", "--dask", address) == stored

    for name in [name for name in files if name.endswith(".gz")]:
        s3.fs.pipe_file(f"{run}/{name}", bytes(len(files[name])))
    assert results("summaries-only", f"s3://{run}") == stored
    assert results("one-step", f"s3://{run}", "--steps=10") == results("same", tmp_path / "copy", "--steps=10")
    assert proflaunch("analyze", f"s3://{run}", "--dims=DP=4", env=s3.env).status == 1  # this needs the traces


@pytest.mark.variant
def test_c10d_nodes_with_disks_of_their_own_are_copied_together_and_collected(tmp_path):
    rendezvous = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"]
    job = ["--nnodes=2", "--nproc-per-node=2", *rendezvous, JOB, "profile.ranks=per_node"]
    with Node(tmp_path / "a", *job) as one, Node(tmp_path / "b", *job) as other:
        assert [one.finish().status, other.finish().status] == [0, 0], one.log + other.log

    assert "no results from ranks 2-3" in one.log + other.log
    for node in (one, other):
        shutil.copytree(node.folder / "profiles", tmp_path / "together", dirs_exist_ok=True)
    (run,) = (tmp_path / "together").iterdir()
    assert proflaunch("collect", run, "--strict").status == 0
    assert checked_manifest(read_folder(run))["status"] == "complete"
    assert {row["rank"] for row in Result(0, "", "", run).detail()} == {0, 2}


@pytest.mark.variant
def test_per_stage_takes_the_first_rank_of_each_stage_across_nodes(tmp_path):
    output = [f"output.dir={tmp_path}", "output.name=run"]
    job = [JOB, "--nproc-per-node=2", "profile.ranks=per_stage", *output, "--", "--stages=2"]
    first, second = static_nodes(tmp_path, *job)
    with first, second:
        result = first.finish(tmp_path / "run")

    assert result.manifest["status"] == "complete", result.stderr
    assert [(rank["rank"], rank["stage"]) for rank in result.summary["ranks"]] == [(0, 0), (1, 1)]


def test_a_failure_on_another_node_is_the_first_nodes_status_too(tmp_path):
    """The nodes are set up as the Kubernetes template's pods are."""
    _, template = yaml.safe_load_all((ROOT / "scripts" / "clusters" / "kubernetes.yaml").read_text())
    (container,) = template["spec"]["template"]["spec"]["containers"]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    env |= {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free_port())}
    ours = ["launch.nproc_per_node=1", f"output.dir={tmp_path}", "output.name=run", "output.spool_dir=spool"]
    job = [JOB, *container["args"][1:], *ours, "--", "--fail=1:11:42"]
    first, second = (Node(tmp_path / f"node{n}", *job, env=env | {"PET_NODE_RANK": str(n)}) for n in range(2))
    with first, second:
        result = first.finish(tmp_path / "run")
        assert [result.status, second.finish().status, result.manifest["job_status"]] == [42, 42, 42]

    assert "rank 1 exited with status 42" in first.log
    assert [(row["rank"], row["step"][-2:]) for row in result.detail()] == [(0, "#9"), (0, "10"), (1, "#9"), (1, "10")]


def test_a_node_that_vanishes_is_named_and_what_it_had_uploaded_is_salvaged(tmp_path, s3):
    output = [f"output.dir=s3://{BUCKET}/lost", "output.name=run", "output.merge_wait_s=2"]
    first, second = static_nodes(tmp_path, JOB, *output, "--", "--pause-at=12", env=s3.env)
    with first, second:
        second.wait_for(lambda: s3.fs.exists(f"{BUCKET}/lost/run/rank_1/record.json"))
        for pid in (second.process.pid, *processes_naming(second.spools[0])):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not processes_naming(second.folder))
        shutil.rmtree(second.folder / "spool")
        first.resume()
        first.finish()

    assert "no results from rank 1" in first.log
    assert json.loads(s3.fs.cat_file(f"{BUCKET}/lost/run/manifest.json"))["status"] == "partial"
    assert proflaunch("analyze", f"s3://{BUCKET}/lost/run", "--strict", env=s3.env).status == 3
    assert proflaunch(*advised_command(first.log), "--strict", env=s3.env).status == 0
    files = s3.read_folder(f"{BUCKET}/lost/run")
    assert checked_manifest(files)["status"] == "complete"
    assert [rank["rank"] for rank in json.loads(files["summary.json"])["ranks"]] == [0, 1]


def test_a_restarted_job_keeps_both_attempts_and_mixes_neither(tmp_path):
    with Node(tmp_path, JOB, "--max-restarts=1", "output.name=run", "--", "--fail=0:11:3") as node:
        result = node.finish()

    assert (result.status, result.summary["steps"], "restarted" in result.codes) == (0, [9, 10, 11], True)
    assert checked_manifest(read_folder(result.folder))["status"] == "complete"
    assert analyze(tmp_path / "last", result.folder).summary == result.summary
    first = analyze(tmp_path / "first", result.folder / "rank_0" / "attempt_0")
    assert (first.summary["steps"], "[run_incomplete]" in first.stderr) == ([9, 10], False)


def test_sigterm_ends_a_node_that_has_finished_and_waits_for_the_others(tmp_path):
    (tmp_path / "uneven.py").write_text("import os, time\ntime.sleep(200 * int(os.environ['RANK']))")
    first, second = static_nodes(tmp_path, tmp_path / "uneven.py", "output.merge_wait_s=0", env={"LOGLEVEL": "INFO"})
    with first, second:
        first.wait_for(lambda: "for other agents to finish" in first.log)  # torchrun logs this at its exit barrier
        first.process.terminate()

        assert first.process.wait(60) == 143
        assert not processes_naming(first.folder)
