"""The templates, on a real Slurm with two virtual nodes."""

import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from support.commands import ROOT, is_running, proflaunch, read_csv, run, wait_until
from support.nodes import JOB, checked_manifest, read_folder
from support.servers import BUCKET, slurm_cluster

pytestmark = pytest.mark.slow
TEMPLATE = ROOT / "scripts" / "clusters" / "slurm.sbatch"


@pytest.fixture(scope="module")
def slurm():
    with slurm_cluster() as env:
        # The virtual nodes' names are not host names.
        yield env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "MASTER_ADDR": "127.0.0.1"}


def sbatch(folder, env, *arguments):
    result = run(["sbatch", "--parsable", "--output=log", *arguments], folder, env)
    assert result.status == 0, result.stderr
    return result.stdout.strip()


def status_of(job_id, env):
    """sbatch --wait looks only after 2, 10 and 42 s."""
    wait_until(lambda: time.sleep(0.3) or not run(["squeue", "-h"], env=env).stdout)
    return int(re.search(r" ExitCode=(\d+)", run(["scontrol", "show", "job", job_id], env=env).stdout)[1])


def test_the_template_runs_two_nodes_into_one_run_in_s3(tmp_path, slurm, s3):
    job = [JOB, "launch.nproc_per_node=2", f"output.dir=s3://{BUCKET}/slurm"]

    job_id = sbatch(tmp_path, slurm | s3.env, TEMPLATE, *job)

    assert status_of(job_id, slurm) == 0, (tmp_path / "log").read_text()
    (folder,) = s3.fs.ls(f"{BUCKET}/slurm")
    assert folder.endswith(f"/cluster_job-{job_id}.1")
    files = s3.read_folder(folder)
    assert checked_manifest(files)["status"] == "complete"
    assert [rank["rank"] for rank in json.loads(files["summary.json"])["ranks"]] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("start", "said"),
    [("", "started without srun"), ("srun --ntasks-per-node=2", "Slurm started 2 copies of proflaunch on a node")],
)
def test_a_start_that_would_hang_is_refused(tmp_path, slurm, start, said):
    job_id = sbatch(tmp_path, slurm, "--nodes=2", "--exclusive", f"--wrap={start} proflaunch {JOB}")

    assert (status_of(job_id, slurm), said in (tmp_path / "log").read_text()) == (2, True)
    assert not list(tmp_path.glob("*.pid"))


def test_scancel_in_the_window_leaves_the_whole_steps_of_both_nodes(tmp_path, slurm):
    job = [JOB, "launch.nproc_per_node=1", "output.name=run", "--", "--deadlock-at=11"]
    job_id = sbatch(tmp_path, slurm, TEMPLATE, *job)
    wait_until(lambda: len(list(tmp_path.glob("paused_*"))) == 2)

    run(["scancel", job_id], env=slurm)

    status_of(job_id, slurm)
    files = read_folder(tmp_path / "profiles" / "run")
    assert checked_manifest(files)["job_status"] == 143, (tmp_path / "log").read_text()
    summary = json.loads(files["summary.json"])
    assert ([rank["rank"] for rank in summary["ranks"]], summary["steps"]) == ([0, 1], [9, 10])
    assert not any(is_running(int(path.read_text())) for path in tmp_path.glob("*.pid"))


def test_a_job_array_gives_the_table_of_the_same_sweep_in_one_job(tmp_path, slurm):
    (tmp_path / "points.csv").write_text("code\n5\n0\n")
    sweep = ["wrap", "--points=points.csv", "--", "sh", "-c", "echo >> ran; exit {sweep.code}"]

    job_id = sbatch(tmp_path, slurm, "--array=0-1", TEMPLATE.with_name("slurm_sweep.sbatch"), *sweep)
    status_of(job_id, slurm)
    collected = proflaunch("collect", f"profiles/sweep-{job_id}", cwd=tmp_path)
    assert (tmp_path / "ran").read_text() == "\n" * 2, (tmp_path / "log").read_text()
    proflaunch("wrap", "output.name=one", *sweep[1:], cwd=tmp_path)

    array, one = (read_csv(tmp_path / "profiles" / name / "sweep.csv") for name in (f"sweep-{job_id}", "one"))
    assert [(row["run"], row["status"]) for row in array][-1] == ("0_code-5", "failed"), collected.stderr
    assert array == one
