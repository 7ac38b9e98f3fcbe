"""A job trains unprofiled until it is triggered, and each window's results appear while it goes on."""

import json
import os
import re
import shlex
import time

import pytest

from proflaunch.flows.collect.upload import begin_run
from proflaunch.flows.collect.windows import address_window
from proflaunch.flows.run.on_demand import OnDemandCollector
from proflaunch.launch import spool_watcher
from proflaunch.runs.spool import Spool
from proflaunch.runs.spool_files import done_marker

from support.commands import SCRIPTS, Result, analyze, bare_torchrun, proflaunch, wait_until
from support.nodes import Node, add_rank, checked_manifest, made_up_spool, processes_naming, read_folder, static_nodes
from support.servers import BUCKET

ENDLESS = SCRIPTS / "endless.py"
ON_DEMAND = ("+profile=on_demand", "output.name=run")


def steps_by_rank(files, window):
    rows = files[f"{window}/detail.csv"].decode().splitlines()
    header, found = rows[0].split(","), {}
    for row in (dict(zip(header, line.split(","), strict=True)) for line in rows[1:]):
        found.setdefault(int(row["rank"]), []).append(row["step"])
    return found


def extra_collectives(log):
    """Returns the ranks' numbers of collectives beyond the two in each of the script's steps."""
    return {int(calls) - 2 * int(steps) for steps, calls in re.findall(r"(\d+) steps, (\d+) collectives", log)}


@pytest.mark.slow
@pytest.mark.timing
@pytest.mark.variant
def test_two_triggers_give_two_windows_of_a_two_node_job(tmp_path, s3):
    run = f"s3://{BUCKET}/triggered/run"
    job = [ENDLESS, *ON_DEMAND, "--nproc-per-node=2", "profile.ranks=0-2", f"output.dir=s3://{BUCKET}/triggered"]
    first, second = static_nodes(tmp_path, *job, "--", tmp_path, env=s3.env)
    with first, second:
        first.wait_for(lambda: f"proflaunch trigger {run}" in first.log)
        before = proflaunch("trigger", run, "--wait", env=s3.env)
        (tmp_path / "late").touch()
        after = proflaunch("trigger", run, "--wait", env=s3.env)
        assert (before.status, after.status) == (0, 0), before.stderr + after.stderr
        assert "Rank 1 is slow" in after.stdout
        assert "Rank 1 is slow" not in before.stdout
        assert first.process.poll() is second.process.poll() is None
        (tmp_path / "stop").touch()
        assert [first.finish().status, second.finish().status] == [0, 0], first.log + second.log

    files = s3.read_folder(run.removeprefix("s3://"))
    assert checked_manifest(files)["status"] == "complete"
    windows = [steps_by_rank(files, name) for name in ("window_1", "window_2")]
    for steps in windows:
        assert steps == dict.fromkeys(range(3), steps[0])
        assert len(steps[0]) == 3
    assert not set(windows[0][0]) & set(windows[1][0])
    assert json.loads(files["window_2/summary.json"])["findings"][0]["cost_ms"] == pytest.approx(200, rel=0.1)
    assert files["nd_real.csv"] == files["window_2/nd_real.csv"] != files["window_1/nd_real.csv"]
    assert first.spools == second.spools == []
    assert "[2] window_2" in proflaunch("compare", run, env=s3.env).stdout
    unprofiled = bare_torchrun(tmp_path, ENDLESS, ranks=2, args=[tmp_path])
    assert extra_collectives(first.log + second.log) == extra_collectives(unprofiled.stdout) != set()


@pytest.mark.slow
def test_nodes_with_disks_of_their_own_record_the_same_steps(tmp_path):
    first, second = static_nodes(tmp_path, ENDLESS, *ON_DEMAND, "--", tmp_path)
    runs = [node.folder / "profiles" / "run" for node in (first, second)]
    with first, second:
        second.wait_for((runs[1] / "run.json").exists)
        elsewhere = proflaunch("trigger", runs[1], "--timeout=1.5")
        assert (elsewhere.status, "node of rank 0" in elsewhere.stderr) == (1, True)
        assert proflaunch("trigger", runs[0]).stdout == f"{runs[0]}/window_1\n"
        second.wait_for((runs[1] / "window_1/nodes/node_1.json").exists)
        (tmp_path / "stop").touch()
        assert [first.finish().status, second.finish().status] == [0, 0], first.log + second.log

    traces = [[path.name.split(".")[1] for path in run.glob("window_1/rank_*/*.gz")] for run in runs]
    assert traces[0] == traces[1] != []


@pytest.mark.slow
def test_a_window_that_a_failure_cuts_short_does_not_spoil_the_next(tmp_path):
    (tmp_path / "fail").touch()
    run = tmp_path / "node/profiles/run"
    with Node(tmp_path / "node", ENDLESS, *ON_DEMAND, "--max-restarts=1", "--", tmp_path) as node:
        node.wait_for((run / "run.json").exists)
        cut_short = proflaunch("trigger", run, "--wait")
        assert (cut_short.status, "0 of the window's 3 steps" in cut_short.stderr) == (1, True), cut_short.stderr
        assert proflaunch("trigger", run, "--wait").status == 0
        (tmp_path / "stop").touch()
        result = node.finish()

    assert result.status == 0
    assert Result(0, "", "", run / "window_2").manifest["status"] == "complete"
    assert checked_manifest(read_folder(run))["summaries"] == ["window_2/rank_0/summary.json"]
    assert analyze(tmp_path, run).summary["mean"] == result.summary["mean"]
    assert proflaunch("trigger", run).stderr == f"proflaunch: error: the job of {run} has ended.\n"


@pytest.mark.slow
def test_a_window_is_collected_after_the_launcher_was_killed(tmp_path):
    run = tmp_path / "node/profiles/run"
    (job := tmp_path / "job.py").write_text(
        "import itertools, pathlib, runpy, torch\n"
        "from torch.optim.optimizer import register_optimizer_step_post_hook\n"
        "profiled_steps = itertools.count(1)\n"
        "def note_step(*_):\n"
        "    if torch.autograd._profiler_enabled() and next(profiled_steps) == 3:\n"
        "        pathlib.Path('steps_recorded').touch()\n"
        "register_optimizer_step_post_hook(note_step)\n"
        f"runpy.run_path({str(ENDLESS)!r})"
    )
    with Node(tmp_path / "node", job, *ON_DEMAND, "profile.active=100000", "--", tmp_path) as node:
        node.wait_for((run / "run.json").exists)
        assert proflaunch("trigger", run).status == 0
        node.wait_for(lambda: (node.folder / "steps_recorded").exists() and (run / "window_1/run.json").exists())
        assert "still being recorded" in proflaunch("collect", run / "window_1").stderr
        (spool,) = node.spools
        node.process.kill()
        wait_until(lambda: not processes_naming(spool))

    assert proflaunch("collect", run).status == 0
    assert node.spools == []
    assert checked_manifest(read_folder(run))["summaries"] == ["window_1/rank_0/summary.json"]


@pytest.mark.slow
def test_a_job_that_is_never_triggered_is_never_profiled(tmp_path):
    with Node(tmp_path / "node", ENDLESS, *ON_DEMAND, "--", tmp_path) as node:
        node.wait_for((tmp_path / "training_0").exists)
        (tmp_path / "stop").touch()
        result = node.finish()

    assert (result.status, result.manifest["status"], result.record()["captures"]) == (0, "empty", [])
    assert [warning["code"] for warning in result.manifest["warnings"]] == ["not_triggered"]


def test_only_an_on_demand_run_can_be_triggered(tmp_path):
    proflaunch("collect", made_up_spool(tmp_path / "spool", tmp_path).path)

    for folder, message in ((tmp_path / "run", "+profile=on_demand"), (tmp_path / "none", "not a run folder")):
        result = proflaunch("trigger", folder)
        assert (result.status, message in result.stderr) == (2, True)
        assert not (folder / "triggers").exists()


def test_a_fixed_schedule_is_refused_beside_triggers():
    result = proflaunch(ENDLESS, "+profile=on_demand", "profile.repeat=2", "--dry-run")

    assert (result.status, "profile.repeat is for a fixed schedule" in result.stderr) == (2, True)


def test_a_window_that_could_not_be_stored_is_tried_again_after_a_pause(tmp_path, monkeypatch):
    spool = made_up_spool(tmp_path / "spool", tmp_path, on_demand=True)
    run = begin_run(spool)
    add_rank(spool, 0, 1, step_ms=None)
    window = Spool(spool.path / "window_1")
    window.path.mkdir()
    add_rank(address_window(spool, 1, run), 0, 1)
    done_marker(window.ranks()[0].folder).touch()
    tries = tmp_path / "tries"
    collector = OnDemandCollector(spool, ["sh", "-c", f'echo "$0" >> {shlex.quote(str(tries))}; exit 1'])

    def look():
        collector.look(run)
        wait_until(lambda: not collector.is_storing())
        return tries.read_text().splitlines()

    assert look() == look() == [str(window.path)]
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 301)
    assert look() == [str(window.path)] * 2


def test_a_long_jobs_spool_is_kept_from_cleaners_of_old_files(tmp_path, monkeypatch):
    spool = made_up_spool(tmp_path / "spool", tmp_path)
    add_rank(spool, 0, 1)
    paths = [spool.path, *spool.path.rglob("*")]
    for path in paths:
        os.utime(path, (0, 0))
    monkeypatch.setattr(spool_watcher, "_FRESHEN_INTERVAL_S", 0)
    looks = []
    watcher = spool_watcher.SpoolWatcher(spool, looks.append)

    watcher.start()
    wait_until(lambda: looks)
    watcher.finish()

    assert min(path.stat().st_mtime for path in paths) > time.time() - 600


@pytest.mark.slow
def test_a_run_folder_that_cannot_take_triggers_for_a_while_costs_a_warning(tmp_path):
    run = tmp_path / "node/profiles/run"
    with Node(tmp_path / "node", ENDLESS, *ON_DEMAND, "--", tmp_path) as node:
        node.wait_for((run / "run.json").exists)
        (obstacle := node.spools[0] / "triggers").touch()
        assert proflaunch("trigger", run, "--timeout=0.1").status == 1
        node.wait_for(lambda: "[trigger_failed]" in node.log)
        obstacle.unlink()
        node.wait_for((run / "window_1/manifest.json").exists)
        (tmp_path / "stop").touch()
        result = node.finish()

    assert (result.status, result.manifest["status"]) == (0, "complete")
