"""Detects that a scheduler has started the same job again, as after preemption."""

import os
import re
import socket

from proflaunch.runs.processes import start_time

# Variables that count a job's starts, each with its value on the first start.
_COUNTERS = {"SLURM_RESTART_COUNT": 0, "AWS_BATCH_JOB_ATTEMPT": 1, "PROFLAUNCH_RESTART_COUNT": 0}
# These schedulers have no restart count, but a restarted job keeps its id.
_JOB_IDS = (("PBS_JOBID",), ("LSB_JOBID", "LSB_JOBINDEX"), ("TRAINING_JOB_NAME",))
_POD_SUFFIX = re.compile(r"(-(master|worker|launcher))?-[^-]+$")


def restart_count() -> int:
    values = {name: os.environ.get(name, "") for name in _COUNTERS}
    return max([0, *(int(text) - _COUNTERS[name] for name, text in values.items() if text.isdecimal())])


def scheduler_job() -> str | None:
    """Returns an id that the job keeps across restarts. On Kubernetes, `@` and an id of the container follow."""
    for variables in _JOB_IDS:
        if os.environ.get(variables[0]):
            return " ".join(f"{name}={os.environ.get(name, '')}" for name in variables)
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return f"pods {_POD_SUFFIX.sub('', socket.gethostname())} @ {socket.gethostname()} {start_time(1)}"
    return None


def is_same_job_again(earlier: str | None) -> bool:
    """Tells whether this is a restart of `earlier`, a `scheduler_job` id. A relaunch in one container is not."""
    job, _, container = (scheduler_job() or "").partition(" @ ")
    earlier_job, _, earlier_container = (earlier or "").partition(" @ ")
    return bool(job) and job == earlier_job and (not container or container != earlier_container)
