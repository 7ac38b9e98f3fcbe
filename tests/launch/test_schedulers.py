"""What each scheduler tells a node, and starts that cannot work."""

import os
import socket

import pytest

from proflaunch.cli.main import main
from proflaunch.config.schema import LaunchConfig
from proflaunch.errors import UsageError
from proflaunch.launch.schedulers import first_slurm_host
from proflaunch.launch.topology import find_topology
from proflaunch.launch.topology_checks import check_topology

from support.nodes import JOB

SLURM = (
    "SLURM_JOB_ID=77 SLURM_STEP_ID=0 SLURM_JOB_NUM_NODES=4 SLURM_STEP_NUM_NODES=3 SLURM_NODEID=1 "
    "SLURM_JOB_NODELIST=gpu[07-10] SLURM_STEP_NODELIST=gpu[08-10] SLURM_STEP_TASKS_PER_NODE=1(x3)"
)
OPEN_MPI = "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_NODE_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1"
BATCH_SCRIPT = "SLURM_JOB_ID=77 SLURM_JOB_NUM_NODES=2 SLURM_NNODES=2 SLURM_NODEID=0"


@pytest.fixture
def under(monkeypatch, tmp_path):
    """Sets variables, in which ~ stands for a space. Nothing here connects to the hosts that they name."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(socket, "gethostname", lambda: "b.cluster")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nodefile").write_text("a\na\nb\nb\nc\nc\n")
    return lambda variables: os.environ.update(word.replace("~", " ").split("=") for word in variables.split())


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SLURM, "3 1 gpu08 21232 None"),
        (f"{SLURM} MASTER_ADDR=ib0 MASTER_PORT=6000", "3 1 ib0 6000 None"),
        (f"{SLURM} SLURM_STEP_NUM_NODES=1 SLURM_NODEID=0", "1 None None None None"),
        (f"{SLURM} {OPEN_MPI}", "4 2 gpu07 None None"),
        (f"{OPEN_MPI} MASTER_ADDR=a", "4 2 a None None"),
        ("PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=m WORLD_SIZE=16 RANK=1 MASTER_ADDR=m", "2 1 m None None"),
        ("WORLD_SIZE=4 RANK=3 MASTER_ADDR=m MASTER_PORT=23456 NPROC_PER_NODE=8", "4 3 m 23456 8"),
        ("VC_WORKER_NUM=2 VC_TASK_INDEX=1 VC_WORKER_HOSTS=w0.job,w1.job", "2 1 w0.job None None"),
        ("MA_NUM_HOSTS=2 VC_TASK_INDEX=1 VC_WORKER_HOSTS=w0,w1 MA_NUM_GPUS=8", "2 1 w0 None 8"),
        ('SM_HOSTS=["algo-1","algo-2"] SM_CURRENT_HOST=algo-2', "2 1 algo-1 7777 None"),
        ("PBS_NODEFILE=nodefile PBS_JOBID=5.server", "3 1 a None None"),
        ("LSB_MCPU_HOSTS=a~8~b~8", "2 1 a None None"),
        ("LSB_MCPU_HOSTS=batch1~1~a~42~c~42~b~42", "3 2 a None None"),
    ],
)
def test_each_scheduler(under, variables, expected):
    under(variables)

    topology = find_topology(LaunchConfig())

    keys = ("nnodes", "node_rank", "master_addr", "master_port", "nproc_per_node")
    assert " ".join(str(topology.get(key)) for key in keys) == expected
    check_topology(topology)


@pytest.mark.parametrize(
    ("nodelist", "first"),
    [("x1", "x1"), ("x1,gpu[08-10]", "x1"), ("gpu[08,11-12],x", "gpu08"), ("r[2-3]n[1,4]", "r2n1")],
)
def test_slurms_host_lists(nodelist, first):
    assert first_slurm_host(nodelist) == first


def test_dry_run_shows_the_user_before_pet_before_the_scheduler(under, capsys):
    under(f"{SLURM} SLURM_RESTART_COUNT=2 PET_MASTER_ADDR=pet PET_MASTER_PORT=1")

    assert main([str(JOB), "--dry-run", "--master-port=2"]) == 0

    shown = capsys.readouterr().out
    for line in (
        "Scheduler: Slurm",
        "launch.nnodes=3 (from SLURM_STEP_NUM_NODES)",
        "launch.master_addr=pet (from PET_MASTER_ADDR)",
        "launch.master_port=2 (from you)",
        "Run folder: profiles/cluster_job-77.0.r2",
    ):
        assert f"# {line}\n" in shown
    assert "torchrun --nnodes=3 --node-rank=1 --master-port=2 --" in shown


def test_c10d_meets_at_the_schedulers_first_node(under):
    under(SLURM)

    launch = find_topology(LaunchConfig(rdzv_backend="c10d")).launch

    assert (launch.rdzv_endpoint, launch.rdzv_id, launch.node_rank) == ("gpu08:21232", "77.0", None)


@pytest.mark.parametrize(
    ("variables", "launch", "said"),
    [
        (BATCH_SCRIPT, {}, "without srun"),
        (BATCH_SCRIPT, {"nnodes": "2", "node_rank": 0, "master_addr": "a"}, "without srun"),
        (f"{BATCH_SCRIPT} SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_NODES=1", {}, "without srun"),
        (f"{SLURM} SLURM_STEP_TASKS_PER_NODE=8(x2),1", {}, "8 copies"),
        (f"{OPEN_MPI} OMPI_COMM_WORLD_LOCAL_SIZE=2", {}, "ppr:1:node"),
        (f"{SLURM} SLURM_STEP_TASKS_PER_NODE=8(x2),1", {"nnodes": "3"}, "8 copies"),
        (SLURM, {"nnodes": "9"}, "but Slurm started"),
        ("", {"nnodes": "2", "rdzv_backend": "c10d", "rdzv_endpoint": "127.0.0.1:abc"}, "no valid port"),
        (OPEN_MPI, {}, "launch.master_addr=HOST"),
        ("PBS_NODEFILE=gone", {}, "PBS_NODEFILE=gone cannot be used"),
        ("PET_NNODES=two", {}, "must be a whole number"),
        ("TORCHELASTIC_RUN_ID=none LOCAL_RANK=0", {}, "already a rank of torchrun"),
        ("", {"nnodes": "2", "master_addr": "a"}, "which node this is"),
        ("", {"nnodes": "2", "node_rank": 2}, "Node ranks start at 0"),
        ("", {"nnodes": "1:2"}, "needs launch.rdzv_backend=c10d"),
        ("", {"nnodes": "3:2"}, "above the maximum"),
        ("", {"nnodes": "2", "standalone": True}, "for one node"),
        ("", {"nnodes": "2", "rdzv_backend": "c10d"}, "launch.rdzv_endpoint=HOST:PORT"),
    ],
)
def test_a_topology_that_cannot_start(under, variables, launch, said):
    under(variables)

    with pytest.raises(UsageError, match=said):
        check_topology(find_topology(LaunchConfig(**launch)))


def test_one_node_of_an_allocation_may_be_asked_for(under):
    under(BATCH_SCRIPT)

    check_topology(topology := find_topology(LaunchConfig(nnodes="1")))

    assert topology.nodes == 1


def test_a_port_that_another_job_holds(under):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(UsageError, match="is in use"):
        check_topology(find_topology(LaunchConfig(master_port=other.getsockname()[1])))
