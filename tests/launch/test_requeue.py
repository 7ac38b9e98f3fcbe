"""A job that the scheduler starts again trains, in a run folder of its own."""

import socket

import pytest

from proflaunch.config.compose import compose_config
from proflaunch.launch import requeue
from proflaunch.launch.run_names import name_without_rendezvous
from proflaunch.launch.topology import find_topology
from proflaunch.storage.location import Location

from support.commands import proflaunch
from support.nodes import Node, read_folder

SLURM = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0", "SLURM_NODEID": "0", "SLURM_STEP_NUM_NODES": "1"}
TWO_NODES = ("launch.nnodes=2", "output.merge_wait_s=0", "output.name=run")
RANK = "env RANK={0} GROUP_RANK={0} LOCAL_RANK=0 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none python3 -c pass"


def start(folder, env, *keys, command="echo trained"):
    return proflaunch("wrap", *keys or ["output.name=run"], "--", *command.split(), cwd=folder, env=env)


def runs(folder):
    return sorted(path.name for path in (folder / "profiles").iterdir())


@pytest.mark.parametrize(
    ("first", "again", "name"),
    [
        (SLURM, SLURM | {"SLURM_RESTART_COUNT": "3"}, "run.r3"),
        ({"AWS_BATCH_JOB_ATTEMPT": "1"}, {"AWS_BATCH_JOB_ATTEMPT": "2"}, "run.r1"),
        ({"PBS_JOBID": "5.server"}, {"PBS_JOBID": "5.server"}, "run.r1"),
    ],
)
def test_a_requeued_job_leaves_the_earlier_run_as_it_was(tmp_path, first, again, name):
    start(tmp_path, first)
    earlier = read_folder(tmp_path / "profiles/run")

    result = start(tmp_path, again)

    assert (result.status, result.stdout, runs(tmp_path)) == (0, "trained\n", ["run", name])
    assert read_folder(tmp_path / "profiles/run") == earlier
    assert proflaunch("doctor", "output.name=run", cwd=tmp_path, env=again).status == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {}), (SLURM, SLURM | {"SLURM_RESTART_COUNT": "0"}), ({"PBS_JOBID": "5"}, {"PBS_JOBID": "6"})],
)
def test_with_no_sign_of_a_restart_a_name_in_use_is_refused(tmp_path, first, second):
    start(tmp_path, first)

    result = start(tmp_path, second)

    assert (result.status, result.stdout, runs(tmp_path)) == (2, "", ["run"])


def test_a_new_container_of_the_same_kubernetes_job_is_a_restart(monkeypatch):
    def job_in(pod, started):
        monkeypatch.setattr(socket, "gethostname", lambda: pod)
        monkeypatch.setattr(requeue, "start_time", lambda _pid: started)
        return requeue.scheduler_job()

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    earlier = job_in("llama-master-0", 100)
    containers = [("llama-master-0", 100), ("llama-master-0", 900), ("llama-worker-3", 100), ("other-master-0", 900)]

    found = [bool(job_in(*each)) and requeue.is_same_job_again(earlier) for each in containers]

    assert found == [False, True, True, False]


def test_wrapped_nodes_of_a_requeued_job_choose_one_folder_although_the_first_start_left_none(tmp_path):
    for node in (1, 0):
        env = SLURM | {"SLURM_STEP_NUM_NODES": "2", "SLURM_NODEID": str(node), "SLURM_RESTART_COUNT": "1"}
        start(tmp_path, env, command=RANK.format(node))

    assert runs(tmp_path) == ["run.r1"]
    assert sorted(path.name for path in tmp_path.glob("profiles/run.r1/rank_*")) == ["rank_0", "rank_1"]


def test_restarted_nodes_with_no_scheduler_do_not_join_the_unfinished_run(tmp_path):
    start(tmp_path, {}, *TWO_NODES, "launch.node_rank=1", command=RANK.format(1))

    start(tmp_path, {}, *TWO_NODES, "launch.node_rank=0", command=RANK.format(0))

    assert [path.parent.name for path in sorted(tmp_path.glob("profiles/*/rank_?"))] == ["run", "run.r1"]


@pytest.mark.parametrize("left", ["nodes/node_1.json", "rank_1/record.json", "watch/node_1.attempt_0.msgpack"])
def test_wrapped_nodes_leave_a_folder_in_which_an_earlier_start_has_trained(tmp_path, left):
    def names():
        nodes = [
            find_topology(compose_config([("launch.nnodes", "2"), ("launch.node_rank", n)], None).launch) for n in "01"
        ]
        return {name_without_rendezvous("run", node, Location.of(tmp_path), "train")[0] for node in nodes}

    (Location.of(tmp_path) / "run/nodes/node_1.started").write(b"")  # this start's other node, which is ahead
    assert names() == {"run"}
    for folder, free in (("run", "run.r1"), ("run.r1", "run.r2")):
        (Location.of(tmp_path) / folder / left).write(b"")
        assert names() == {free}


def test_a_trigger_finds_the_requeued_job(tmp_path):
    keys = ("+profile=on_demand", "output.name=run")
    start(tmp_path, {}, *keys)
    again = SLURM | {"SLURM_RESTART_COUNT": "1"}
    with Node(tmp_path, *keys, "--", "sleep", "100", command="wrap", env=again) as node:
        node.wait_for((tmp_path / "profiles/run.r1/run.json").exists)

        result = proflaunch("trigger", "profiles/run", cwd=tmp_path)

    assert (result.status, result.stdout) == (0, "profiles/run.r1/window_1\n"), result.stderr
