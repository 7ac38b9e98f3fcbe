"""Refuses a topology for which torchrun would wait ten minutes for a node that never comes."""

import errno
import os
import socket

from proflaunch.errors import UsageError
from proflaunch.launch.schedulers import in_slurm_step
from proflaunch.launch.topology import Topology


def check_topology(topology: Topology) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ and "LOCAL_RANK" in os.environ:
        raise UsageError("this is already a rank of torchrun. Put proflaunch in the place of torchrun, not after it.")
    _check_started_on_each_node(topology)
    minimum, maximum = topology.node_range
    nodes = f"launch.nnodes={topology.get('nnodes')}"
    if minimum > maximum:
        raise UsageError(f"{nodes}: the minimum number of nodes is above the maximum.")
    if topology.is_static and topology.node_rank >= maximum:
        raise UsageError(
            f"launch.node_rank={topology.node_rank} needs more than {maximum} nodes. Node ranks start at 0."
        )
    if maximum > 1:
        _check_rendezvous(topology, nodes)
    if topology.is_static and topology.node_rank == 0 and (maximum > 1 or topology.get("master_port")):
        _check_port(topology.rendezvous_address.rpartition(":")[2])


def _check_rendezvous(topology: Topology, nodes: str) -> None:
    if topology.launch.standalone:
        raise UsageError(f"launch.standalone is for one node, but {nodes}. Drop one of them.")
    if topology.is_static and topology.is_elastic:
        raise UsageError(f"{nodes} is a range, which needs launch.rdzv_backend=c10d.")
    if topology.is_static and topology.get("node_rank") is None:
        raise UsageError(
            f"{nodes}, but nothing says which node this is. Give each its launch.node_rank, "
            "or use launch.rdzv_backend=c10d with launch.rdzv_endpoint=HOST:PORT."
        )
    if not (topology.get("rdzv_endpoint") or topology.get("master_addr")):
        key = "master_addr=HOST" if topology.is_static else "rdzv_endpoint=HOST:PORT"
        raise UsageError(f"{nodes}, but no option or scheduler says where they meet. Name the first with launch.{key}.")
    port = (topology.get("rdzv_endpoint") or "").rpartition("]")[2].partition(":")[2]
    if port and not port.isdecimal():
        raise UsageError(f"launch.rdzv_endpoint has no valid port ({port}). Give it as HOST:PORT.")


def _check_started_on_each_node(topology: Topology) -> None:
    scheduler = topology.scheduler
    counter = scheduler.tasks_per_node if scheduler else None
    is_one_job = "nnodes" in topology.origins or topology.nodes > 1
    if scheduler and counter and is_one_job and (tasks := int(counter.value() or 1)) > 1:
        raise UsageError(
            f"{scheduler.name} started {tasks} copies of proflaunch on a node, and each would start all of its "
            f"ranks. Use {scheduler.one_per_node}, and launch.nproc_per_node={tasks}."
        )
    if scheduler and "node_rank" in topology.origins:
        started = next(filter(None, (read.value() for read in scheduler.facts.get("nnodes", ()))), "")
        if started.isdecimal() and int(started) < topology.node_range[0]:
            raise UsageError(
                f"launch.nnodes={topology.nodes}, but {scheduler.name} started {started}. Drop launch.nnodes."
            )
    allocated = os.environ.get("SLURM_JOB_NUM_NODES", "1")
    # A node rank other than 0 is a sign that the user starts the other nodes some other way, such as ssh.
    is_meant = topology.launch.standalone or (topology.get("nnodes") and topology.nodes == 1) or topology.node_rank > 0
    if allocated != "1" and not in_slurm_step() and not is_meant and not counter:
        raise UsageError(
            f"Slurm gave this job {allocated} nodes, but proflaunch was started without srun, so on the first alone. "
            "Write `srun --ntasks-per-node=1 proflaunch ...`, or set launch.nnodes=1 to use this node only. "
            "If you start the other nodes yourself, unset SLURM_JOB_NUM_NODES."
        )


def _check_port(port: str) -> None:
    if not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"the rendezvous address has no valid port ({port}). Give it as HOST:PORT.")
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", int(port)))  # torchrun's store listens on every interface, this one included
        except OSError as error:
            cause = "is in use, perhaps by another job" if error.errno == errno.EADDRINUSE else "is not ours to use"
            raise UsageError(f"port {port} {cause}. Choose another launch.master_port.") from error
