"""The variables through which each scheduler describes the job to a node. To add a scheduler, add a row."""

import json
import os
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from proflaunch.errors import UsageError

_SLURM_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch script, and salloc's shell


@dataclass(frozen=True)
class Read:
    """One way to get a value: a variable, and a function that converts its text."""

    variable: str
    convert: Callable[[str], object] = str

    def value(self) -> str | None:
        if not (text := os.environ.get(self.variable)):
            return None
        try:
            found = self.convert(text)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UsageError(
                f"the scheduler's {self.variable}={text} cannot be used ({error}). "
                "Give launch.nnodes, launch.node_rank and launch.master_addr yourself."
            ) from error
        return None if found is None else str(found)


@dataclass(frozen=True)
class Scheduler:
    """A scheduler. `facts` has the ways to get each launch.* key, of which the first with a value is used."""

    name: str
    markers: tuple[str, ...]  # all are set under this scheduler
    facts: dict[str, tuple[Read, ...]]
    tasks_per_node: Read | None = None
    one_per_node: str = ""  # how to ask for one task on each node
    applies: Callable[[], bool] = lambda: True  # a further condition, beyond the markers


def first_slurm_host(nodelist: str) -> str:
    """Returns the first host, such as `gpu08` of `gpu[08-10],x1`. Compute nodes and containers often lack scontrol."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodelist).split(",")[0]


def in_slurm_step() -> bool:
    step = os.environ.get("SLURM_STEP_ID", "")
    return step.isdigit() and int(step) < _SLURM_FIRST_SPECIAL_STEP


def _slurm_job(job: str) -> str:
    step, restarts = os.environ.get("SLURM_STEP_ID", "0"), os.environ.get("SLURM_RESTART_COUNT", "0")
    return f"{job}.{step}" + (f".r{restarts}" if restarts != "0" else "")


def _slurm_port(job: str) -> int:
    """Returns a port below the ephemeral ones, which differs for jobs and steps that share a node."""
    return 20000 + (int(job) * 16 + int(os.environ.get("SLURM_STEP_ID", 0))) % 9000


def _most_tasks(counts: str) -> int:
    """Returns the most tasks on any node, such as 2 for `2(x3),1`."""
    return max(int(count.partition("(")[0]) for count in counts.split(","))


def _pbs_hosts(nodefile: str) -> list[str]:
    return list(dict.fromkeys(Path(nodefile).read_text().split()))


def _lsf_hosts(pairs: str) -> list[str]:
    words = pairs.split()
    hosts, slots = words[::2], [int(count) for count in words[1::2]]
    # Some sites list a launch node first, with a single slot.
    has_launch_node = len(hosts) > 1 and slots[0] == 1 and min(slots[1:]) > 1
    return list(dict.fromkeys(hosts[1:] if has_launch_node else hosts))


def _own_place(hosts: list[str]) -> int | None:
    short_names = [host.partition(".")[0] for host in hosts]
    own = socket.gethostname().partition(".")[0]
    return short_names.index(own) if own in short_names else None


_MASTER_ADDR, _MASTER_PORT = Read("MASTER_ADDR"), Read("MASTER_PORT", int)
_VOLCANO_MASTER = Read("VC_WORKER_HOSTS", lambda hosts: hosts.split(",")[0])
_PBS_MASTER = Read("PBS_NODEFILE", lambda file: _pbs_hosts(file)[0])
_LSF_MASTER = Read("LSB_MCPU_HOSTS", lambda pairs: _lsf_hosts(pairs)[0])

# The first that matches is used. Open MPI is first, as it runs inside the others' allocations and may use part of one.
SCHEDULERS = (
    Scheduler(
        "Open MPI",
        ("OMPI_COMM_WORLD_SIZE",),
        {
            "nnodes": (Read("OMPI_COMM_WORLD_SIZE", int),),
            "node_rank": (Read("OMPI_COMM_WORLD_RANK", int),),
            "master_addr": (_MASTER_ADDR, Read("SLURM_JOB_NODELIST", first_slurm_host), _PBS_MASTER, _LSF_MASTER),
            "master_port": (_MASTER_PORT,),
            "job_id": (Read("SLURM_JOB_ID"), Read("PBS_JOBID"), Read("LSB_JOBID")),
        },
        Read("OMPI_COMM_WORLD_LOCAL_SIZE", int),
        "mpirun --map-by ppr:1:node",
    ),
    Scheduler(
        "Slurm",
        ("SLURM_STEP_NUM_NODES",),
        {
            "nnodes": (Read("SLURM_STEP_NUM_NODES", int),),
            "node_rank": (Read("SLURM_NODEID", int),),
            "master_addr": (_MASTER_ADDR, Read("SLURM_STEP_NODELIST", first_slurm_host)),
            "master_port": (_MASTER_PORT, Read("SLURM_JOB_ID", _slurm_port)),
            "job_id": (Read("SLURM_JOB_ID", _slurm_job),),
        },
        Read("SLURM_STEP_TASKS_PER_NODE", _most_tasks),
        "srun --ntasks-per-node=1",
        in_slurm_step,
    ),
    Scheduler("Kubeflow", ("PET_NNODES",), {}),  # torchrun reads PET_* itself; WORLD_SIZE counts processes here
    Scheduler(
        "ModelArts",
        ("MA_NUM_HOSTS",),
        {
            "nnodes": (Read("MA_NUM_HOSTS", int),),
            "node_rank": (Read("VC_TASK_INDEX", int),),
            "master_addr": (_VOLCANO_MASTER,),
            "master_port": (_MASTER_PORT,),
            "nproc_per_node": (Read("MA_NUM_GPUS", lambda count: int(count) or None),),
        },
    ),
    Scheduler(
        "SageMaker",
        ("SM_HOSTS",),
        {
            "nnodes": (Read("SM_HOST_COUNT", int), Read("SM_HOSTS", lambda hosts: len(json.loads(hosts)))),
            "node_rank": (
                Read("SM_CURRENT_HOST_RANK", int),
                Read("SM_HOSTS", lambda hosts: json.loads(hosts).index(os.environ["SM_CURRENT_HOST"])),
            ),
            "master_addr": (Read("SM_MASTER_ADDR"), Read("SM_HOSTS", lambda hosts: json.loads(hosts)[0])),
            "master_port": (Read("SM_MASTER_PORT", int), Read("SM_HOSTS", lambda _: 7777)),
            "job_id": (Read("TRAINING_JOB_NAME"),),
        },
    ),
    # Before Volcano's own variables, which count only the workers of a job that also has a master.
    Scheduler(
        "PAI-DLC, Volcano's pytorch plugin or an early PyTorchJob",
        ("WORLD_SIZE", "RANK", "MASTER_ADDR"),
        {
            "nnodes": (Read("WORLD_SIZE", int),),
            "node_rank": (Read("RANK", int),),
            "master_addr": (_MASTER_ADDR,),
            "master_port": (_MASTER_PORT,),
            "nproc_per_node": (Read("NPROC_PER_NODE", lambda count: int(count) or None),),
        },
    ),
    Scheduler(
        "Volcano",
        ("VC_WORKER_NUM",),
        {
            "nnodes": (Read("VC_WORKER_NUM", int),),
            "node_rank": (Read("VC_TASK_INDEX", int),),
            "master_addr": (_VOLCANO_MASTER,),
            "master_port": (_MASTER_PORT,),
        },
    ),
    Scheduler(
        "PBS",
        ("PBS_NODEFILE",),
        {
            "nnodes": (Read("PBS_NODEFILE", lambda file: len(_pbs_hosts(file))),),
            "node_rank": (Read("PBS_NODEFILE", lambda file: _own_place(_pbs_hosts(file))), Read("PBS_NODENUM", int)),
            "master_addr": (_MASTER_ADDR, _PBS_MASTER),
            "master_port": (_MASTER_PORT,),
            "job_id": (Read("PBS_JOBID"),),
        },
    ),
    Scheduler(
        "LSF",
        ("LSB_MCPU_HOSTS",),
        {
            "nnodes": (Read("LSB_MCPU_HOSTS", lambda pairs: len(_lsf_hosts(pairs))),),
            "node_rank": (Read("LSB_MCPU_HOSTS", lambda pairs: _own_place(_lsf_hosts(pairs))),),
            "master_addr": (_MASTER_ADDR, _LSF_MASTER),
            "master_port": (_MASTER_PORT,),
            "job_id": (Read("LSB_JOBID"),),
        },
    ),
)


def detect_scheduler() -> Scheduler | None:
    present = (each for each in SCHEDULERS if all(os.environ.get(marker) for marker in each.markers))
    return next((each for each in present if each.applies()), None)
